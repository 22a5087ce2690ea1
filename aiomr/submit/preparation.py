"""Prepares a job: checks it, lists its inputs and pickles it. These steps block, and run the user's code."""

import copy
import dataclasses
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

from aiomr.formats import TSV, OutputFormat, Records, with_encoding
from aiomr.formats.base import derives_from, writes_parquet
from aiomr.formats.parts import as_dataset, file_format
from aiomr.job import Job
from aiomr.storage import Output, StorageContext
from aiomr.submit.bundle.writer import BundleWriter, fits_preload, self_contained
from aiomr.submit.inputs import InputResolver, ResolvedInput, column_types
from aiomr.submit.plan import RunOptions, check_reducers, new_job_id
from aiomr.submit.temp_dirs import LocalTempDir
from aiomr.submit.thread_affinity import is_bound_to_thread
from aiomr.submit.validate import side_formats, validate
from aiomr.tasks.hooks import hooks_of
from aiomr.tasks.spec import MainStage, Program

if TYPE_CHECKING:
    from aiomr.submit.cache.dependencies import Dependencies, DependencyFinder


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
    dependencies: "Dependencies | None" = None  # if it is to use a cache
    cache_obstacle: str = ""  # why it cannot, though it was asked to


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

    def wants_preload(self) -> bool:
        """Whether the job alone shows that its tasks will fork from the server that has imported pyarrow."""
        job = self._job
        if not isinstance(job, Job) or not fits_preload(self._options.task_cpus, self._options.task_gpus):
            return False
        formats = job.input_format, file_format(job.output_format)
        return any(derives_from(format, "Parquet") for format in formats) or hooks_of(job).uses_tables

    def cancel(self) -> None:
        """Make `run`, in its thread, stop reading a generator or a pipe."""
        self._cancelled.set()

    def run(
        self,
        storage: StorageContext,
        side_data_lock: threading.Lock,
        is_inline: bool,
        packages: Sequence[str] = (),
    ) -> PreparedJob:
        """The lock is for jobs that share side data from an iterator, which the first of them reads.

        `packages` are those of the environment in which the tasks will run.
        """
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
            with side_data_lock:
                contained = self_contained(job)
            finder = self._dependency_finder(contained, storage)
            resolver = InputResolver(scratch.path, storage, options.encoding, options.errors, self._cancelled)
            inputs = resolver.resolve_job_inputs(job, self._inputs)
            program = Program(contained, [resolved.format for resolved in inputs], *formats)
            if finder:
                finder.name_classes_of(inputs)
            writer = BundleWriter(program, InputResolver(scratch.path, storage, cancelled=self._cancelled))
            named = None if options.output is None else Output.named(options.output, new_job_id(), storage)
            types = column_types(inputs, storage) if keeps_types else b""
            prepared = PreparedJob(program, job_format, sides, types, inputs, writer, named, options, scratch)
            if finder and options.uses_cache and options.profile:
                prepared = prepared._replace(cache_obstacle="a profile needs every task to run")
            elif finder and options.uses_cache:
                found = finder.find(program, inputs, writer, is_inline, packages)
                prepared = prepared._replace(dependencies=found, cache_obstacle=finder.obstacle)
            on_failure.pop_all()
        return prepared

    def _dependency_finder(self, job: Job, storage: StorageContext) -> "DependencyFinder | None":
        if self._options.cache is None or not isinstance(self._options.stage, MainStage):
            return None
        from aiomr.submit.cache.dependencies import DependencyFinder

        return DependencyFinder(job, storage)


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
