"""The job spec and the program: all that is fixed when a job is submitted."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from aiomr.formats import InputFormat, OutputFormat, Piece
from aiomr.job import Job
from aiomr.protocol.model import TaskKind, Totals
from aiomr.runs import Partitioning
from aiomr.storage import File
from aiomr.tasks.cache_entries import entry_name
from aiomr.tasks.process_state import ProcessState

SKIPPED = "skipped"  # the side output that lists the records and files that were left out

# Every result has these stats, even where no task reported them.
STATS = (
    "map_tasks",
    "local_maps",
    "rerun_maps",
    "cached_maps",
    "reduce_tasks",
    "cached_reduces",
    "failed_attempts",
    "lost_attempts",
    "backup_attempts",
    "input_bytes",
    "map_input_records",
    "map_output_records",
    "skipped_records",
    "skipped_files",
    "spills",
    "shuffle_records",
    "shuffle_bytes",
    "reduce_input_records",
    "reduce_input_groups",
    "reduce_output_records",
    "headless_parts",
)


class InputFile(NamedTuple):
    file: File
    format: int  # an index into `Program.input_formats`
    input_name: str | None
    damage: str = ""  # why it is to be left out


class MainStage(Struct, frozen=True):
    """The user's job itself."""


class SampleStage(Struct, frozen=True):
    """The map-only pass that samples about `keys` keys, from which `total_order` chooses its ranges."""

    keys: int


class SaveStage(Struct, frozen=True):
    """Writes out an earlier job's result, part for part, under that job's counters and stats."""

    original: Totals
    copies: list[str] | None = None  # the files' names in the output, if they are copied as they are
    layout: dict[str, Any] = {}  # for the manifest of such a copy


class ScanStage(Struct, frozen=True):
    """The map-only pass that finds the damaged files for `--skip-bad-files`."""


class CachedWriter(Struct, frozen=True):
    """A task whose entry in the cache holds parts of the output."""

    kind: TaskKind
    index: int
    tasks: int  # of its kind
    entry: str
    written: float  # tells the entry from one that has replaced it
    is_first_writer: bool


class RestoreStage(Struct, frozen=True):
    """Stands in for a job whose tasks are all in the cache. Each map task copies one writer's parts."""

    writers: list[CachedWriter]
    totals: Totals


class WorkflowStage(Struct, frozen=True):
    """A detached workflow. Its task runs `module`, for which `request` is meant."""

    module: str
    request: bytes


Stage = MainStage | SampleStage | SaveStage | ScanStage | RestoreStage | WorkflowStage


class CacheKeys(Struct, frozen=True):
    """Where a job's tasks are kept. An entry is named after a version of the code and its task's key."""

    url: str
    folder: str
    codes: dict[str, list[str]] = {}  # by kind of task: the job's own version first, then any that it trusts
    keys: dict[str, list[str]] = {}  # by kind of task
    is_read_only: bool = False

    def entries(self, kind: str, index: int) -> list[str]:
        return [entry_name(code, self.keys[kind][index]) for code in self.codes[kind]]


class JobSpec(Struct, frozen=True):
    """The engine's half of a job: it can be loaded without running any of the user's code."""

    id: str
    name: str
    files: list[InputFile]
    splits: list[list[Piece]]
    reducers: int  # 0 if the maps write the output
    budget: int
    output_url: str
    stage: Stage = MainStage()
    skip_bad_records: int = 0
    cuts: list[bytes] | None = None
    settings: dict[str, Any] = {}  # for the manifest
    slots: int = 1  # that the job was planned for
    profile: bool = False
    loop_fusion: bool = True
    input_types: bytes = b""  # an Arrow schema
    record_limits: dict[Piece, int] = {}  # for `--sample`
    has_side_outputs: bool = False  # so that even the maps of a job with reducers may write
    task_cpus: int = 1
    task_gpus: int = 0  # of each map task
    cache: CacheKeys | None = None
    # For pieces of a file that is cut by records: the number of the first, and of the next piece's first.
    record_ranges: dict[Piece, tuple[int, int | None]] = {}

    def task_count(self, kind: str) -> int:
        return self.reducers if kind == "reduce" else len(self.splits)

    def is_first_writer(self, kind: str, index: int) -> bool:
        """Whether this task writes the empty file of an output that would otherwise have none."""
        return index == 0 and (kind == "reduce" or not self.reducers)

    def split_size(self, index: int) -> int:
        return sum(piece.end - piece.start for piece in self.splits[index])

    def first_piece_of(self, file: int) -> Piece:
        return next(piece for split in self.splits for piece in split if piece.file == file)

    def partitioning(self, job: Job) -> Partitioning:
        return Partitioning(
            max(self.reducers, 1), job.partition_by, job.group_by, job.sort_values, self.cuts, job.partition
        )


class Program(NamedTuple):
    """The user's half of a job."""

    job: Job
    input_formats: list[InputFormat]
    output_format: OutputFormat
    side_outputs: Mapping[str, OutputFormat] = {}


class Loader(Protocol):
    process: ProcessState

    @property
    def spec(self) -> JobSpec: ...

    def load(self) -> Program:
        """A fresh copy, for one attempt."""

    def as_submitted(self, text: str) -> str:
        """`text` with the paths of shipped modules as their author knows them."""
