"""The entries of a job's journal, which is also its history. A stored format: add, and rename nothing."""

from typing import Literal

from msgspec import Struct

from aiomr.protocol.model import AttemptId, Failure, JobPlan, Outcome, Report, Stats

Verdict = Literal[
    "accepted",
    "failed",
    "lost",  # with its worker, or in a restart of the coordinator
    "outrun",  # another attempt won the race
    "killed",  # no longer wanted
    "declined",  # its worker cannot run the task
]
Charge = Literal["attempt", "death", "retry"]  # which of a task's three limits a failure counts towards


class SubmittedEntry(Struct, frozen=True, tag="submitted"):
    plan: JobPlan


class StartedEntry(Struct, frozen=True, tag="started"):
    attempt: AttemptId
    worker: str  # its name
    backup: bool = False
    local: bool = False  # the worker holds the split


class EndedEntry(Struct, frozen=True, tag="ended"):
    """One for each StartedEntry. A killed attempt ends when the kill is ordered, not when it exits."""

    attempt: AttemptId
    verdict: Verdict
    report: Report | None = None
    failure: Failure | None = None
    charge: Charge | None = None
    reason: str = ""  # why it was lost, killed or declined


class OutputCorruptEntry(Struct, frozen=True, tag="spoilt"):
    """An accepted map's runs turned out to be missing or corrupt."""

    attempt: AttemptId
    message: str


class EpochEntry(Struct, frozen=True, tag="epoch"):
    """A map ran again and gave different output, so every reducer starts again."""

    job: str
    epoch: int


class StoppedEntry(Struct, frozen=True, tag="stopped"):
    """Only the job's clean-up is left. None but a workflow stops with success."""

    job: str
    state: Outcome
    error: str


class StepEndedEntry(Struct, frozen=True, tag="step"):
    """In a workflow's journal: what one of its steps adds to its stats."""

    job: str
    stats: Stats


JournalEntry = (
    SubmittedEntry
    | StartedEntry
    | EndedEntry
    | OutputCorruptEntry
    | EpochEntry
    | StoppedEntry
    | StepEndedEntry
)


def job_of(entry: JournalEntry) -> str:
    if isinstance(entry, SubmittedEntry):
        return entry.plan.id
    return entry.job if isinstance(entry, EpochEntry | StoppedEntry | StepEndedEntry) else entry.attempt.job
