"""The scheduler's records of a task, its attempts and the workers that run them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from aiomr.protocol.journal_entries import Charge
from aiomr.protocol.model import AttemptId, Progress, Report, TaskKind, WorkerInfo, WorkerStatus
from aiomr.scheduler.limits import MAX_ATTEMPTS, MAX_DEATHS, MAX_FREE_RETRIES, SUSPECT_DEATHS


class AcceptedAttempt(NamedTuple):
    number: int
    worker: str  # its name
    local: bool
    report: Report
    output_corrupt: bool = False


class Resources(NamedTuple):
    slots: int
    gpus: int


class FailedAttempt(NamedTuple):
    number: int
    worker: str  # its name
    charge: Charge
    cause: str


@dataclass(slots=True, eq=False)
class TaskState:
    kind: TaskKind
    index: int
    started: int = 0
    backups: int = 0
    accepted: AcceptedAttempt | None = None  # outlives a lost map output, to be compared with the next
    failed_attempts: tuple[FailedAttempt, ...] = ()
    attempts: tuple[AttemptState, ...] = ()  # those that may still be accepted
    final_error: str = ""  # the failure that used up its attempts, perhaps while a backup still ran

    def __str__(self) -> str:
        return f"{self.kind}-{self.index}"

    def charged(self, charge: Charge) -> int:
        return sum(failed.charge == charge for failed in self.failed_attempts)

    def failures_on(self, name: str) -> int:
        return sum(failed.worker == name and failed.charge != "death" for failed in self.failed_attempts)

    @property
    def exhausted(self) -> bool:
        """Whether it may not be tried again."""
        return (
            self.charged("attempt") >= MAX_ATTEMPTS
            or self.charged("death") >= MAX_DEATHS
            or self.charged("retry") >= MAX_FREE_RETRIES
        )

    @property
    def suspect(self) -> bool:
        """Whether it may be what kills its workers."""
        return bool(self.failed_attempts) and self.charged("death") >= SUSPECT_DEATHS


@dataclass(slots=True, eq=False)
class AttemptState:
    """Holds its slot until the worker answers, even after it has stopped being `live`."""

    id: AttemptId
    task: TaskState = field(repr=False)
    worker: WorkerState = field(repr=False)
    backup: bool
    started: float
    advanced: float  # the time at which its progress last changed
    holds: Resources
    live: bool = True
    done: int = 0
    total: int = 0
    reported: float | None = None
    opened: float | None = None  # the time of its first report with its input ready
    fraction: float = 0.0
    first_seen: tuple[float, int] | None = None  # the time and `done` of its first report of work done
    records: int = 0
    pairs: int = 0
    key: str = ""
    key_since: float = 0.0

    def observe(self, progress: Progress, time: float) -> None:
        self.records, self.pairs = progress.records, progress.pairs
        if progress.key != self.key:
            self.key, self.key_since = progress.key, time
        if (progress.done, progress.total) != (self.done, self.total):
            self.done, self.total, self.advanced = progress.done, progress.total, time
            self.fraction = min(self.done / self.total, 1.0) if self.total > 0 else 0.0
        if self.opened is None and self.total > 0:
            self.opened = time
        if self.first_seen is None and self.done > 0:
            self.first_seen = (time, self.done)
        self.reported = time


class WorkerState(Struct, eq=False):
    info: WorkerInfo
    last_heard: float
    free: int  # slots
    free_gpus: int = 0
    attempts: dict[AttemptId, AttemptState] = {}
    drain_deadline: float | None = None
    aside_until: float | None = None
    failure_streak: int = 0
    slow_until: float = 0.0  # it lost a race to a backup, so it is the last choice until then

    @property
    def name(self) -> str:
        return self.info.name

    def has_room(self, needs: Resources) -> bool:
        return needs.slots <= self.free and needs.gpus <= self.free_gpus

    def status(self) -> WorkerStatus:
        running = sum(max(a.holds.slots, 1) for a in self.attempts.values() if a.task.kind != "main")
        if self.drain_deadline is not None:
            return WorkerStatus(self.info, "draining", running)
        return WorkerStatus(self.info, "working" if self.aside_until is None else "set aside", running)
