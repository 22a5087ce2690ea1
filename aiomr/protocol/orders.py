"""The scheduler's orders, which the coordinator sends to workers as they are."""

from msgspec import Struct

from aiomr.protocol.model import AttemptId, MapOutput, Totals
from aiomr.protocol.users import User


class Order(Struct, frozen=True, tag=True):
    """A command that is sent, as it is and in order, to one worker."""

    worker: str


class Start(Order, frozen=True):
    """Run an attempt in a free slot. A reducer's Start follows the Announce of every map's output."""

    attempt: AttemptId
    timeout: float
    totals: Totals | None = None  # for publish
    output: str = ""  # for discard, which must work even if the bundle cannot be read
    rewrite: bytes = b""  # for a rewrite task, as the publish task reported it
    cpus: int = 1
    gpus: int | None = None  # how many it may see; None in a job that asked for none
    map_digest: str = ""  # for a reducer: the `combined_digest` of what it reads
    owner: User | None = None


class Kill(Order, frozen=True):
    attempt: AttemptId


class Announce(Order, frozen=True):
    """The next entries of a job's log of finished maps. A higher epoch invalidates the log and all spools."""

    job: str
    epoch: int
    outputs: list[MapOutput]


class Prefetch(Order, frozen=True):
    """Prefetch these partitions, in place of those last named. It only fills a cache, so reports no error."""

    job: str
    partitions: list[int]


class Forget(Order, frozen=True):
    """The job is over: stop its attempts and processes, and delete its files."""

    job: str


class Dismiss(Order, frozen=True):
    """The worker is dropped. If drained, it hands over its chunks and exits; else it redials."""

    reason: str
    drained: bool = False
    forget: list[str] = []  # the jobs whose files a drained worker deletes, since it will miss their end
