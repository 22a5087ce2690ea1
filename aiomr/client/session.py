"""The session, which takes a job through validation, staging, planning and any runner to its Result."""

import asyncio
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

from msgspec.structs import replace

from aiomr.client.result import Result
from aiomr.errors import AiomrError
from aiomr.formats import TSV, InputFormat, OutputFormat, Records, with_encoding
from aiomr.job import Job, Pair
from aiomr.protocol.model import JobStatus, Totals
from aiomr.runners.base import JobListener, Runner, Submission, require_success
from aiomr.storage import File, Output
from aiomr.submit.bundle.writer import BundleWriter, self_contained
from aiomr.submit.inputs import InputResolver
from aiomr.submit.plan import DEFAULT_TASK_TIMEOUT, RunOptions, check_reducers, new_job_id, plan
from aiomr.submit.result_location import ResultLocation, location_of
from aiomr.submit.staging import stage_out
from aiomr.submit.temp_dirs import LocalTempDir, TempDir
from aiomr.submit.validate import validate
from aiomr.tasks.inputs import Input, follow_storage, read_files
from aiomr.tasks.sample_task import choose_cuts, sample_size
from aiomr.tasks.spec import STATS, Program, SampleStage, SaveStage
from aiomr.units import MiB


class _SubmittedJob(NamedTuple):
    status: JobStatus
    output: Output
    temporary: TempDir | None  # holds the output, unless the user named one


