"""What the scheduler asks for. A batch's `Record`s are durable before any other command is carried out."""

from msgspec import Struct

from aiomr.scheduler.model import AttemptId, JobStatus, MapOutput, Totals


class Order(Struct, frozen=True, tag=True):
    """A command that is sent, as it is and in order, to one worker."""

    worker: str


class Start(Order, frozen=True):
    """Run an attempt in a free slot. A reducer's Start follows the Announce of every map's output."""

    attempt: AttemptId
    timeout: float
    totals: Totals | None = None  # for publish


class Kill(Order, frozen=True):
    attempt: AttemptId


class Announce(Order, frozen=True):
    """The next entries of a job's log of finished maps. A higher epoch voids the job's spools and log."""

    job: str
    epoch: int
    outputs: list[MapOutput]


class Prefetch(Order, frozen=True):
    """Spool these partitions, in place of those last named. Failures go unreported: a spool is a cache."""

    job: str
    partitions: list[int]


class Forget(Order, frozen=True):
    """The job is over: stop its attempts and processes, and delete its files."""

    job: str


class Dismiss(Order, frozen=True):
    """The scheduler has dropped this worker; close its connection. A drained one exits, others redial."""

    reason: str
    drained: bool = False
    forget: list[str] = []  # the jobs whose files a drained worker deletes, since it will miss their end


class Record(Struct, frozen=True):
    """Append to the job's journal. After a restart, the entries of unfinished jobs rebuild the scheduler."""

    job: str
    entry: Struct


class JobEnded(Struct, frozen=True):
    """The scheduler has forgotten the job. Durable with the batch's Records."""

    status: JobStatus


class LeaseEnded(Struct, frozen=True):
    client: str


class Note(Struct, frozen=True):
    """A line for the coordinator's log, and for the job's if it names one: what happened, and why."""

    text: str
    job: str | None = None


Command = Start | Kill | Announce | Prefetch | Forget | Dismiss | Record | JobEnded | LeaseEnded | Note
