"""One connection to the coordinator. Its attempts end with it; the worker's data does not."""

import asyncio
import logging
from functools import partial
from typing import TYPE_CHECKING

from aiomr.errors import ClusterError
from aiomr.net.connection import Connection, Disconnected
from aiomr.protocol.messages import AttemptOutcome, Done, Drain, Heartbeat, TaskOutput, Welcome
from aiomr.protocol.model import AttemptId, Failure, Progress
from aiomr.protocol.orders import Announce, Dismiss, Forget, Kill, Prefetch, Start
from aiomr.worker.attempt_supervisor import AttemptSupervisor

if TYPE_CHECKING:
    from aiomr.worker.daemon import Worker

Incoming = Start | Kill | Announce | Prefetch | Forget | Dismiss | Done

CHECKS_PER_HEARTBEAT = 4

log = logging.getLogger("aiomr.worker")


class CoordinatorSession:
    def __init__(self, worker: "Worker", connection: Connection, welcome: Welcome) -> None:
        self._worker = worker
        self._connection = connection
        self._welcome = welcome
        self._running: dict[AttemptId, tuple[AttemptSupervisor, asyncio.Task[None]]] = {}

    async def run(self) -> None:
        """Returns when the worker is drained, and raises when the session ends in any other way."""
        heartbeats = asyncio.create_task(self._send_heartbeats())
        try:
            while True:
                order = await self._connection.receive(Incoming, self._welcome.timeout)
                if not isinstance(order, Dismiss):
                    self._obey(order)
                elif order.drained:
                    for job in order.forget:
                        self._obey(Forget(order.worker, job))
                    return
                else:
                    raise Disconnected(f"It dropped this worker: {order.reason}")
        finally:
            self._connection.close()  # first: these attempts are lost, not killed on request
            heartbeats.cancel()
            await asyncio.gather(heartbeats, *map(self._kill, list(self._running)), return_exceptions=True)

    def drain(self) -> None:
        self._connection.send(Drain())

    async def _send_heartbeats(self) -> None:
        """Sooner than is due if there is progress to tell, so that stragglers show early."""
        told: list[Progress] = []
        while True:
            for _ in range(CHECKS_PER_HEARTBEAT):
                await asyncio.sleep(self._welcome.heartbeat_interval / CHECKS_PER_HEARTBEAT)
                progress = [supervisor.progress for supervisor, _ in self._running.values()]
                if progress != told:
                    break
            self._connection.send(Heartbeat(told := progress))

    def _obey(self, order: Incoming) -> None:
        match order:
            case Start():
                self._start(order)
            case Kill(attempt=attempt) if attempt in self._running:
                self._kill(attempt)
            case Announce(job=job, epoch=epoch, outputs=outputs):
                self._worker.job(job).shuffle.announce(epoch, outputs)
            case Prefetch(job=job, partitions=partitions):
                self._worker.job(job).shuffle.prefetch(partitions)
            case Forget(job=job):
                self._worker.forget(
                    job, [self._kill(attempt) for attempt in self._running if attempt.job == job]
                )

    def _start(self, start: Start) -> None:
        attempt = start.attempt
        supervisor = AttemptSupervisor(
            start,
            self._worker.job(attempt.job),
            self._worker.processes,
            self._welcome.name,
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
        if isinstance(outcome, Failure) and outcome.cause != "killed":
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
