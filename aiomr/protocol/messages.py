"""The messages about jobs between the coordinator, workers and clients. See docs/architecture.md."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from aiomr.protocol.model import (
    AttemptId,
    ClusterId,
    Failure,
    JobPlan,
    JobStatus,
    Outcome,
    Progress,
    Report,
    WorkerInfo,
    WorkerStatus,
)

JOB_ID = r"^[0-9a-f]{12}\Z"  # safe in a file name
JobId = Annotated[str, Meta(pattern=JOB_ID)]
Selection = Literal["entries", "jobs", "prefix", "steps"]


class Message(Struct, frozen=True, tag=True):
    """The base class of messages. Its class name is its tag on the wire."""


class Refusal(Message, frozen=True):
    """An error reply, which may come in place of any message."""

    message: str
    hint: str = ""


class Done(Message, frozen=True):
    """A plain acknowledgement."""


class Payload(Message, frozen=True):
    """This many bytes of data follow."""

    size: int


# A worker's session with the coordinator. The scheduler's orders travel the other way.


class GetHost(Message, frozen=True):
    """Sent before Register by a worker that has connected over loopback. Answered with Host."""


class Host(Message, frozen=True):
    host: str  # at which other hosts reach the coordinator's; empty if it admits none


class Register(Message, frozen=True):
    info: WorkerInfo
    python: str
    home: str  # identifies its work directory, to tell a restarted worker from another of that name
    holds: list[AttemptId]
    jobs: list[str]
    drained: bool = False  # it takes no tasks, and is back only to hand over its chunks
    mains: list[AttemptId] = []  # of workflows, which it has gone on running since its last session


class Welcome(Message, frozen=True):
    name: str
    heartbeat_interval: float
    timeout: float
    cluster: ClusterId | None  # under which the worker keeps chunks; None if there is no store


class Heartbeat(Message, frozen=True):
    """Answered with Done."""

    progress: list[Progress]


class AttemptOutcome(Message, frozen=True):
    attempt: AttemptId
    outcome: Report | Failure


class TaskOutput(Message, frozen=True):
    attempt: AttemptId
    text: str


class Drain(Message, frozen=True):
    pass


# Requests to a worker.


class Identify(Message, frozen=True):
    """Answered with Done if this is the worker that is registering under this id."""

    worker: str


class StatFiles(Message, frozen=True):
    """The shared-path probe. Answered with FilesFound: whether each path exists, at this version."""

    files: list[tuple[bytes, str]]


class FilesFound(Message, frozen=True):
    found: list[bool]


class FetchRuns(Message, frozen=True):
    """Answered for each of `maps` in turn, with RunFollows and its data, or with RunMissing."""

    job: JobId
    partition: int
    maps: list[tuple[int, int]]  # index and attempt number


class RunFollows(Message, frozen=True):
    size: int
    records: int


class RunMissing(Message, frozen=True):
    reason: str


# Requests to the coordinator.


class FetchBundle(Message, frozen=True):
    """Answered with a Payload."""

    job: JobId


class Relay(Message, frozen=True):
    """Answered with Done, after which the connection carries its frames to and from the worker there."""

    address: str


class Lease(Message, frozen=True):
    """Answered with Done. The lease lasts while this connection is open; a Done from the client ends it."""

    client: str


class Submit(Message, frozen=True):
    """Followed by the bundle. Answered with Done, also when it is repeated."""

    plan: JobPlan
    python: str
    bundle_size: int


class Cancel(Message, frozen=True):
    job: str


class EndWorkflow(Message, frozen=True):
    """Answered with Done, also when it is repeated."""

    workflow: JobId
    outcome: Outcome
    error: str


class Watch(Message, frozen=True):
    """Answered with Updates until the job has ended, or with the log so far unless `follow`."""

    job: str
    after: int = 0  # the last log line already seen
    follow: bool = True


class LogLine(Struct, frozen=True, array_like=True):
    number: int
    time: float
    source: str  # an attempt and its worker; empty for the coordinator's own notes
    text: str


class Update(Message, frozen=True):
    status: JobStatus
    log: list[LogLine]
    last: bool


class ListJobs(Message, frozen=True):
    """Oldest first. `select` is "entries" (workflows, and jobs that are no step), "jobs" (all but workflows),
    "prefix" (whatever has an id that starts with `id`) or "steps" (of the workflow `id`)."""

    select: Selection
    id: str = ""


class JobListing(Struct, frozen=True):
    status: JobStatus
    output: str
    submitted: float  # seconds since 1970
    ended: float | None

    @property
    def destination(self) -> str:
        """Where its result is, or will be, in words if that is not a path that lasts."""
        status = self.status
        if status.state in ("failed", "cancelled"):
            return "nothing written"
        return status.description.destination or self.output


class Jobs(Message, frozen=True):
    jobs: list[JobListing]


class WaitingJob(Struct, frozen=True):
    """A job that cannot be planned, and so submitted, until there is a worker."""

    name: str
    client: str
    workflow: str | None


class ListWorkers(Message, frozen=True):
    waiting: WaitingJob | None = None


class Workers(Message, frozen=True):
    workers: list[WorkerStatus]
    clients: int = 0  # that hold a lease
