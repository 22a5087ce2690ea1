"""Runs one attempt in a task process, and turns a timeout or crash of that process into a Failure."""

import asyncio
import signal
from pathlib import Path

import msgspec

from aiomr.net.connection import Disconnected
from aiomr.protocol.model import Failure, Report
from aiomr.tasks.assignment import PRELOAD_FILE, Assignment, TaskProgress, crash_stack, crashed_record
from aiomr.worker.process_pool import ProcessPool, TaskProcess
from aiomr.worker.startup import ForkServer
from aiomr.worker.task_log import TaskLog
from aiomr.worker.work_dir import make_empty

STACK_DUMP_TIMEOUT = 2.0
MAX_UNREPEATED_CRASHES = 3  # in a row at different records, after which bad records are ruled out


class TaskRunner:
    """Needs no daemon, so that Spark's executors can use it too."""

    def __init__(
        self, pool: ProcessPool, scratch: Path, timeout: float, task_log: TaskLog, gpus: int | None = None
    ) -> None:
        """With `gpus`, the task sees that many of the pool's devices, and no others."""
        self.progress = TaskProgress(0, 0, 0, "")
        self.fork_server: ForkServer | None = None  # of the job's environment
        self._pool = pool
        self._gpus = gpus
        self._scratch = scratch
        self._timeout = timeout
        self._task_log = task_log
        self._exit_code: int | None = None  # of the last process that crashed

    async def run(self, assignment: Assignment) -> Report | Failure:
        """In a job that skips bad records, one that crashes the process twice is skipped.

        SIGKILL is not such a crash, since it comes from outside, as when the machine runs out of memory.
        """
        suspects: list[int] = []
        while True:
            outcome = await self._run_in_process(assignment)
            if not isinstance(outcome, Failure) or outcome.cause != "crash":
                return outcome
            record = crashed_record(self._scratch)
            if (
                record is None
                or self._exit_code == -signal.SIGKILL
                or len(suspects) == MAX_UNREPEATED_CRASHES
            ):
                return outcome
            if record in suspects:
                assignment = msgspec.structs.replace(
                    assignment, records_to_skip=[*assignment.records_to_skip, record]
                )
                suspects.clear()
            else:
                suspects.append(record)
            assignment = msgspec.structs.replace(assignment, last_crash=record)

    async def _run_in_process(self, assignment: Assignment) -> Report | Failure:
        make_empty(self._scratch)
        process = await self._pool.take(
            assignment.attempt.job,
            Path(assignment.bundle, PRELOAD_FILE).exists(),
            self._gpus or 0,
            self.fork_server,
        )
        process.on_output = self._task_log.write
        outcome: Report | Failure | None = None
        try:
            process.channel.send(
                msgspec.structs.replace(assignment, gpus=None if self._gpus is None else process.gpus)
            )
            outcome = await self._outcome(process)
            return outcome
        finally:
            if isinstance(outcome, Report):
                process.read_output()
                process.on_output = None
                self._pool.release(process)
            else:
                await self._pool.discard(process)

    async def _outcome(self, process: TaskProcess) -> Report | Failure:
        timeout, loop = self._timeout, asyncio.get_running_loop()
        try:
            async with asyncio.timeout(timeout) as deadline:
                while True:
                    message: TaskProgress | Report | Failure = await process.channel.receive(
                        TaskProgress | Report | Failure, None
                    )
                    if not isinstance(message, TaskProgress):
                        return message
                    if (message.done, message.work) != (self.progress.done, self.progress.work):
                        deadline.reschedule(loop.time() + timeout)
                    self.progress = message
        except TimeoutError:
            process.signal(signal.SIGTERM)
            await process.wait(STACK_DUMP_TIMEOUT)
            return Failure(
                "timeout",
                f"The task made no progress for {timeout:g} s.\n{self._stack()}"
                "If a record can take that long, raise --task-timeout, or call self.task.count() as you go.",
            )
        except Disconnected:
            self._exit_code = await process.wait(STACK_DUMP_TIMEOUT)
            return Failure("crash", _describe_death(self._exit_code, self._stack()))

    def _stack(self) -> str:
        if stack := crash_stack(self._scratch):
            return f"Python stack (most recent call last):\n{stack}"
        if self.progress.stack:
            return f"Python stack when last seen (most recent call last):\n{self.progress.stack}"
        return ""


def _describe_death(code: int | None, stack: str) -> str:
    if code is None:
        return f"The task's process went away.\n{stack}".rstrip()
    if code >= 0:
        return f"The task's process exited with status {code}.\n{stack}".rstrip()
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    hint = ""
    if -code == signal.SIGKILL:
        hint = "That usually means that memory ran out. Hold less in the job, or lower --slots or --memory."
    return f"The task's process was killed by {name} ({signal.strsignal(-code)}).\n{stack}{hint}".rstrip()
