"""Takes a prepared job through staging, planning and any runner to its output. It runs on the engine."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from msgspec.structs import replace

from aiomr.errors import AiomrError, JobFailed
from aiomr.formats import Piece, Records
from aiomr.job import Pair
from aiomr.protocol.model import JobStatus
from aiomr.runners.base import JobListener, Runner, Submission, require_success
from aiomr.storage import File, Output
from aiomr.storage.context import is_in_store
from aiomr.submit.description import describe_job
from aiomr.submit.inputs import ResolvedInput
from aiomr.submit.plan import DEFAULT_TASK_TIMEOUT, Capacity, new_job_id, plan, with_settings
from aiomr.submit.preparation import PreparedJob
from aiomr.submit.result_location import ResultLocation
from aiomr.submit.staging import stage_out
from aiomr.submit.temp_dirs import LocalTempDir, TempDir
from aiomr.submit.threads import in_thread, to_completion
from aiomr.tasks.cache_entries import UNUSABLE
from aiomr.tasks.file_records import read_files
from aiomr.tasks.spec import JobSpec, RestoreStage, SampleStage, ScanStage, Stage
from aiomr.units import plural

if TYPE_CHECKING:
    from aiomr.submit.cache.planner import CachePlanner

T = TypeVar("T")

_DAMAGED_FILES_NAMED = 3


class ExecutedJob(NamedTuple):
    status: JobStatus
    output: Output
    manifest: dict[str, Any]  # empty, like the parts, if the job is detached
    parts: dict[str, File]
    temporary: TempDir | None  # holds the output, unless the user named one


class _EntryLost(Exception):
    """A job could not be restored whole from its cache after all."""


async def execute(prepared: PreparedJob, runner: Runner, listener: JobListener) -> ExecutedJob:
    """Run a job to its end, or only start it if it is to be detached."""
    try:
        with suppress(_EntryLost):
            return await _Execution(prepared, runner, listener, may_restore=not prepared.options.detach).run()
        if named := prepared.destination:
            prepared = prepared._replace(destination=Output(named.url, new_job_id(), named.storage))
        return await _Execution(prepared, runner, listener, may_restore=False).run()
    finally:
        await _remove(prepared.scratch)


class _Execution:
    def __init__(
        self, prepared: PreparedJob, runner: Runner, listener: JobListener, may_restore: bool
    ) -> None:
        self._prepared = prepared
        self._options = prepared.options
        self._runner = runner
        self._stager = runner.stager
        self._listener = listener
        self._may_restore = may_restore
        self._staged: list[ResolvedInput] | None = None

    async def run(self) -> ExecutedJob:
        destination, options, stager = self._prepared.destination, self._options, self._stager
        files = [file for resolved in self._prepared.inputs for file in resolved.files]
        planner = await in_thread(lambda: self._cache_planner(files)) if self._prepared.dependencies else None
        async with AsyncExitStack() as stack, AsyncExitStack() as unless_kept:
            stack.callback(lambda: stager.release(self._staged or []))
            if destination:
                # A cluster can always clean up in its own store, even before it has a worker to take a note.
                owned = not options.detach and not (
                    self._runner.outlives_client and is_in_store(destination.url)
                )
                overwrite = options.overwrite or await self._was_written_by_lost_main(destination)
                await stack.enter_async_context(_staging_area(destination, overwrite, files, owned))

            name, writer = type(self._prepared.program.job).__name__, self._prepared.bundle_writer
            capacity = await self._runner.capacity(name, self._listener)
            if self._runner.outlives_client:
                imported = await in_thread(lambda: writer.pickler.modules | writer.indirect_imports)
                await self._runner.check_packages(name, imported, writer.pickler.required, self._listener)
            if destination and await stager.can_write(
                destination, self._listener.notice, detached=options.detach
            ):
                output, temporary = destination, None
            else:
                temporary = await stager.temporary()
                unless_kept.push_async_callback(_remove, temporary)
                job_id = destination.job_id if destination else new_job_id()
                output = Output(f"{temporary.url}/result", job_id, stager.storage)
                await to_completion(in_thread(output.prepare))
            spec = await self._plan(output, capacity, planner)
            status = await (self._run_cached(spec, planner) if planner else self._run_staged(spec))
            require_success(status)
            if destination and temporary:
                await stage_out(output, destination)
                output, temporary = destination, None
            manifest, parts = ({}, {}) if options.detach else await in_thread(output.published)
            if temporary:
                unless_kept.pop_all()
            elif options.cache:
                from aiomr.submit.cache.file_versions import note_published

                note_published(parts.values())
            return ExecutedJob(status, output, manifest, parts, temporary)

    async def _was_written_by_lost_main(self, output: Output) -> bool:
        """A workflow that has started again may replace what it wrote the last time."""
        main = self._runner.workflow
        if not (main and main.number):
            return False
        workflow, number = (await in_thread(output.older_settings)).get("workflow", (None, 0))
        return bool(workflow == main.workflow and number < main.number)

    def _cache_planner(self, files: list[File]) -> "CachePlanner":
        from aiomr.submit.cache.location import cache_url, refuse_overlap
        from aiomr.submit.cache.planner import CachePlanner

        prepared, storage = self._prepared, self._stager.storage
        assert prepared.dependencies and self._options.cache
        url = cache_url(self._options.cache, storage)
        planner = CachePlanner(url, prepared.program, prepared.dependencies, self._options, storage)
        refuse_overlap(planner.folder.url, files, prepared.destination)
        return planner

    async def _plan(self, output: Output, capacity: Capacity, planner: "CachePlanner | None") -> JobSpec:
        """A cached job is planned before its inputs are staged, since it may turn out not to need them."""
        prepared, options = self._prepared, self._options
        if prepared.cache_obstacle:
            name = type(prepared.program.job).__name__
            self._listener.notice(f"{name} runs without the cache, since {prepared.cache_obstacle}.")
        inputs = prepared.inputs if planner else await self._stage_in()
        spec = await in_thread(
            lambda: plan(prepared.program, inputs, prepared.input_types, output, options, capacity)
        )
        if planner:
            for_maps = capacity.for_tasks(options.task_cpus, options.task_gpus)
            spec = await in_thread(partial(planner.replan, spec, for_maps))
        if options.skip_bad_files:
            spec = await self._without_damaged_files(spec, planner)
        if prepared.program.job.total_order and spec.reducers > 1 and spec.cuts is None:
            spec = await self._with_cuts(spec)
        if main := self._runner.workflow:
            spec = replace(spec, settings=spec.settings | {"workflow": list(main)})
        return with_settings(spec)

    async def _run_cached(self, spec: JobSpec, planner: "CachePlanner") -> JobStatus:
        def plan_reuse() -> tuple[JobSpec, str, RestoreStage | None]:
            keyed = planner.with_keys(spec)
            try:
                planner.record(keyed)
            except UNUSABLE as error:
                reason = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else error
                self._listener.notice(
                    f"Cannot write to the cache {planner.keys.url}, so it is only read. {reason}"
                )
                if keyed.cache and isinstance(error, PermissionError) and is_in_store(keyed.cache.url):
                    keyed = replace(keyed, cache=replace(keyed.cache, is_read_only=True))
            return keyed, planner.explain(keyed), planner.restore_stage(keyed) if self._may_restore else None

        spec, why, whole = await in_thread(plan_reuse)
        if whole is None:
            return await self._run_staged(spec, cache_misses=why)
        splits: list[list[Piece]] = [[] for _ in range(len(whole.writers) or 1)]
        restoring = replace(spec, files=[], splits=splits, reducers=0, stage=whole, task_cpus=1, task_gpus=0)
        try:
            status = await self._submit(restoring, cache_misses="")
        except JobFailed:
            raise _EntryLost from None
        if status.state == "failed":
            raise _EntryLost
        return status

    async def _stage_in(self) -> list[ResolvedInput]:
        if self._staged is None:
            notify, detached = self._listener.notice, self._options.detach
            self._staged = await self._stager.stage_in(self._prepared.inputs, notify, detached=detached)
        return self._staged

    async def _run_staged(self, spec: JobSpec, cache_misses: str | None = None) -> JobStatus:
        staged = (file for input in await self._stage_in() for file in input.files)
        files = [input._replace(file=file) for input, file in zip(spec.files, staged, strict=True)]
        return await self._submit(replace(spec, files=files), cache_misses)

    async def _submit(self, spec: JobSpec, cache_misses: str | None) -> JobStatus:
        prepared, options = self._prepared, self._options
        is_pass = isinstance(spec.stage, SampleStage | ScanStage)
        detach = options.detach and not is_pass
        async with AsyncExitStack() as stack:
            if spec.cache:
                from aiomr.submit.cache.staging import staged_cache

                staging = staged_cache(spec, self._stager, self._listener.notice, detached=options.detach)
                spec = await stack.enter_async_context(staging)
            submission = Submission(
                spec,
                prepared.program,
                prepared.bundle_writer,
                prepared.scratch.path,
                options.speculation,
                options.task_timeout or DEFAULT_TASK_TIMEOUT,
                detach,
                await in_thread(partial(describe_job, prepared, is_pass, cache_misses)),
            )
            return await self._runner.run(submission, self._listener)

    async def _with_cuts(self, spec: JobSpec) -> JobSpec:
        """Choose the range boundaries for `total_order`, by running a small job that samples the keys."""
        from aiomr.tasks.sample_task import choose_cuts, sample_size

        stage = SampleStage(sample_size(spec.reducers))
        cuts = await self._run_pass(spec, "sample", stage, lambda keys: choose_cuts(keys, spec.reducers))
        return replace(spec, cuts=cuts)

    async def _without_damaged_files(self, spec: JobSpec, planner: "CachePlanner | None") -> JobSpec:
        """A file can be left out whole only if that is known before any task has mapped a part of it."""
        scan = await in_thread(partial(planner.for_scan, spec)) if planner else spec
        faults = await self._run_pass(scan, "scan", ScanStage(), list)
        damage = dict(reversed(faults))  # each file's first fault
        if len(damage) > (limit := self._options.skip_bad_files):
            named = "\n".join(damage[index] for index in sorted(damage)[:_DAMAGED_FILES_NAMED])
            raise JobFailed(
                f"{spec.name} failed. It has {plural(len(damage), 'damaged file')}, and may skip only "
                f"{limit:,}:\n{named}",
                "Mend them, or raise --skip-bad-files. To lose only bad records, add --skip-bad-records N.",
            )
        files = [file._replace(damage=damage.get(index, "")) for index, file in enumerate(spec.files)]
        return replace(spec, files=files)

    async def _run_pass(
        self, spec: JobSpec, name: str, stage: Stage, consume: Callable[[Iterator[Pair]], T]
    ) -> T:
        """Run a map-only job over the same splits before the job itself, and give its pairs to `consume`."""
        storage, temporary = self._stager.storage, await self._stager.temporary()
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
            require_success(await self._run_staged(earlier))
            return await in_thread(lambda: consume(read_files(output.parts(), Records(), storage)))
        finally:
            await _remove(temporary)


async def move_to_local_disk(location: ResultLocation) -> None:
    """Copy a temporary result out of the store, where it would be deleted when the lease ends."""
    scratch = LocalTempDir()
    local = Output(f"{scratch.url}/result", location.output.job_id)
    await in_thread(local.prepare)
    await stage_out(location.output, local)
    location.move_to(local, (await in_thread(local.published))[1], scratch)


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