class Session:
    def __init__(self, runner: Runner, listener: JobListener) -> None:
        self.runner = runner
        self.listener = listener
        self.storage = runner.stager.storage
        follow_storage(self.storage)
        self._temporaries: weakref.WeakSet[TempDir] = weakref.WeakSet()

    async def run(self, job: Job, inputs: Any, options: RunOptions) -> Result:
        validate(job)
        job_format = _job_output_format(job, options)
        format = Records() if options.output is None and options.typed else job_format
        status, output, temporary = await self._submit(job, inputs, format, options)
        if temporary:
            self._temporaries.add(temporary)
        parts, stats = await asyncio.to_thread(output.parts), dict.fromkeys(STATS, 0) | status.stats
        location = ResultLocation(
            status.name, output, parts, format, job_format, temporary, stats["headless_parts"] > 0
        )
        return Result(location, status.counters, stats)

    async def start(self, job: Job, inputs: Any, options: RunOptions) -> str:
        """Start a detached job, and return its id."""
        validate(job)
        return (await self._submit(job, inputs, _job_output_format(job, options), options)).status.id

    async def save(self, result: Result, path: str, overwrite: bool) -> Result:
        location = location_of(result)
        copy = Save()
        copy.output_format = location.job_format if location.format is not location.job_format else _Blocks()
        inputs = Input(result, _Blocks() if location.format is location.job_format else None)
        options = RunOptions(
            path, overwrite, stage=SaveStage(Totals([], dict(result.counters), result.stats))
        )
        saved = location_of(await self.run(copy, inputs, options))
        saved.job_name, saved.format, saved.job_format = (
            location.job_name,
            location.job_format,
            location.job_format,
        )
        saved.headless |= location.headless
        return Result(saved, dict(result.counters), result.stats)

    async def release(self, result: Result) -> None:
        """Let a temporary result outlive this session.

        A result in the store is copied to local disk, since it would be deleted when the lease ends.
        """
        location = location_of(result)
        if isinstance(location.temporary, LocalTempDir):
            self._temporaries.discard(location.temporary)
        elif location.temporary:
            scratch = LocalTempDir()
            with _prepared(Output(f"{scratch.url}/result", location.output.job_id)) as local:
                await stage_out(location.output, local)
            location.output, location.parts, location.temporary = local, local.parts(), scratch

    async def close(self) -> None:
        await self.runner.close()
        for temporary in list(self._temporaries):
            temporary.close()

    async def _submit(
        self, job: Job, inputs: Any, format: OutputFormat, options: RunOptions
    ) -> _SubmittedJob:
        """Run a valid job to its end, or only start it if it is to be detached."""
        check_reducers(job, options.reducers)
        stager = self.runner.stager
        follow_storage(self.storage)
        with ExitStack() as stack:
            scratch = stack.enter_context(closing(LocalTempDir()))
            resolved_inputs = InputResolver(
                scratch.path, self.storage, options.encoding, options.errors
            ).resolve_job_inputs(job, inputs)
            program = Program(self_contained(job), [resolved.format for resolved in resolved_inputs], format)
            bundle_writer = BundleWriter(program, InputResolver(scratch.path, self.storage))
            destination = (
                None if options.output is None else Output.named(options.output, new_job_id(), self.storage)
            )
            if destination:
                files = [file for resolved in resolved_inputs for file in resolved.files]
                stack.enter_context(_prepared(destination, options.overwrite, files))

            capacity = await self.runner.capacity(self.listener)
            if destination and await stager.can_write(
                destination, self.listener.notice, detached=options.detach
            ):
                output, temporary = destination, None
            else:
                temporary = await stager.temporary()
                output = Output(
                    f"{temporary.url}/result",
                    destination.job_id if destination else new_job_id(),
                    self.storage,
                )
                stack.enter_context(_prepared(output))
            resolved_inputs = await stager.stage_in(
                resolved_inputs, self.listener.notice, detached=options.detach
            )

            spec = plan(job, resolved_inputs, output, options, capacity)
            timeout = options.task_timeout or DEFAULT_TASK_TIMEOUT
            submission = Submission(
                spec, program, bundle_writer, scratch.path, options.speculation, timeout, options.detach
            )
            if job.total_order and spec.reducers > 1:
                submission = await self._with_cuts(submission)
            status = await self._run_to_success(submission)
            if destination and temporary:
                await stage_out(output, destination)
                return _SubmittedJob(status, destination, None)
            return _SubmittedJob(status, output, temporary)

    async def _with_cuts(self, submission: Submission) -> Submission:
        """Choose the range boundaries for `total_order`, by running a small job that samples the keys."""
        spec = submission.spec
        with (
            closing(await self.runner.stager.temporary()) as temporary,
            _prepared(Output(f"{temporary.url}/sample", new_job_id(), self.storage)) as output,
        ):
            sampling = replace(
                spec,
                id=output.job_id,
                name=f"{spec.name} (sample)",
                output_url=output.url,
                reducers=0,
                stage=SampleStage(sample_size(spec.reducers)),
            )
            await self._run_to_success(replace(submission, spec=sampling, detach=False))
            cuts = choose_cuts(read_files(output.parts(), Records(), self.storage), spec.reducers)
        settings = spec.settings | {"cuts": [cut.hex() for cut in cuts]}
        return replace(submission, spec=replace(spec, cuts=cuts, settings=settings))

    async def _run_to_success(self, submission: Submission) -> JobStatus:
        return require_success(await self.runner.run(submission, self.listener))


def _job_output_format(job: Job, options: RunOptions) -> OutputFormat:
    format: OutputFormat = job.output_format or TSV()
    if options.errors == "surrogateescape" and hasattr(format, "errors"):
        return with_encoding(format, None, options.errors)  # so that undecodable bytes pass through
    return format


@contextmanager
def _prepared(output: Output, overwrite: bool = False, inputs: Sequence[File] = ()) -> Iterator[Output]:
    """Prepare an output, and discard its uncommitted files on failure.

    The cluster discards them too, but it may have no worker left to do so.
    """
    output.prepare(overwrite, inputs)
    try:
        yield output
    except BaseException:
        with suppress(OSError, AiomrError):
            output.discard()
        raise


class Save(Job):
    """The identity job with which `save` writes out a result."""


class _Blocks(InputFormat, OutputFormat):
    """Copies a file's bytes unchanged."""

    def read(self, file: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        while block := file.read(MiB):
            yield None, block

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        file.writelines(block for _, block in pairs)
