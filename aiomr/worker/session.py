"""A worker's one connection to the coordinator. Its jobs' attempts end with it, but its data does not."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from aiomr.dfs.protocol import ChunkOrder, Peer
from aiomr.net.background import BackgroundTasks, restarting
from aiomr.net.connection import Connection, Disconnected
from aiomr.protocol.messages import Done, Drain, Heartbeat, Welcome
from aiomr.protocol.model import Progress
from aiomr.protocol.orders import Announce, Dismiss, Forget, Kill, Prefetch, Start
from aiomr.worker.local_jobs import LocalJobs
from aiomr.worker.running_attempts import RunningAttempts

if TYPE_CHECKING:
    from aiomr.dfs.chunks.coordinator_link import CoordinatorLink

TaskOrder = Start | Kill | Announce | Prefetch | Forget
_Incoming = TaskOrder | Dismiss | ChunkOrder | Done

CHECKS_PER_HEARTBEAT = 4


class CoordinatorSession:
    def __init__(
        self,
        connection: Connection,
        welcome: Welcome,
        jobs: LocalJobs,
        attempts: RunningAttempts,
        chunks: "CoordinatorLink | None",
        on_drained: Callable[[], None],
    ) -> None:
        self._connection = connection
        self._welcome = welcome
        self._jobs = jobs
        self._chunks = chunks
        self._on_drained = on_drained
        self._attempts = attempts
        attempts.report_to(connection)

    async def run(self, peer: Peer) -> NoReturn:
        """Raises ClusterError when the session ends."""
        background = BackgroundTasks()
        background.start(restarting(self._send_heartbeats, "sending heartbeats"))
        if self._chunks:
            background.start(self._chunks.run_session(self._connection, peer, self._welcome))
        try:
            while True:
                order = await self._connection.receive(_Incoming, self._welcome.timeout)
                if isinstance(order, TaskOrder):
                    self._execute(order)
                elif isinstance(order, ChunkOrder) and self._chunks:
                    await self._chunks.execute(order)
                elif isinstance(order, Dismiss):
                    await self._dismissed(order)
        finally:
            self._connection.close()  # first: these attempts are lost, not killed on request
            await asyncio.gather(background.stop(), self._attempts.kill_all(but_mains=True))

    def drain(self) -> None:
        self._connection.send(Drain())

    async def _dismissed(self, order: Dismiss) -> None:
        if not order.drained:
            raise Disconnected(f"It dropped this worker: {order.reason}")
        for job in order.forget:
            self._execute(Forget(order.worker, job))
        await self._attempts.kill_all()
        self._on_drained()

    async def _send_heartbeats(self) -> None:
        """Send early when progress has changed, so that the scheduler finds stragglers sooner."""
        last_sent: list[Progress] = []
        while True:
            for _ in range(CHECKS_PER_HEARTBEAT):
                await asyncio.sleep(self._welcome.heartbeat_interval / CHECKS_PER_HEARTBEAT)
                progress = self._attempts.progress()
                if progress != last_sent:
                    break
            self._connection.send(Heartbeat(last_sent := progress))

    def _execute(self, order: TaskOrder) -> None:
        match order:
            case Start():
                self._attempts.start(order, self._welcome.name)
            case Kill(attempt=attempt):
                self._attempts.kill(attempt.__eq__)
            case Announce(job=job, epoch=epoch, outputs=outputs):
                self._jobs.get(job).shuffle.announce(epoch, outputs)
            case Prefetch(job=job, partitions=partitions):
                self._jobs.get(job).shuffle.prefetch(partitions)
            case Forget(job=job):
                self._jobs.forget(job, self._attempts.kill(lambda attempt: attempt.job == job))
