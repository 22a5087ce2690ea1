"""The data model of jobs, attempts and workers, shared by the scheduler, the messages and the journal."""

from collections.abc import Iterable
from typing import Annotated, Literal

import xxhash
from msgspec import Meta, Struct, field

from aiomr.protocol.diagnosis import Diagnosis
from aiomr.protocol.users import User

# A job ends with one last task: `publish` after success, `discard` otherwise. If parts disagree on a
# schema, `publish` asks for `rewrite` tasks instead, and runs again after them. A detached workflow has only
# a `main` task.
TaskKind = Literal["map", "reduce", "rewrite", "publish", "discard", "main"]
Outcome = Literal["succeeded", "failed", "cancelled"]
JobStateName = Literal["running", Outcome]
WorkerStateName = Literal["working", "draining", "set aside"]
Counters = dict[str, int | float]
Stats = dict[str, int]
ClusterId = Annotated[str, Meta(pattern=r"^[0-9a-f]{24}\Z")]  # names a store, and is safe in a file name

MAX_COUNT = 2**63 - 1  # the largest whole counter that a message can carry


class AttemptId(Struct, frozen=True, array_like=True, order=True):
    job: str
    kind: TaskKind
    index: int
    number: int

    def __str__(self) -> str:
        return f"{self.kind}-{self.index}.{self.number}"


class Description(Struct, frozen=True, omit_defaults=True):
    """What a job or a workflow was given, for people to read."""

    inputs: list[str] = []  # the first few names
    input_count: int = 0
    parameters: dict[str, str] = {}
    destination: str = ""  # the output that the user named, "temporary" or "standard output"
    cache_misses: str | None = None  # why any of its tasks are not in its cache; None if it uses none
    file: str = ""  # of a workflow


class JobPlan(Struct, frozen=True):
    """All that the coordinator knows of a job. The rest is in its opaque bundle.

    A workflow is planned as a job with no splits and no output, and the jobs that it runs are its steps.
    """

    id: str
    name: str
    split_sizes: list[int]  # one for each map task; may be empty
    reducers: int  # 0 for a map-only job, whose maps write the output themselves
    output: str  # canonical, since only one live job may have it
    client: str | None = None  # whose lease the job lives on; None when detached
    split_places: list[list[str]] = []  # for each split, the workers' names or hosts that hold it; or empty
    speculation: bool = True
    task_timeout: float = 600.0
    skip_bad_records: int = 0  # for the whole job, compared with the sum of stats["skipped_records"]
    # The names of the workers that the client found able to run its tasks; None if it takes any to be.
    checked_workers: list[str] | None = None
    task_cpus: int = 1  # the slots that each task takes
    task_gpus: int = 0  # of each map task
    description: Description = field(default_factory=Description)
    is_workflow: bool = False
    workflow: str | None = None  # of which it is a step
    main_attempt: int = 0  # the attempt of that workflow's `main` that submits it
    owner: User | None = None  # who submitted it, and as whom its tasks act


class WorkerInfo(Struct, frozen=True):
    id: str  # new for each connection
    name: str  # the same after a reconnect or a restart
    host: str
    address: str  # where peers fetch its runs
    slots: int
    memory: int
    gpus: int = 0
    platform: str = ""  # which decides the wheels that it can install


def tasks_at_once(slots: int, gpus: int, task_cpus: int, task_gpus: int) -> int:
    """On a worker with these slots and GPUs."""
    return min(slots // task_cpus, gpus // task_gpus if task_gpus else slots)


class Progress(Struct, frozen=True, array_like=True):
    """How far an attempt is, in input bytes for a map and in records for a reducer."""

    attempt: AttemptId
    done: int
    total: int  # 0 while unknown, as when a reducer is still fetching
    records: int = 0  # that it has taken in; keys, for a reducer
    pairs: int = 0  # that it has yielded
    key: str = ""  # that a reducer is working on


class Report(Struct, frozen=True, tag="Report"):
    """The result of a successful attempt."""

    counters: Counters = {}
    stats: Stats = {}  # summed over the accepted attempts
    digest: str = ""  # of a map's runs
    # How the publish task finds the parts that this attempt wrote. Journals store it as "receipt".
    commit_message: bytes = field(default=b"", name="receipt")
    details: bytes = b""  # the evidence for a diagnosis
    rewrites: list[bytes] = []  # of a publish task that did not publish: the work of each rewrite task

    @property
    def is_cached(self) -> bool:
        return bool(self.stats.get("cached_maps") or self.stats.get("cached_reduces"))


def combined_digest(digests: Iterable[str]) -> str:
    """Stands for the outputs of all of a job's maps, whose digests come in task order."""
    return xxhash.xxh3_128_hexdigest(" ".join(digests).encode())


FailureCause = Literal[
    "error",  # user code raised; worth another attempt
    "fatal",  # another attempt would fail alike
    "crash",  # the task process died
    "timeout",  # no progress for the job's task_timeout
    "worker",  # the worker's own fault, such as a full disk
    "wiped",  # the job's files were deleted from the work directory, and the worker is fetching them again
    "unreachable",  # the worker that holds `sources` did not answer this one
    "bad-run",  # `sources` are missing, cut short or corrupt
    "killed",  # as the scheduler asked
    "declined",  # this worker lacks something that the task needs; another may have it
]


class Declined(Struct, frozen=True):
    """The tasks of a job that a worker cannot run, besides the one that it was given, and why."""

    reason: str  # follows the worker's name, as in "cannot see /data/a"
    kinds: list[TaskKind] = []  # every task of these kinds
    maps: list[tuple[int, int]] = []  # ascending half-open ranges of map tasks


class Failure(Struct, frozen=True, tag="Failure"):
    cause: FailureCause
    message: str = ""
    sources: list[AttemptId] = []  # the map attempts that a reducer could not read
    declined: Declined | None = None  # with it, `message` is the job's error if every worker declines


class MapOutput(Struct, frozen=True, array_like=True):
    """One entry in a job's log of finished maps. A later entry for the same index replaces it."""

    index: int
    number: int
    address: str


class Totals(Struct, frozen=True):
    """What the publish task gathers and records."""

    commit_messages: list[bytes]  # of the maps and then the reducers that wrote anything, in order
    counters: Counters
    stats: Stats
    rewritten: list[bytes] = []  # the commit messages of the rewrite tasks


class PhaseStatus(Struct, frozen=True):
    tasks: int
    done: int
    running: int
    fraction: float  # counts running attempts' progress too
    seconds_left: float | None = None  # at its recent rate; None while that is not known


class JobStatus(Struct, frozen=True):
    id: str
    name: str
    state: JobStateName
    maps: PhaseStatus
    reduces: PhaseStatus
    counters: Counters
    stats: Stats
    waiting_for: str = ""  # such as "a worker"
    error: str = ""
    diagnosis: Diagnosis = field(default_factory=Diagnosis)  # once it has succeeded
    description: Description = field(default_factory=Description)
    running_stats: Stats = {}  # what the running attempts would add to `stats` so far
    held_up_by: str = ""  # a sentence about the key that the job is waiting for
    is_workflow: bool = False  # then `stats` sums its ended steps', and the phases are those of `step`
    step: str = ""  # the name of its latest running step
    workflow: str | None = None  # of which it is a step
    owner: str = ""  # who submitted it

    @property
    def stats_so_far(self) -> Stats:
        return self.stats | {name: self.stats.get(name, 0) + n for name, n in self.running_stats.items()}


class WorkerStatus(Struct, frozen=True):
    info: WorkerInfo
    state: WorkerStateName
    running: int  # attempts, of which one that takes several slots counts for each
