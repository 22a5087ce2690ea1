"""Plans a job: its splits, number of reducers and settings, as a JobSpec."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from msgspec.structs import replace

from aiomr.errors import UsageError
from aiomr.folds import Identity
from aiomr.formats import InputFormat, Piece, default_reducers, plan_splits
from aiomr.formats.parts import as_dataset
from aiomr.formats.splits import Grain
from aiomr.job import Job
from aiomr.protocol.model import tasks_at_once
from aiomr.scheduler.limits import MAX_REDUCERS
from aiomr.storage import File, Output
from aiomr.storage.schemes import absolute
from aiomr.submit.inputs import ResolvedInput
from aiomr.submit.validate import require_count
from aiomr.tasks.hooks import has_own, hooks_of
from aiomr.tasks.spec import InputFile, JobSpec, MainStage, Program, SaveStage, Stage
from aiomr.units import parse_size, plural
from aiomr.version import VERSION

DEFAULT_TASK_TIMEOUT = 600.0
_SAMPLED_RECORD = 256  # bytes, as a guess from which to choose a sample's reducers


@dataclass(frozen=True)
class RunOptions:
    output: str | None = None
    overwrite: bool = False
    reducers: int | None = None
    split_size: int | str | None = None
    skip_bad_records: int = 0
    speculation: bool = True
    task_timeout: float | None = None
    skip_bad_files: int = 0
    sample: int | None = None
    task_cpus: int = 1
    task_gpus: int = 0
    cache: str | None = None
    uses_cache: bool = True  # if not, the job's classes still get the ids that the client's other jobs need
    trust_cache: bool = False

    # Not offered by `Client.run`:
    encoding: str | None = None
    errors: str | None = None
    samples_results: bool = False  # a workflow's own results have been cut down already
    compression: str | None = None
    part_size: str | None = None
    spans_blocks: bool = False  # whether only `split_size` cuts a file, and not the storage's blocks
    detach: bool = False
    typed: bool = True  # whether a temporary result is Records, or in the job's own format
    is_printed: bool = False  # the command line writes the result to standard output
    profile: bool = False
    stage: Stage = field(default_factory=MainStage)

    def __post_init__(self) -> None:
        if self.reducers is not None:
            require_count(self.reducers, "The number of reducers")
        require_count(self.skip_bad_records, "The number of bad records to skip", least=0)
        require_count(self.skip_bad_files, "The number of bad files to skip", least=0)
        require_count(self.task_cpus, "The number of CPUs for a task")
        require_count(self.task_gpus, "The number of GPUs for a task", least=0)
        if self.sample is not None:
            require_count(self.sample, "The number of records to sample")
        if self.task_timeout is not None and not 0 < self.task_timeout < float("inf"):
            raise UsageError(f"The task timeout cannot be {self.task_timeout}.", "Give a number of seconds.")
        if self.split_size is not None:
            parse_size(self.split_size)
        if self.trust_cache and self.cache is None:
            raise UsageError("There is no cache to trust.", "Name one with --cache DIR, or set AIOMR_CACHE.")

    @property
    def split_bytes(self) -> int | None:
        return None if self.split_size is None else parse_size(self.split_size)


def chosen_cache(given: "str | os.PathLike[str] | bool | None") -> str | None:
    """With None or True it is the one in AIOMR_CACHE, if any. False and "" mean no cache."""
    if given is None or given is True:
        given = os.environ.get("AIOMR_CACHE", "")
    if not isinstance(given, str | os.PathLike | bool):
        raise UsageError(f"The cache {given!r:.80} is not a path.", "Name a directory, or give False.")
    return absolute(os.fspath(given)) if not isinstance(given, bool) and given else None


class Capacity(NamedTuple):
    slots: int
    memory: int  # the smallest budget of any slot
    workers: Sequence[tuple[int, int]] | None = None  # the slots and GPUs of each; None if others place tasks

    def for_tasks(self, cpus: int, gpus: int) -> "Capacity":
        """How many tasks of this size run at once, and the budget of each."""
        if self.workers is None:
            return self._replace(slots=max(1, self.slots // cpus))
        fitting = sum(tasks_at_once(*worker, cpus, gpus) for worker in self.workers)
        if fitting:
            return Capacity(fitting, self.memory * cpus, self.workers)
        if cpus > (most := max(slots for slots, _ in self.workers)):
            raise UsageError(
                f"A task is to take {cpus:,} slots, but no worker has more than {most:,}.",
                "Lower --task-cpus, or raise --slots.",
            )
        raise UsageError(
            f"A map task is to take {plural(gpus, 'GPU')} and {plural(cpus, 'slot')}, which no worker has.",
            "Start a worker with --gpus 0,1. For an embedded cluster, set CUDA_VISIBLE_DEVICES=0,1.",
        )


class _Splittable(NamedTuple):
    name: str
    size: int
    format: InputFormat
    boundaries: list[int]


def new_job_id() -> str:
    return os.urandom(6).hex()


def plan(
    program: Program,
    inputs: list[ResolvedInput],
    input_types: bytes,
    output: Output,
    options: RunOptions,
    capacity: Capacity,
) -> JobSpec:
    job = program.job
    capacity, for_reducers = (capacity.for_tasks(options.task_cpus, gpus) for gpus in (options.task_gpus, 0))
    files = [
        InputFile(file, index, resolved.name)
        for index, resolved in enumerate(inputs)
        for file in resolved.files
    ]
    limits: dict[Piece, int] = {}
    total = sum(input.file.size for input in files)
    if isinstance(options.stage, SaveStage):
        splits = _splits_to_save(files)
    else:
        sampled = [bool(options.sample) and (options.samples_results or not i.is_result) for i in inputs]
        whole = {index: file for index, file in enumerate(files) if not sampled[file.format]}
        splits = _splits(whole, inputs, options, capacity, grain_of(job))
        if options.sample and any(sampled):
            from aiomr.submit.sampling import sample_limits

            chosen = {index: file for index, file in enumerate(files) if index not in whole}
            limits = sample_limits(chosen, [input.format for input in inputs], options.sample, output.storage)
            by_input = (list(pieces) for _, pieces in groupby(limits, lambda piece: files[piece.file].format))
            splits = sorted(
                splits + [s for pieces in by_input for s in _divided(pieces, capacity.slots) if s]
            )
            total = sum(file.file.size for file in whole.values()) + sum(limits.values()) * _SAMPLED_RECORD
    reducers = 0
    if hooks_of(job).reduce:
        reducers = job.reducers or options.reducers or default_reducers(total, for_reducers.slots)
    elif not splits and (as_dataset(program.output_format) or program.side_outputs):
        splits = [[]]  # some task has to write the empty files
    return JobSpec(
        output.job_id,
        type(job).__name__,
        files,
        splits,
        reducers,
        capacity.memory,
        output.url,
        options.stage,
        options.skip_bad_records,
        settings={"sample": options.sample} if options.sample else {},
        slots=capacity.slots,
        profile=options.profile,
        loop_fusion=not options.profile and os.environ.get("AIOMR_LOOP_FUSION") != "0",
        input_types=input_types,
        record_limits=limits,
        has_side_outputs=bool(program.side_outputs or options.skip_bad_records or options.skip_bad_files),
        task_cpus=options.task_cpus,
        task_gpus=options.task_gpus,
    )


def with_settings(spec: JobSpec) -> JobSpec:
    """Describe the finished plan, for the manifest."""
    settings: dict[str, Any] = {
        "name": spec.name,
        "aiomr": VERSION,
        "reducers": spec.reducers,
        "budget": spec.budget,
        "inputs": [input.file.name for input in spec.files],
        "splits": [[list(piece) for piece in split] for split in spec.splits],
        "cuts": None if spec.cuts is None else [cut.hex() for cut in spec.cuts],
    }
    return replace(spec, settings=settings | spec.settings)


def grain_of(job: Job) -> Grain:
    hooks = hooks_of(job)
    if job.combine in (None, Identity):
        return "fine" if hooks.reduce and not has_own(job, "map_setup") else "usual"
    return "coarse" if hooks.map == "map_table" else "usual"


def splittable(file: File, format: InputFormat, options: RunOptions) -> _Splittable:
    boundaries = [] if options.spans_blocks else [block.offset for block in file.blocks]
    return _Splittable(file.name, file.size, format, boundaries)


def _splits(
    files: dict[int, InputFile],
    inputs: list[ResolvedInput],
    options: RunOptions,
    capacity: Capacity,
    grain: Grain,
) -> list[list[Piece]]:
    """`files` are by their index in the job."""
    splittables = [splittable(file, inputs[index].format, options) for file, index, *_ in files.values()]
    splits = plan_splits(splittables, capacity.slots, options.split_bytes, capacity.memory, grain)
    indexes = list(files)
    return [[Piece(indexes[file], start, end) for file, start, end in split] for split in splits]


def _splits_to_save(files: list[InputFile]) -> list[list[Piece]]:
    """A task for each part of the main output. They share the parts of the side outputs."""
    pieces = [Piece(index, 0, input.file.size) for index, input in enumerate(files)]
    main = [[piece] for piece in pieces if files[piece.file].input_name is None]
    if not (sides := pieces[len(main) :]):
        return main
    return [own + shared for own, shared in zip(main or [[]], _divided(sides, len(main) or 1), strict=True)]


def _divided(pieces: list[Piece], count: int) -> list[list[Piece]]:
    return [pieces[len(pieces) * at // count : len(pieces) * (at + 1) // count] for at in range(count)]


def check_reducers(job: Job, requested: int | None) -> None:
    name = type(job).__name__
    if requested and not hooks_of(job).reduce:
        raise UsageError(f"{name} has no reduce, so it cannot have reducers.", "Leave --reducers out.")
    if requested and job.reducers not in (None, requested):
        raise UsageError(
            f"{name} pins reducers = {job.reducers}, so it cannot run with {requested}.",
            "Leave --reducers out.",
        )
    if (job.reducers or requested or 0) > MAX_REDUCERS:
        raise UsageError(
            f"{job.reducers or requested:,} reducers are over the limit of {MAX_REDUCERS:,}.",
            "A few for each slot are enough.",
        )
