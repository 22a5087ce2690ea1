"""The embedded runner: a real coordinator and workers on the client's engine thread, over loopback."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import AsyncExitStack, closing
from typing import Any, TypeVar

from aiomr.coordinator.daemon import Coordinator
from aiomr.net.address import Address
from aiomr.net.cluster_key import Key
from aiomr.protocol.model import JobStatus
from aiomr.runners.base import JobListener, Runner, Submission
from aiomr.runners.cluster import ClusterRunner
from aiomr.storage import StorageContext
from aiomr.submit.plan import Capacity
from aiomr.submit.staging import Stager
from aiomr.submit.temp_dirs import LocalTempDir
from aiomr.units import plural
from aiomr.worker.daemon import Worker, WorkerOptions
from aiomr.worker.resources import visible_gpus
from aiomr.worker.startup import ForkServer

# In effect no timeout: these daemons share one process, and it may be suspended for a long time.
WORKER_TIMEOUT = 7 * 24 * 3600.0

T = TypeVar("T")

# The root logger is the user's. To see what these daemons log, add a handler to this one.
logging.getLogger("aiomr").addHandler(logging.NullHandler())
logging.getLogger("aiomr").propagate = False


class EmbeddedRunner(Runner):
    def __init__(
        self,
        fork_server: ForkServer,
        key: Key,
        workers: int,
        slots: int,
        memory: int,
        environment: object = None,
    ) -> None:
        self._environment = environment  # that of the fork server, which lasts while it is referred to
        self.description = (
            f"on an embedded cluster of {plural(workers, 'worker')} with {plural(slots, 'slot')}"
        )
        self.description += " each" if workers > 1 else ""
        self.stager = Stager(StorageContext())
        self._fork_server = fork_server
        self._key = key
        gpus = visible_gpus()
        self._gpus = [gpus[len(gpus) * n // workers : len(gpus) * (n + 1) // workers] for n in range(workers)]
        self._slots = slots
        self._memory = memory
        self._stack = AsyncExitStack()

    async def open(self) -> None:
        async with AsyncExitStack() as stack:
            stack.callback(self._fork_server.close)
            directory = stack.enter_context(closing(LocalTempDir())).path
            self._coordinator = await stack.enter_async_context(
                Coordinator(
                    Address("127.0.0.1", 0), self._key, directory / "state", WORKER_TIMEOUT, embedded=True
                )
            )
            address = self._coordinator.address
            workers = [
                Worker(
                    WorkerOptions(
                        address,
                        self._slots,
                        self._memory,
                        directory / f"local-{n}",
                        f"local-{n}",
                        keeps_chunks=False,
                        bundles=self._coordinator.dispatcher.bundles,
                        gpus=gpus,
                    ),
                    self._key,
                    self._fork_server,
                )
                for n, gpus in enumerate(self._gpus, 1)
            ]
            self._daemons = [asyncio.create_task(worker.run()) for worker in workers]
            self._daemons.append(asyncio.create_task(self._coordinator.serve_forever()))
            stack.push_async_callback(self._stop_daemons)
            self._cluster = ClusterRunner(address, self._key)  # no lease: these daemons cannot outlive us
            stack.push_async_callback(self._cluster.close)
            self._registrations = [worker.registered for worker in workers]
            self._stack = stack.pop_all()

    def expect_pyarrow(self) -> None:
        self._fork_server.preloaded()

    async def capacity(self, job_name: str, listener: JobListener) -> Capacity:
        return Capacity(
            len(self._gpus) * self._slots, self._memory, [(self._slots, len(own)) for own in self._gpus]
        )

    async def run(self, submission: Submission, listener: JobListener) -> JobStatus:
        for registered in self._registrations:  # not in `open`: the first job is prepared meanwhile
            if not registered.is_set():
                await self._while_up(registered.wait())
        return await self._while_up(self._cluster.run(submission, listener))

    async def close(self) -> None:
        await self._stack.aclose()

    async def _while_up(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work`, but raise the error of a daemon that fails first."""
        task = asyncio.create_task(work)
        try:
            await asyncio.wait([task, *self._daemons], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                next(daemon for daemon in self._daemons if daemon.done()).result()
        finally:
            task.cancel()
            await asyncio.wait([task])
        return task.result()

    async def _stop_daemons(self) -> None:
        self._coordinator.dispatcher.halt()
        for daemon in self._daemons:
            daemon.cancel()
        await asyncio.gather(*self._daemons, return_exceptions=True)
