"""Takes a prepared job through staging, planning and any runner to its output. It runs on the engine."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from aiomr.errors import AiomrError, JobFailed
from aiomr.formats import Records
from aiomr.job import Pair
from aiomr.protocol.model import JobStatus
from aiomr.runners.base import JobListener, Runner, Submission, require_success
from aiomr.storage import File, Output
from aiomr.storage.context import is_in_store
from aiomr.submit.plan import DEFAULT_TASK_TIMEOUT, new_job_id, plan
from aiomr.submit.preparation import PreparedJob
from aiomr.submit.result_location import ResultLocation
from aiomr.submit.staging import stage_out
from aiomr.submit.temp_dirs import LocalTempDir, TempDir
from aiomr.submit.threads import in_thread, to_completion
from aiomr.tasks.file_records import read_files
from aiomr.tasks.spec import SampleStage, ScanStage, Stage
from aiomr.units import plural

T = TypeVar("T")

_DAMAGED_FILES_NAMED = 3


class ExecutedJob(NamedTuple):
    status: JobStatus
    output: Output
    manifest: dict[str, Any]  # empty, like the parts, if the job is detached
    parts: dict[str, File]
    temporary: TempDir | None  # holds the output, unless the user named one


async def execute(prepared: PreparedJob, runner: Runner, listener: JobListener) -> ExecutedJob:
    """Run a job to its end, or only start it if it is to be detached."""
    program, _, _, input_types, inputs, bundle_writer, destination, options, scratch = prepared
    stager, job = runner.stager, program.job
    async with AsyncExitStack() as stack, AsyncExitStack() as unless_kept:
        stack.callback(lambda: stager.release(inputs))
        stack.push_async_callback(_remove, scratch)
        if destination:
            files = [file for resolved in inputs for file in resolved.files]
            # A cluster can always clean up in its own store, even before it has a worker to take a note.
            owned = not options.detach and not (runner.outlives_client and is_in_store(destination.url))
            await stack.enter_async_context(_staging_area(destination, options.overwrite, files, owned))

        capacity = await runner.capacity(listener)
        if destination and await stager.can_write(destination, listener.notice, detached=options.detach):
            output, temporary = destination, None
        else:
            temporary = await stager.temporary()
            unless_kept.push_async_callback(_remove, temporary)
            job_id = destination.job_id if destination else new_job_id()
            output = Output(f"{temporary.url}/result", job_id, stager.storage)
            await to_completion(in_thread(output.prepare))
        inputs = await stager.stage_in(inputs, listener.notice, detached=options.detach)

        spec = await in_thread(lambda: plan(program, inputs, input_types, output, options, capacity))
        timeout = options.task_timeout or DEFAULT_TASK_TIMEOUT
        submission = Submission(
            spec, program, bundle_writer, scratch.path, options.speculation, timeout, options.detach
        )
        if options.skip_bad_files:
            submission = await _without_damaged_files(submission, options.skip_bad_files, runner, listener)
        if job.total_order and spec.reducers > 1:
            submission = await _with_cuts(submission, runner, listener)
        status = require_success(await runner.run(submission, listener))
        if destination and temporary:
            await stage_out(output, destination)
            output, temporary = destination, None
        manifest, parts = ({}, {}) if options.detach else await in_thread(output.published)
        if temporary:
            unless_kept.pop_all()
        return ExecutedJob(status, output, manifest, parts, temporary)


async def move_to_local_disk(location: ResultLocation) -> None:
    """Copy a temporary result out of the store, where it would be deleted when the lease ends."""
    scratch = LocalTempDir()
    local = Output(f"{scratch.url}/result", location.output.job_id)
    await in_thread(local.prepare)
    await stage_out(location.output, local)
    location.move_to(local, (await in_thread(local.published))[1], scratch)


async def _with_cuts(submission: Submission, runner: Runner, listener: JobListener) -> Submission:
    """Choose the range boundaries for `total_order`, by running a small job that samples the keys."""
    from aiomr.tasks.sample_task import choose_cuts, sample_size

    spec = submission.spec
    stage = SampleStage(sample_size(spec.reducers))
    cuts = await _run_pass(
        submission, "sample", stage, lambda keys: choose_cuts(keys, spec.reducers), runner, listener
    )
    settings = spec.settings | {"cuts": [cut.hex() for cut in cuts]}
    return replace(submission, spec=replace(spec, cuts=cuts, settings=settings))


async def _without_damaged_files(
    submission: Submission, limit: int, runner: Runner, listener: JobListener
) -> Submission:
    """A file can be left out whole only if that is known before any task has mapped a part of it."""
    spec = submission.spec
    found = await _run_pass(submission, "scan", ScanStage(), list, runner, listener)
    damage = dict(reversed(found))  # the first fault of each file
    if len(damage) > limit:
        named = "\n".join(damage[index] for index in sorted(damage)[:_DAMAGED_FILES_NAMED])
        raise JobFailed(
            f"{spec.name} failed. It has {plural(len(damage), 'damaged file')}, and may skip only "
            f"{limit:,}:\n{named}",
            "Mend them, or raise --skip-bad-files. To lose only bad records, add --skip-bad-records N.",
        )
    files = [file._replace(damage=damage.get(index, "")) for index, file in enumerate(spec.files)]
    return replace(submission, spec=replace(spec, files=files))


async def _run_pass(
    submission: Submission,
    name: str,
    stage: Stage,
    consume: Callable[[Iterator[Pair]], T],
    runner: Runner,
    listener: JobListener,
) -> T:
    """Run a map-only job over the same splits before the job itself, and give its pairs to `consume`."""
    spec, storage = submission.spec, runner.stager.storage
    temporary = await runner.stager.temporary()
    try:
        output = Output(f"{temporary.url}/{name}", new_job_id(), storage)
        await to_completion(in_thread(output.prepare))
        earlier = replace(
            spec,
            id=output.job_id,
            name=f"{spec.name} ({name})",
            output_url=output.url,
            reducers=0,
            stage=stage,
        )
        require_success(await runner.run(replace(submission, spec=earlier, detach=False), listener))
        return await in_thread(lambda: consume(read_files(output.parts(), Records(), storage)))
    finally:
        await _remove(temporary)


@asynccontextmanager
async def _staging_area(
    output: Output, overwrite: bool, inputs: Sequence[File], owned: bool
) -> AsyncIterator[None]:
    """Prepare an output, and discard its uncommitted files on failure.

    The cluster discards them too, but it may have no worker left to do so.
    """
    preparing = in_thread(lambda: output.prepare(overwrite, inputs, owned=owned))
    try:
        await to_completion(preparing)
        yield
    except BaseException:
        if preparing.cancelled() or not preparing.exception():
            with suppress(OSError, AiomrError):
                await to_completion(in_thread(output.discard))
        raise


async def _remove(directory: TempDir) -> None:
    await to_completion(in_thread(directory.close))
