"""Running jobs on a coordinator, through connections that may break and a coordinator that may restart."""

import asyncio
import os
import time
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from aiomr.client.reach import ClusterReach
from aiomr.client.runner import Capacity, Runner, Submission
from aiomr.client.sight import Sight
from aiomr.client.watcher import Unwatched, Watcher
from aiomr.errors import ClusterError, UsageError
from aiomr.net.address import Address
from aiomr.net.background import Background
from aiomr.net.connection import Connection, Disconnected, Rejected
from aiomr.net.endpoints import dial
from aiomr.net.files import send_range
from aiomr.net.frames import Message
from aiomr.net.key import Key
from aiomr.net.messages import (
    PYTHON,
    Cancel,
    Done,
    Lease,
    ListWorkers,
    Look,
    Seen,
    Submit,
    Update,
    Watch,
    Workers,
)
from aiomr.net.pool import Pool
from aiomr.scheduler.model import JobPlan, JobStatus, WorkerInfo
from aiomr.tasks.spec import JobSpec

RECONNECT_PATIENCE = 600.0
RECONNECT_DELAY = 0.2
CANCEL_PATIENCE = 15.0
WORKER_POLL = 0.1
LOOK_TIMEOUT = 5.0
JOBS_AT_ONCE = 64  # each holds a connection; more wait their turn

T = TypeVar("T")


class Remote:
    """Requests to one coordinator."""

    def __init__(self, address: Address, key: Key) -> None:
        self.address = address
        self.key = key
        self._requests = Pool(key)
        self._watches = Pool(key, JOBS_AT_ONCE)

    async def ask(self, request: Message, expected: Any) -> Any:
        async with self._requests.borrow(self.address) as connection:
            return await connection.ask(request, expected)

    async def submit(self, plan: JobPlan, bundle: Path) -> None:
        size = bundle.stat().st_size
        async with self._watches.borrow(self.address) as connection:  # which the watch will reuse
            connection.send(Submit(plan, PYTHON, size))
            await send_range(connection, bundle, 0, size)
            await connection.receive(Done)

    async def watch(self, job: str, watcher: Watcher, *, follow: bool = True) -> JobStatus:
        """Pass on a job's log and progress, to its end if `follow`."""
        seen, waiting_for = 0, ""

        async def listen(connected: Callable[[], None]) -> JobStatus:
            nonlocal seen, waiting_for
            async with self._watches.borrow(self.address) as connection:
                connection.send(Watch(job, seen, follow))
                while True:
                    update: Update = await connection.receive(Update)
                    connected()
                    for line in update.log:
                        seen = line.number
                        watcher.log(line)
                    if follow and update.status.waiting_for not in ("", waiting_for):
                        watcher.notice(f"{update.status.name} is waiting for {update.status.waiting_for}.")
                    waiting_for = update.status.waiting_for
                    if update.last or update.status.state == "running":
                        watcher.progress(update.status)
                    if update.last:
                        return update.status

        return await self.persist(listen, watcher)

    async def persist(self, action: Callable[[Callable[[], None]], Awaitable[T]], watcher: Watcher) -> T:
        """Repeat `action` while the coordinator is away. It calls its argument whenever it gets through."""
        lost_since: float | None = None
        told = False

        def connected() -> None:
            nonlocal lost_since, told
            if told:
                watcher.notice("The coordinator is back.")
            lost_since, told = None, False

        while True:
            try:
                result = await action(connected)
                connected()
                return result
            except Disconnected as error:
                if lost_since is None:  # a kept connection may merely have gone stale
                    lost_since = time.monotonic()
                    continue
                if time.monotonic() - lost_since > RECONNECT_PATIENCE:
                    raise ClusterError(f"Gave up on the coordinator. {error.message}") from None
                if not told:
                    watcher.notice(f"Waiting for the coordinator. {error.message}")
                told = True
                await asyncio.sleep(RECONNECT_DELAY)

    def close(self) -> None:
        self._requests.close()
        self._watches.close()


