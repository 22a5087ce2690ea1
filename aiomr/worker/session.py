"""A worker's one connection to the coordinator. Its attempts end with it, but its data does not."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from aiomr.dfs.protocol import ChunkOrder, Peer
from aiomr.errors import ClusterError
from aiomr.net.background import BackgroundTasks, restarting
from aiomr.net.connection import Connection, Disconnected
from aiomr.protocol.messages import AttemptOutcome, Done, Drain, Heartbeat, TaskOutput, Welcome
from aiomr.protocol.model import AttemptId, Failure, Progress
from aiomr.protocol.orders import Announce, Dismiss, Forget, Kill, Prefetch, Start
from aiomr.worker.attempt_supervisor import AttemptSupervisor
from aiomr.worker.local_jobs import LocalJobs

if TYPE_CHECKING:
    from aiomr.dfs.chunks.coordinator_link import CoordinatorLink

TaskOrder = Start | Kill | Announce | Prefetch | Forget
_Incoming = TaskOrder | Dismiss | ChunkOrder | Done

CHECKS_PER_HEARTBEAT = 4

log = logging.getLogger("aiomr.worker")


class CoordinatorSession:
    def __init__(
        self,
        connection: Connection,
        welcome: Welcome,
        jobs: LocalJobs,
        chunks: "CoordinatorLink | None",
        on_drained: Callable[[], None],
    ) -> None:
        self._connection = connection
        self._welcome = welcome
        self._jobs = jobs
        self._chunks = chunks
        self._on_drained = on_drained
        self._running: dict[AttemptId, tuple[AttemptSupervisor, asyncio.Task[None]]] = {}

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
            await asyncio.gather(background.stop(), self._kill_all())

    def drain(self) -> None:
        self._connection.send(Drain())

    async def _dismissed(self, order: Dismiss) -> None:
        if not order.drained:
            raise Disconnected(f"It dropped this worker: {order.reason}")
        for job in order.forget:
            self._execute(Forget(order.worker, job))
        await self._kill_all()
        self._on_drained()

    async def _kill_all(self) -> None:
        await asyncio.gather(*map(self._kill, list(self._running)), return_exceptions=True)

    async def _send_heartbeats(self) -> None:
        """Send early when progress has changed, so that the scheduler finds stragglers sooner."""
        last_sent: list[Progress] = []
        while True:
            for _ in range(CHECKS_PER_HEARTBEAT):
                await asyncio.sleep(self._welcome.heartbeat_interval / CHECKS_PER_HEARTBEAT)
                progress = [supervisor.progress for supervisor, _ in self._running.values()]
                if progress != last_sent:
                    break
            self._connection.send(Heartbeat(last_sent := progress))

    def _execute(self, order: TaskOrder) -> None:
        match order:
            case Start():
                self._start(order)
            case Kill(attempt=attempt) if attempt in self._running:
                self._kill(attempt)
            case Announce(job=job, epoch=epoch, outputs=outputs):
                self._jobs.get(job).shuffle.announce(epoch, outputs)
            case Prefetch(job=job, partitions=partitions):
                self._jobs.get(job).shuffle.prefetch(partitions)
            case Forget(job=job):
                self._jobs.forget(
                    job, [self._kill(attempt) for attempt in self._running if attempt.job == job]
                )

    def _start(self, start: Start) -> None:
        attempt = start.attempt
        supervisor = AttemptSupervisor(
            start,
            self._jobs.get(attempt.job),
            self._jobs.processes,
            self._welcome.name,
            self._jobs.work_dir.setting,
            printed=lambda text: self._connection.send(TaskOutput(attempt, text)),
        )
        task = asyncio.create_task(self._supervise(attempt, supervisor))
        task.add_done_callback(partial(self._ended, attempt))
        self._running[attempt] = supervisor, task

    async def _supervise(self, attempt: AttemptId, supervisor: AttemptSupervisor) -> None:
        try:
            outcome = await supervisor.run()
        except ClusterError as error:
            outcome = Failure("worker", f"{self._welcome.name} cannot fetch the job. {error.message}")
        except Exception as error:
            log.exception("Cannot run %s of job %s.", attempt, attempt.job)
            outcome = Failure("worker", f"{self._welcome.name} cannot run tasks: {error!r}")
        if isinstance(outcome, Failure) and outcome.declined:
            log.info("Declined %s of job %s: this worker %s.", attempt, attempt.job, outcome.declined.reason)
        elif isinstance(outcome, Failure) and outcome.cause != "killed":
            log.warning("%s of job %s failed: %s", attempt, attempt.job, outcome.message.partition("\n")[0])
        self._connection.send(AttemptOutcome(attempt, outcome))

    def _ended(self, attempt: AttemptId, task: asyncio.Task[None]) -> None:
        del self._running[attempt]
        if task.cancelled():
            self._connection.send(AttemptOutcome(attempt, Failure("killed")))

    def _kill(self, attempt: AttemptId) -> asyncio.Task[None]:
        _, task = self._running[attempt]
        if not task.cancelling():  # a second cancel would interrupt the clean-up
            task.cancel()
        return task
