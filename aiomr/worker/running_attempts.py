"""The attempts that a worker is running. They end with its session, except for a workflow's `main`."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from aiomr.errors import ClusterError
from aiomr.net.connection import Connection
from aiomr.protocol.messages import AttemptOutcome, Message, TaskOutput
from aiomr.protocol.model import AttemptId, Failure, Progress
from aiomr.protocol.orders import Start
from aiomr.worker.attempt_supervisor import AttemptSupervisor
from aiomr.worker.local_jobs import LocalJobs

log = logging.getLogger("aiomr.worker")


class RunningAttempts:
    def __init__(self, jobs: LocalJobs) -> None:
        self._jobs = jobs
        self._connection: Connection | None = None
        self._running: dict[AttemptId, tuple[AttemptSupervisor, asyncio.Task[None]]] = {}
        self._main_outcomes: dict[AttemptId, AttemptOutcome] = {}  # until their workflows are forgotten

    def mains(self) -> list[AttemptId]:
        return [*(attempt for attempt in self._running if attempt.kind == "main"), *self._main_outcomes]

    def report_to(self, connection: Connection) -> None:
        """A new session has begun, and an outcome that was sent in the last may have been lost."""
        self._connection = connection
        for outcome in self._main_outcomes.values():
            connection.send(outcome)

    def progress(self) -> list[Progress]:
        return [supervisor.progress for supervisor, _ in self._running.values()]

    def start(self, start: Start, worker: str) -> None:
        attempt = start.attempt
        supervisor = AttemptSupervisor(
            start,
            self._jobs.get(attempt.job),
            self._jobs.processes,
            self._jobs.environments,
            worker,
            self._jobs.work_dir.setting,
            printed=lambda text: self._send(TaskOutput(attempt, text)),
        )
        task = asyncio.create_task(self._supervise(attempt, supervisor, worker))
        task.add_done_callback(partial(self._ended, attempt))
        self._running[attempt] = supervisor, task

    def kill(self, matches: Callable[[AttemptId], bool]) -> list[asyncio.Task[None]]:
        """Returns the tasks that end once those attempts have cleaned up."""
        self._main_outcomes = {id: outcome for id, outcome in self._main_outcomes.items() if not matches(id)}
        tasks = [task for attempt, (_, task) in self._running.items() if matches(attempt)]
        for task in tasks:
            if not task.cancelling():  # a second cancel would interrupt the clean-up
                task.cancel()
        return tasks

    async def kill_all(self, *, but_mains: bool = False) -> None:
        killed = self.kill(lambda attempt: not (but_mains and attempt.kind == "main"))
        await asyncio.gather(*killed, return_exceptions=True)

    async def _supervise(self, attempt: AttemptId, supervisor: AttemptSupervisor, worker: str) -> None:
        try:
            outcome = await supervisor.run()
        except ClusterError as error:
            outcome = Failure("worker", f"{worker} cannot fetch the job. {error.message}")
        except Exception as error:
            log.exception("Cannot run %s of job %s.", attempt, attempt.job)
            outcome = Failure("worker", f"{worker} cannot run tasks: {error!r}")
        if isinstance(outcome, Failure) and outcome.declined:
            log.info("Declined %s of job %s: this worker %s.", attempt, attempt.job, outcome.declined.reason)
        elif isinstance(outcome, Failure) and outcome.cause != "killed":
            log.warning("%s of job %s failed: %s", attempt, attempt.job, outcome.message.partition("\n")[0])
        self._send(message := AttemptOutcome(attempt, outcome))
        if attempt.kind == "main":
            self._main_outcomes[attempt] = message

    def _ended(self, attempt: AttemptId, task: asyncio.Task[None]) -> None:
        del self._running[attempt]
        if task.cancelled():
            self._send(AttemptOutcome(attempt, Failure("killed")))

    def _send(self, message: Message) -> None:
        assert self._connection
        self._connection.send(message)