class ClusterRunner(Runner):
    """`open` takes the lease. Without one, a job ends only by itself, by a cancel or with its coordinator."""

    outlives_client = True

    def __init__(self, address: Address, key: Key) -> None:
        self.description = f"on the cluster at {address}"
        self.remote = Remote(address, key)
        self._client = os.urandom(8).hex()
        self._lease: Connection | None = None
        self._workers: list[WorkerInfo] = []
        self._sight = Sight()
        self._looks = Pool(key)
        self.reach = ClusterReach(address, key.path, self._sight, self._client)
        self._background = Background()

    async def open(self) -> None:
        try:
            self._lease = await self._take_lease()
        except Disconnected as error:
            raise ClusterError(
                error.message, "Start `aiomr coordinator` there, check the address, or run with --local."
            ) from None
        self._background.start(self._keep_lease())
        self.reach.select_store()

    async def close(self) -> None:
        await self._background.stop()
        if self._lease:
            self._lease.send(Done())
            self._lease.close()
        self.remote.close()
        self._looks.close()

    async def capacity(self, watcher: Watcher) -> Capacity:
        told = False
        while True:
            reply: Workers = await self.remote.persist(
                lambda _: self.remote.ask(ListWorkers(), Workers), watcher
            )
            if workers := [worker.info for worker in reply.workers if worker.state != "draining"]:
                self._workers = workers
                self._sight.witnesses = {info.id: partial(self._look, info.address) for info in workers}
                return Capacity(sum(info.slots for info in workers), min(info.memory for info in workers))
            if not told:
                watcher.notice(
                    f"Waiting for a worker. Start one with: aiomr worker --connect {self.remote.address}"
                )
            told = True
            await asyncio.sleep(WORKER_POLL)

    async def run(self, submission: Submission, watcher: Watcher) -> JobStatus:
        plan = self._plan(submission)
        bundle = await asyncio.to_thread(submission.write_bundle)
        try:
            try:
                await self.remote.persist(lambda _: self.remote.submit(plan, bundle), watcher)
            except Rejected as error:
                raise UsageError(error.message, error.hint) from None
            return await self.remote.watch(plan.id, watcher, follow=not submission.detach)
        except (UsageError, ClusterError):
            raise
        except BaseException:
            await self._cancel(plan.id, watcher)
            raise

    async def _look(self, worker: str, look: Look) -> Seen:
        async with self._looks.borrow(Address.parse(worker), LOOK_TIMEOUT) as connection:
            seen: Seen = await connection.ask(look, Seen, LOOK_TIMEOUT)
            return seen

    def _plan(self, submission: Submission) -> JobPlan:
        spec = submission.spec
        return JobPlan(
            spec.id,
            spec.name,
            [spec.split_size(index) for index in range(len(spec.splits))],
            spec.reducers,
            spec.output.url.encode(errors="backslashreplace").decode(),
            client=self._client if self._lease and not submission.detach else None,
            split_places=_split_places(spec, self._workers),
            speculation=submission.speculation,
            task_timeout=submission.task_timeout,
            skip_bad_records=spec.skip_bad_records,
        )

    async def _cancel(self, job: str, watcher: Watcher) -> None:
        """If the coordinator cannot be told, the end of the lease will tell it."""
        with suppress(ClusterError, TimeoutError):
            async with asyncio.timeout(CANCEL_PATIENCE):
                await self.remote.ask(Cancel(job), Done)
                watcher.progress(await self.remote.watch(job, Unwatched()))

    async def _take_lease(self) -> Connection:
        connection = await dial(self.remote.address, self.remote.key)
        await connection.ask(Lease(self._client), Done)
        return connection

    async def _keep_lease(self) -> None:
        assert self._lease
        while True:
            with suppress(ClusterError):
                await self._lease.receive(Done, None)
            await asyncio.sleep(RECONNECT_DELAY)
            with suppress(ClusterError):
                self._lease = await self._take_lease()


def _split_places(spec: JobSpec, workers: list[WorkerInfo]) -> list[list[str]]:
    """For each split, the hosts that hold the middle of its largest piece."""
    if not any(file.file.blocks for file in spec.files):
        return []
    # HDFS may know a worker's host by its address, or with a domain that its own name for itself lacks.
    aliases = {Address.parse(worker.address).host: worker.host for worker in workers}
    aliases |= {worker.host.partition(".")[0]: worker.host for worker in workers}
    aliases |= {name: name for worker in workers for name in (worker.host, worker.name)}
    places = []
    for split in spec.splits:
        piece = max(split, key=lambda piece: piece.end - piece.start)
        blocks = spec.files[piece.file].file.blocks
        position = bisect_right(blocks, (piece.start + piece.end) // 2, key=lambda block: block.offset)
        hosts = blocks[position - 1].hosts if position else ()
        places.append([aliases.get(host) or aliases.get(host.partition(".")[0], host) for host in hosts])
    return places
