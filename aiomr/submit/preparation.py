"""Prepares a job: checks it, lists its inputs and pickles it. These steps block, and run the user's code."""

import copy
import dataclasses
import threading
from contextlib import ExitStack
from typing import Any, NamedTuple

from aiomr.formats import TSV, OutputFormat, Records, with_encoding
from aiomr.formats.base import derives_from, writes_parquet
from aiomr.formats.parts import as_dataset, file_format
from aiomr.job import Job
from aiomr.storage import Output, StorageContext
from aiomr.submit.bundle.writer import BundleWriter, self_contained
from aiomr.submit.inputs import InputResolver, ResolvedInput, column_types
from aiomr.submit.plan import RunOptions, check_reducers, new_job_id
from aiomr.submit.temp_dirs import LocalTempDir
from aiomr.submit.thread_affinity import is_bound_to_thread
from aiomr.submit.validate import side_formats, validate
from aiomr.tasks.hooks import hooks_of
from aiomr.tasks.spec import Program


class PreparedJob(NamedTuple):
    program: Program
    job_format: OutputFormat  # the program's own is Records for a typed result
    side_formats: dict[str, OutputFormat]  # likewise
    input_types: bytes
    inputs: list[ResolvedInput]
    bundle_writer: BundleWriter
    destination: Output | None  # the output that the user named
    options: RunOptions
    scratch: LocalTempDir  # whoever runs the job closes it


class Preparation:
    """Made at the call, so that the caller may reuse the job and a list or dict of pairs at once."""

    def __init__(self, job: Job, inputs: Any, options: RunOptions) -> None:
        self._job = copy.copy(job) if isinstance(job, Job) else job
        self._inputs = inputs.copy() if type(inputs) in (list, dict) else inputs
        self._options = options
        self._cancelled = threading.Event()

    def needs_callers_thread(self) -> bool:
        """Whether the job or its inputs can be read only by the thread that made them."""
        return is_bound_to_thread(self._inputs) or is_bound_to_thread(self._job)

    def names_pyarrow(self) -> bool:
        """Whether the job alone shows that its tasks will import it."""
        job = self._job
        if not isinstance(job, Job) or (self._options.task_cpus, self._options.task_gpus) != (1, 0):
            return False
        formats = job.input_format, file_format(job.output_format)
        return any(derives_from(format, "Parquet") for format in formats) or hooks_of(job).uses_tables

    def cancel(self) -> None:
        """Make `run`, in its thread, stop reading a generator or a pipe."""
        self._cancelled.set()

    def run(self, storage: StorageContext, side_data_lock: threading.Lock) -> PreparedJob:
        """The lock is for jobs that share side data from an iterator, which the first of them reads."""
        job, options = self._job, self._options
        validate(job)
        check_reducers(job, options.reducers)
        job_format = _with_flags(job_output_format(job, options.errors), options)
        sides, is_typed = side_formats(job), options.output is None and options.typed
        formats = (Records(), {name: Records() for name in sides}) if is_typed else (job_format, sides)
        keeps_types = is_typed or any(writes_parquet(file_format(f)) for f in (job_format, *sides.values()))
        keeps_types |= hooks_of(job).uses_tables
        with ExitStack() as on_failure:
            scratch = LocalTempDir()
            on_failure.callback(scratch.close)
            resolver = InputResolver(scratch.path, storage, options.encoding, options.errors, self._cancelled)
            inputs = resolver.resolve_job_inputs(job, self._inputs)
            with side_data_lock:
                program = Program(self_contained(job), [resolved.format for resolved in inputs], *formats)
            side_data = InputResolver(scratch.path, storage, cancelled=self._cancelled)
            writer = BundleWriter(program, side_data)
            named = None if options.output is None else Output.named(options.output, new_job_id(), storage)
            types = column_types(inputs, storage) if keeps_types else b""
            on_failure.pop_all()
        return PreparedJob(program, job_format, sides, types, inputs, writer, named, options, scratch)


def job_output_format(job: Job, errors: str | None) -> OutputFormat:
    format: OutputFormat = job.output_format or TSV()
    if errors != "surrogateescape" or not hasattr(file_format(format), "errors"):
        return format
    lenient = with_encoding(file_format(format), None, errors)  # so that undecodable bytes pass through
    return dataclasses.replace(dataset, format=lenient) if (dataset := as_dataset(format)) else lenient


def _with_flags(format: OutputFormat, options: RunOptions) -> OutputFormat:
    """`--compression` and `--part-size` make the format a Dataset, or replace those options of one."""
    flags: dict[str, Any] = {"compression": options.compression, "part_size": options.part_size}
    if not (given := {name: value for name, value in flags.items() if value is not None}):
        return format
    from aiomr.formats.dataset import Dataset

    return dataclasses.replace(as_dataset(format) or Dataset(format), **given)
