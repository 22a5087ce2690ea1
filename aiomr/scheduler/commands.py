"""The scheduler's output. A batch's `AppendEntry` commands are durable before any other is carried out."""

from msgspec import Struct

from aiomr.protocol.model import JobStatus, Report
from aiomr.protocol.orders import Announce, Dismiss, Forget, Kill, Prefetch, Start


class AppendEntry(Struct, frozen=True):
    """Append to the job's journal. After a restart, the entries of unfinished jobs rebuild the scheduler."""

    job: str
    entry: Struct


class JobEnded(Struct, frozen=True):
    """The scheduler has forgotten the job. Committed together with the batch's journal entries."""

    status: JobStatus
    maps: list[Report] = []  # the accepted report of each task, if the job has succeeded
    reduces: list[Report] = []
    slots: int = 0  # the cluster's usable slots when the job ended


class LeaseEnded(Struct, frozen=True):
    client: str


class Note(Struct, frozen=True):
    """A line for the coordinator's log, and for the job's if it names one: what happened, and why."""

    text: str
    job: str | None = None


Command = Start | Kill | Announce | Prefetch | Forget | Dismiss | AppendEntry | JobEnded | LeaseEnded | Note
