"""The session, which prepares each job in a thread, runs it on the engine, and keeps its Result."""

import asyncio
import threading
import weakref
from functools import partial
from typing import Any, Self, TypeVar

from aiomr.client.engine import Engine, Work
from aiomr.client.execution import ExecutedJob, execute, move_to_local_disk
from aiomr.client.result import Result
from aiomr.client.saving import save_request
from aiomr.errors import AiomrError
from aiomr.job import Job
from aiomr.protocol.model import Description, Outcome
from aiomr.runners.base import JobListener, Runner
from aiomr.runners.select import RunnerConfig
from aiomr.submit.plan import RunOptions
from aiomr.submit.preparation import Preparation, PreparedJob
from aiomr.submit.result_location import ResultLocation, location_of
from aiomr.submit.shortages import explaining_shortages
from aiomr.submit.temp_dirs import LocalTempDir, TempDir
from aiomr.submit.threads import in_thread, to_completion
from aiomr.tasks.failures import sendable, user_traceback
from aiomr.tasks.inputs import follow_storage
from aiomr.tasks.spec import STATS

MAX_PREPARING = 32  # each takes a thread; more jobs wait their turn
MAX_NAME = 200

T = TypeVar("T")


class Session:
    """Its methods are called on the user's event loop, and block it only if the runner `blocks`."""

    def __init__(self, runner: Runner, listener: JobListener, *, may_block: bool = False) -> None:
        """`may_block` says that the loop runs nothing else, so jobs are prepared in the caller's thread."""
        self.runner = runner
        self.listener = listener
        self.storage = runner.stager.storage
        follow_storage(self.storage)
        self._may_block = may_block or runner.blocks
        self._engine: Engine | None = None
        self._preparing = asyncio.Semaphore(MAX_PREPARING)
        self._side_data_lock = threading.Lock()
        self._temporaries: weakref.WeakSet[TempDir] = weakref.WeakSet()

    @classmethod
    async def connect(cls, config: RunnerConfig, listener: JobListener, *, may_block: bool = False) -> Self:
        runner = config.runner() if may_block else await in_thread(config.runner)
        session = cls(runner, listener, may_block=may_block)
        await session.open()
        return session

    async def open(self) -> None:
        runner = self.runner
        with explaining_shortages():
            if not runner.blocks:
                self._engine = Engine(runner.close)
                weakref.finalize(self, self._engine.stop_soon).atexit = False  # if it is never closed
            try:
                await self.on_engine(lambda _: runner.open())
            except BaseException:
                await self.close()
                raise

    async def begin_workflow(self, name: str, description: Description) -> None:
        await self.on_engine(partial(self.runner.begin_workflow, sendable(name)[:MAX_NAME], description))

    async def end_workflow(self, error: BaseException | None) -> None:
        outcome: Outcome = "failed"
        if error is None or (isinstance(error, SystemExit) and not error.code):
            outcome, text = "succeeded", ""
        elif isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
            outcome, text = "cancelled", "The workflow was interrupted."
        else:
            text = str(error) if isinstance(error, AiomrError) else user_traceback(error).rstrip()
        await to_completion(self.on_engine(lambda _: self.runner.end_workflow(outcome, sendable(text))))

    async def run(self, job: Job, inputs: Any, options: RunOptions) -> Result:
        prepared, (status, output, manifest, parts, temporary) = await self._execute(job, inputs, options)
        if temporary:
            self._temporaries.add(temporary)
            if not isinstance(temporary, LocalTempDir):
                temporary.lease_holder = self
        stats = dict.fromkeys(STATS, 0) | status.stats
        location = ResultLocation(
            status.name,
            output,
            [],
            prepared.program.output_format,
            prepared.job_format,
            temporary,
            headless=stats["headless_parts"] > 0,
            records=stats["reduce_output_records" if stats["reduce_tasks"] else "map_output_records"],
            input_types=prepared.input_types,
            partition_columns=manifest.get("partition_columns", {}),
        )
        location.add_sides(manifest, prepared.program.side_outputs, prepared.side_formats)
        location.move_to(output, parts, temporary)
        return Result(location, status.counters, stats)

    async def start(self, job: Job, inputs: Any, options: RunOptions) -> str:
        """Start a detached job, and return its id."""
        _, executed = await self._execute(job, inputs, options)
        return executed.status.id

    async def save(self, result: Result, options: RunOptions) -> Result:
        location = location_of(result)
        saved = location_of(await self.run(*save_request(result, options)))
        saved.job_name, saved.records = location.job_name, location.records
        saved.headless |= location.headless
        for name, side in saved.sides.items():
            side.format = side.job_format = location.sides[name].job_format
        return Result(saved, dict(result.counters), result.stats)

    async def release(self, result: Result) -> None:
        """Let a temporary result outlive this session."""
        location = location_of(result)
        if isinstance(location.temporary, LocalTempDir):
            self._temporaries.discard(location.temporary)
        elif location.temporary:
            with explaining_shortages():
                await self.on_engine(lambda _: move_to_local_disk(location))

    async def close(self) -> None:
        await to_completion(self._close())

    async def _close(self) -> None:
        try:
            await (self._engine.stop() if self._engine else self.runner.close())
        finally:
            if temporaries := list(self._temporaries):
                await in_thread(lambda: [temporary.close() for temporary in temporaries])

    async def _execute(self, job: Job, inputs: Any, options: RunOptions) -> tuple[PreparedJob, ExecutedJob]:
        follow_storage(self.storage)
        with explaining_shortages():
            prepared = await self._prepare(Preparation(job, inputs, options))
            return prepared, await self.on_engine(partial(execute, prepared, self.runner))

    async def _prepare(self, preparation: Preparation) -> PreparedJob:
        if preparation.wants_preload():
            self.runner.expect_pyarrow()
        prepare = partial(
            preparation.run, self.storage, self._side_data_lock, self.runner.blocks, self.runner.packages
        )
        if self._may_block or preparation.needs_callers_thread():
            return prepare()
        async with self._preparing:
            try:
                return await in_thread(prepare)
            finally:
                preparation.cancel()

    async def on_engine(self, work: Work[T]) -> T:
        """Inline tasks have no engine. They run in the caller's own thread, where a debugger expects them."""
        return await (self._engine.run(work, self.listener) if self._engine else work(self.listener))
