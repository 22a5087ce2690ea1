"""The evidence that a finished attempt reports for the job's diagnosis. Nothing here runs per record."""

from typing import Any

from msgspec.structs import replace

from aiomr.folds import Identity
from aiomr.formats.base import is_columnar
from aiomr.formats.compression import compression
from aiomr.formats.record_reader import can_split
from aiomr.job import Job
from aiomr.protocol.diagnosis import Evidence, Routing
from aiomr.tasks.failures import brief, sendable
from aiomr.tasks.map_task import MapTask
from aiomr.tasks.reduce_task import ReduceTask
from aiomr.tasks.spec import JobSpec, Program

MAX_KEY = 120  # characters


def of_map(timed: Evidence, task: MapTask, spec: JobSpec, program: Program) -> Evidence:
    index, hooks = task._context._index, task.hooks
    formats = {spec.files[piece.file].format for piece in spec.splits[index]}
    has_columns = all(is_columnar(program.input_formats[at]) for at in formats)
    whole_file = _whole_file(spec, program, index)
    return replace(
        timed,
        combines=program.job.combine not in (None, Identity),
        budget=spec.budget,
        whole_file=sendable(whole_file),
        compressed=bool(compression(whole_file)),
        setup_seconds=task.setup_seconds,
        row_by_row=has_columns and hooks.map == "map" and not hooks.is_async,
    )


def of_reduce(timed: Evidence, task: ReduceTask) -> Evidence:
    job = task.job
    key, values = task.groups.largest or (None, 0)
    return replace(
        timed,
        size=sum(run.length for run in task.runs),
        top_key=shown_key(key) if values else "",
        top_values=values,
        routing=_routing(job),
        pinned=job.reducers is not None,
        totals=task.makes_numbers and not (job.group_by or job.sort_values or job.reduce is Identity),
    )


def _whole_file(spec: JobSpec, program: Program, index: int) -> str:
    if not spec.splits[index]:
        return ""
    piece = max(spec.splits[index], key=lambda piece: piece.end - piece.start)
    file, format = spec.files[piece.file][:2]
    most = 2 * (piece.end - piece.start) > spec.split_size(index)
    return file.name if most and not can_split(program.input_formats[format], file.name) else ""


def shown_key(key: Any) -> str:
    text = sendable(brief(key))
    return text if len(text) <= MAX_KEY else text[: MAX_KEY - 3] + "..."


def _routing(job: Job) -> Routing:
    if job.partition is not None:
        return "partition"
    if job.total_order:
        return "total_order"
    if job.partition_by:
        return "partition_by"
    return "group_by" if job.group_by else "hash"
