"""A task, its attempts, and what has gone wrong with it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from aiomr.scheduler.entries import Charge
from aiomr.scheduler.limits import MAX_ATTEMPTS, MAX_DEATHS, MAX_FREE_RETRIES, SUSPECT_DEATHS
from aiomr.scheduler.model import AttemptId, Kind, Progress, Report

if TYPE_CHECKING:
    from aiomr.scheduler.job import Job
    from aiomr.scheduler.workers import Worker


class Accepted(NamedTuple):
    number: int
    worker: str  # its name
    local: bool
    report: Report
    spoilt: bool = False


class Setback(NamedTuple):
    number: int
    worker: str  # its name
    charge: Charge
    cause: str


@dataclass(slots=True, eq=False)
class Task:
    kind: Kind
    index: int
    started: int = 0
    backups: int = 0
    accepted: Accepted | None = None  # outlives a lost map output, to be compared with the next
    setbacks: tuple[Setback, ...] = ()
    attempts: tuple[Attempt, ...] = ()  # those that may still be accepted
    last_straw: str = ""  # the failure that spent its attempts, perhaps while another still ran

    def __str__(self) -> str:
        return f"{self.kind}-{self.index}"

    def charged(self, charge: Charge) -> int:
        return sum(setback.charge == charge for setback in self.setbacks)

    def failures_on(self, name: str) -> int:
        return sum(setback.worker == name and setback.charge != "death" for setback in self.setbacks)

    @property
    def spent(self) -> bool:
        """Whether it may not be tried again."""
        return (
            self.charged("attempt") >= MAX_ATTEMPTS
            or self.charged("death") >= MAX_DEATHS
            or self.charged("retry") >= MAX_FREE_RETRIES
        )

    @property
    def suspect(self) -> bool:
        """Whether it may be what kills its workers."""
        return bool(self.setbacks) and self.charged("death") >= SUSPECT_DEATHS


@dataclass(slots=True, eq=False)
class Attempt:
    """Holds its slot until the worker answers, even after it has stopped being `live`."""

    id: AttemptId
    job: Job = field(repr=False)
    task: Task = field(repr=False)
    worker: Worker = field(repr=False)
    backup: bool
    started: float
    advanced: float  # when its progress last changed
    live: bool = True
    done: int = 0
    total: int = 0
    reported: float | None = None
    opened: float | None = None  # the time of its first report with its input at hand
    fraction: float = 0.0
    first_seen: tuple[float, int] | None = None  # the time and `done` of its first report of work done

    def observe(self, progress: Progress, time: float) -> None:
        if (progress.done, progress.total) != (self.done, self.total):
            self.done, self.total, self.advanced = progress.done, progress.total, time
            self.fraction = min(self.done / self.total, 1.0) if self.total > 0 else 0.0
        if self.opened is None and self.total > 0:
            self.opened = time
        if self.first_seen is None and self.done > 0:
            self.first_seen = (time, self.done)
        self.reported = time
