"""`aiomr.connect`, its Client, and the blocking `aiomr.run`."""

import asyncio
import os
import sys
from collections.abc import Coroutine, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NoReturn, Self, TypeVar

import uvloop

from aiomr.client.progress import default_listener
from aiomr.client.result import Result
from aiomr.client.session import Session
from aiomr.errors import UsageError
from aiomr.job import Job
from aiomr.net.cluster_key import KeyPath
from aiomr.protocol.model import Description
from aiomr.runners.select import RunnerConfig
from aiomr.submit.plan import RunOptions, chosen_cache
from aiomr.tasks.failures import sendable
from aiomr.tasks.hooks import hooks_of

OutputPath = str | os.PathLike[str]
T = TypeVar("T")


class Client:
    """Runs jobs, several at once if asked. Get one from `aiomr.connect`, with `async with` or `await`."""

    def __init__(
        self,
        session: Session | RunnerConfig,
        defaults: RunOptions | None = None,
        workflow: tuple[str, Description] | None = None,
    ) -> None:
        self._workflow = workflow
        self._has_begun = False
        self._session = session
        self._defaults = defaults or RunOptions()
        self._running: set[asyncio.Task[Result]] = set()
        self._closed = False

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __enter__(self) -> NoReturn:
        raise UsageError("A client is asynchronous.", "Write `async with`, or use the blocking aiomr.run().")

    def __exit__(self, *_: object) -> None:
        """Without this, Python would not call `__enter__`."""

    async def __aenter__(self) -> Self:
        if isinstance(self._session, RunnerConfig):
            self._session = await Session.connect(self._session, default_listener())
        if self._workflow and not self._has_begun:
            try:
                await self._session.begin_workflow(*self._workflow)
            except BaseException:
                await self.close()
                raise
            self._has_begun = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close(next((item for item in _ if isinstance(item, BaseException)), None))

    async def run(
        self,
        job: Job,
        inputs: Any = None,
        *,
        output: OutputPath | None = None,
        overwrite: bool = False,
        reducers: int | None = None,
        split_size: int | str | None = None,
        skip_bad_records: int = 0,
        speculation: bool = True,
        task_timeout: float | None = None,
        skip_bad_files: int = 0,
        sample: int | None = None,
        task_cpus: int | None = None,
        task_gpus: int | None = None,
        cache: OutputPath | bool = True,
        trust_cache: bool = False,
    ) -> Result:
        """Run a job to its end. Raises JobFailed, or UsageError before the start; cancel it to stop it.

        `inputs` is a path, a glob, a Result, a frame, an Input, a list of those, or pairs. With no
        `output`, the result is temporary: it lasts until it is garbage collected or this client closes.
        """
        defaults = self._defaults
        takes_reducers = isinstance(job, Job) and hooks_of(job).reduce and job.reducers is None
        options = replace(
            defaults,
            output=None if output is None else os.fspath(output),
            overwrite=overwrite or defaults.overwrite,
            reducers=defaults.reducers if reducers is None and takes_reducers else reducers,
            split_size=defaults.split_size if split_size is None else split_size,
            skip_bad_records=skip_bad_records or defaults.skip_bad_records,
            speculation=speculation and defaults.speculation,
            task_timeout=defaults.task_timeout if task_timeout is None else task_timeout,
            skip_bad_files=skip_bad_files or defaults.skip_bad_files,
            sample=defaults.sample if sample is None else sample,
            task_cpus=defaults.task_cpus if task_cpus is None else task_cpus,
            task_gpus=defaults.task_gpus if task_gpus is None else task_gpus,
            cache=defaults.cache if isinstance(cache, bool) or cache is None else chosen_cache(cache),
            uses_cache=cache is not False,
            trust_cache=trust_cache or defaults.trust_cache,
            samples_results=sample is not None,
            compression=None,
            part_size=None,
        )
        return await self._track(self._open_session().run(job, inputs, options))

    async def save(self, result: Result, path: OutputPath, *, overwrite: bool = False) -> Result:
        """Write a result in its job's output format, part for part, together with its side outputs."""
        options = RunOptions(os.fspath(path), overwrite or self._defaults.overwrite)
        return await self._track(self._open_session().save(result, options))

    async def close(self) -> None:
        """Cancel this client's jobs, and delete its temporary results."""
        await self._close(None)

    async def _close(self, error: BaseException | None) -> None:
        if self._closed or isinstance(self._session, RunnerConfig):
            return
        self._closed = True
        for task in self._running:
            if not task.cancelling():
                task.cancel()
        try:
            await asyncio.gather(*self._running, return_exceptions=True)
            if self._has_begun:
                await self._session.end_workflow(error)
        finally:
            await self._session.close()

    def _open_session(self) -> Session:
        if self._closed or isinstance(self._session, RunnerConfig):
            raise UsageError(
                "This client is not open.", "Use it inside `async with aiomr.connect() as client:`."
            )
        return self._session

    def _track(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task


def connect(
    address: str | None = None,
    *,
    local: bool = False,
    inline: bool = False,
    workers: int | None = None,
    slots: int | None = None,
    memory: int | str | None = None,
    key: KeyPath = None,
    spark: Any = None,
    cache: OutputPath | bool | None = None,
    trust_cache: bool = False,
    name: str | None = None,
    min_workers: int | None = None,
    requirements: str | os.PathLike[str] | Sequence[str] | None = None,
) -> Client:
    """A client of the coordinator at `address`, else at AIOMR_CONNECT, else on this machine.

    With none of those, or with `local`, `workers`, `slots` or `memory`, it has an embedded cluster.
    With `inline`, tasks run in this process, and with `spark` on that master or SparkSession.
    Its jobs reuse finished work from the directory `cache`, else from the one in AIOMR_CACHE.
    With a `name`, a coordinator shows them as the steps of one workflow.
    The first job waits until the cluster has `min_workers`. Tasks get the packages in `requirements`, which
    is a requirements file, a script with a PEP 723 block, or a list.
    """
    config = RunnerConfig(
        address, local, inline, workers, slots, memory, key, spark, min_workers, requirements
    )
    return Client(config, RunOptions(cache=chosen_cache(cache), trust_cache=trust_cache), _workflow(name))


def _workflow(name: object) -> tuple[str, Description] | None:
    if name is None:
        return None
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise UsageError(f"{name!r:.80} cannot name a workflow.", "Give a line of text.")
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    return name, Description(file=sendable(os.path.abspath(script)) if script else "")


def run(job: Job, inputs: Any = None, **keywords: Any) -> Result:
    """Run one job, blocking. Takes the keywords of `connect` and of `Client.run`.

    A temporary result lasts until it is garbage collected.
    """
    config = RunnerConfig(**{name: keywords.pop(name) for name in RunnerConfig._fields if name in keywords})
    workflow = _workflow(keywords.pop("name", None))

    async def run_once() -> Result:
        session = await Session.connect(config, default_listener(), may_block=True)
        async with Client(session, RunOptions(cache=chosen_cache(None)), workflow) as client:
            result = await client.run(job, inputs, **keywords)
            await session.release(result)
            return result

    return run_blocking(run_once())


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on a new event loop, in another thread if this one already has a loop running.

    Ctrl-C cancels the work, lets it clean up, and then raises KeyboardInterrupt.
    """
    if asyncio._get_running_loop() is None:
        return uvloop.run(work)
    loop = uvloop.new_event_loop()
    task = loop.create_task(work)

    def drive() -> T:
        with asyncio.Runner(loop_factory=lambda: loop):
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(drive)
        try:
            return future.result()
        except KeyboardInterrupt:
            if not future.done():
                loop.call_soon_threadsafe(task.cancel)
            raise
