"""Plans a job: its splits, number of reducers and settings, as a JobSpec."""

import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiomr.errors import UsageError
from aiomr.formats import InputFormat, Piece, default_reducers, plan_splits
from aiomr.job import Job
from aiomr.scheduler.limits import MAX_REDUCERS
from aiomr.storage import Output
from aiomr.submit.inputs import ResolvedInput
from aiomr.submit.validate import require_count
from aiomr.tasks.spec import InputFile, JobSpec, MainStage, SaveStage, Stage
from aiomr.units import parse_size
from aiomr.version import VERSION

DEFAULT_TASK_TIMEOUT = 600.0


@dataclass(frozen=True)
class RunOptions:
    output: str | None = None
    overwrite: bool = False
    reducers: int | None = None
    split_size: int | str | None = None
    skip_bad_records: int = 0
    speculation: bool = True
    task_timeout: float | None = None

    # Not offered by `Client.run`:
    encoding: str | None = None
    errors: str | None = None
    detach: bool = False
    typed: bool = True  # whether a temporary result is Records, or in the job's own format
    profile: bool = False
    stage: Stage = field(default_factory=MainStage)

    def __post_init__(self) -> None:
        if self.reducers is not None:
            require_count(self.reducers, "The number of reducers")
        require_count(self.skip_bad_records, "The number of bad records to skip", least=0)
        if self.task_timeout is not None and not 0 < self.task_timeout < float("inf"):
            raise UsageError(f"The task timeout cannot be {self.task_timeout}.", "Give a number of seconds.")
        if self.split_size is not None:
            parse_size(self.split_size)


class Capacity(NamedTuple):
    slots: int
    memory: int  # the smallest budget of any slot


class _Splittable(NamedTuple):
    name: str
    size: int
    format: InputFormat
    boundaries: list[int]


def new_job_id() -> str:
    return os.urandom(6).hex()


def plan(
    job: Job, inputs: list[ResolvedInput], output: Output, options: RunOptions, capacity: Capacity
) -> JobSpec:
    files = [
        InputFile(file, index, resolved.name)
        for index, resolved in enumerate(inputs)
        for file in resolved.files
    ]
    if isinstance(options.stage, SaveStage):
        splits = [[Piece(index, 0, input.file.size)] for index, input in enumerate(files)]
    else:
        splittables = [
            _Splittable(file.name, file.size, inputs[index].format, [block.offset for block in file.blocks])
            for file, index, _ in files
        ]
        split_size = None if options.split_size is None else parse_size(options.split_size)
        splits = plan_splits(splittables, capacity.slots, split_size, capacity.memory)
    reducers = 0
    if job.reduce is not None:
        total = sum(input.file.size for input in files)
        reducers = job.reducers or options.reducers or default_reducers(total, capacity.slots)
    settings: dict[str, Any] = {
        "name": type(job).__name__,
        "aiomr": VERSION,
        "reducers": reducers,
        "budget": capacity.memory,
        "inputs": [input.file.name for input in files],
        "splits": [[list(piece) for piece in split] for split in splits],
        "cuts": None,
    }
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
        settings=settings,
        slots=capacity.slots,
        profile=options.profile,
        loop_fusion=not options.profile and os.environ.get("AIOMR_LOOP_FUSION") != "0",
    )


def check_reducers(job: Job, requested: int | None) -> None:
    name = type(job).__name__
    if requested and job.reduce is None:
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
