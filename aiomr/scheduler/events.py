"""The scheduler's input events. `worker` is always a `WorkerInfo.id`."""

from msgspec import Struct

from aiomr.protocol.model import AttemptId, Failure, JobPlan, Outcome, Progress, Report, WorkerInfo

TICK_INTERVAL = 0.1


class Tick(Struct, frozen=True):
    """Time has passed. Sent every TICK_INTERVAL seconds, unless the coordinator itself is paused."""


class WorkerJoined(Struct, frozen=True):
    info: WorkerInfo
    holds: list[AttemptId] = []  # map outputs on its disk
    jobs: list[str] = []  # every job of which it has files
    mains: list[AttemptId] = []  # that it is still running, or has finished while it was away


class WorkerHeartbeat(Struct, frozen=True):
    worker: str
    progress: list[Progress] = []


class WorkerDraining(Struct, frozen=True):
    worker: str


class WorkerLost(Struct, frozen=True):
    """The worker's connection closed."""

    worker: str


class AttemptEnded(Struct, frozen=True):
    """A connected worker answers each Start with exactly one of these, which frees the slot."""

    worker: str
    attempt: AttemptId
    outcome: Report | Failure


class JobSubmitted(Struct, frozen=True):
    plan: JobPlan


class JobCancelled(Struct, frozen=True):
    job: str


class WorkflowEnded(Struct, frozen=True):
    """Its client says that `main` has returned or raised."""

    workflow: str
    outcome: Outcome
    error: str


class ClientJoined(Struct, frozen=True):
    client: str


class ClientExpected(Struct, frozen=True):
    """Something depends on this client's lease, so the lease must expire even if it never connects."""

    client: str


class ClientLost(Struct, frozen=True):
    """The client's connection closed or timed out. Its lease lasts a while longer, unless it said goodbye."""

    client: str
    goodbye: bool = False


Event = (
    Tick
    | WorkerJoined
    | WorkerHeartbeat
    | WorkerDraining
    | WorkerLost
    | AttemptEnded
    | JobSubmitted
    | JobCancelled
    | WorkflowEnded
    | ClientJoined
    | ClientExpected
    | ClientLost
)
