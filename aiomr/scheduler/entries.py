"""A job's journal, which is also its history. This is a stored format: add to it, and rename nothing."""

from typing import Literal

from msgspec import Struct

from aiomr.scheduler.model import AttemptId, Failure, JobPlan, Report

Verdict = Literal[
    "accepted",
    "failed",
    "lost",  # with its worker, or in a restart of the coordinator
    "outrun",  # another attempt won the race
    "killed",  # no longer wanted
]
Charge = Literal["attempt", "death", "retry"]  # which of a task's three allowances a setback uses up


class Submitted(Struct, frozen=True, tag="submitted"):
    plan: JobPlan


class Started(Struct, frozen=True, tag="started"):
    attempt: AttemptId
    worker: str  # its name
    backup: bool = False
    local: bool = False  # the worker holds the split


class Ended(Struct, frozen=True, tag="ended"):
    """One for each Started. An attempt that is killed ends when that is decided."""

    attempt: AttemptId
    verdict: Verdict
    report: Report | None = None
    failure: Failure | None = None
    charge: Charge | None = None
    reason: str = ""  # why it was lost or killed


class Spoilt(Struct, frozen=True, tag="spoilt"):
    """An accepted map's runs turned out to be missing or corrupt."""

    attempt: AttemptId
    message: str


class EpochRaised(Struct, frozen=True, tag="epoch"):
    """A map ran again and gave other runs, so every reducer starts afresh."""

    job: str
    epoch: int


class Stopped(Struct, frozen=True, tag="stopped"):
    """The job will not succeed. Only its clean-up is left."""

    job: str
    state: Literal["failed", "cancelled"]
    error: str


Entry = Submitted | Started | Ended | Spoilt | EpochRaised | Stopped


def job_of(entry: Entry) -> str:
    if isinstance(entry, Submitted):
        return entry.plan.id
    return entry.job if isinstance(entry, EpochRaised | Stopped) else entry.attempt.job
