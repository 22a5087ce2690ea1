"""Runs one assignment in a task process, and explains whatever stalls or kills that process."""

import asyncio
import signal
from pathlib import Path

import msgspec

from aiomr.net.connection import Disconnected
from aiomr.scheduler.model import Failure, Report
from aiomr.tasks.assignment import Assignment, Pulse, crash_stack, crashed_record
from aiomr.worker.console import Console
from aiomr.worker.processes import ProcessPool, TaskProcess
from aiomr.worker.workdir import make_empty

LAST_WORDS_TIMEOUT = 2.0
UNREPEATED_CRASHES = 3  # in a row, after which the records are not to blame


class Minder:
    """Needs no daemon, so that Spark's executors can use it too."""

    def __init__(self, pool: ProcessPool, scratch: Path, timeout: float, console: Console) -> None:
        self.pulse = Pulse(0, 0, 0, "")
        self._pool = pool
        self._scratch = scratch
        self._timeout = timeout
        self._console = console

    async def run(self, assignment: Assignment) -> Report | Failure:
        """In a job that skips bad records, one that crashes the process twice running is left out."""
        suspects: list[int] = []
        while True:
            outcome = await self._run_in_process(assignment)
            if not isinstance(outcome, Failure) or outcome.cause != "crash":
                return outcome
            record = crashed_record(self._scratch)
            if record is None or len(suspects) == UNREPEATED_CRASHES:
                return outcome
            if record in suspects:
                assignment = msgspec.structs.replace(assignment, deadly=[*assignment.deadly, record])
                suspects.clear()
            else:
                suspects.append(record)
            assignment = msgspec.structs.replace(assignment, reached=record)

    async def _run_in_process(self, assignment: Assignment) -> Report | Failure:
        make_empty(self._scratch)
        process = await self._pool.take(assignment.attempt.job)
        process.on_output = self._console.write
        outcome: Report | Failure | None = None
        try:
            process.channel.send(assignment)
            outcome = await self._outcome(process)
            return outcome
        finally:
            if isinstance(outcome, Report):
                process.read_output()
                process.on_output = None
                self._pool.give_back(process)
            else:
                await process.stop()

    async def _outcome(self, process: TaskProcess) -> Report | Failure:
        patience, loop = self._timeout, asyncio.get_running_loop()
        try:
            async with asyncio.timeout(patience) as deadline:
                while True:
                    message: Pulse | Report | Failure = await process.channel.receive(
                        Pulse | Report | Failure, None
                    )
                    if not isinstance(message, Pulse):
                        return message
                    if (message.done, message.work) != (self.pulse.done, self.pulse.work):
                        deadline.reschedule(loop.time() + patience)
                    self.pulse = message
        except TimeoutError:
            process.signal(signal.SIGTERM)
            await process.wait(LAST_WORDS_TIMEOUT)
            return Failure(
                "timeout",
                f"The task made no progress for {patience:g} s.\n{self._stack()}"
                "If a record can take that long, raise --task-timeout, or call self.task.count() as you go.",
            )
        except Disconnected:
            return Failure("crash", _describe_death(await process.wait(LAST_WORDS_TIMEOUT), self._stack()))

    def _stack(self) -> str:
        if stack := crash_stack(Path(self._scratch)):
            return f"Python stack (most recent call last):\n{stack}"
        if self.pulse.stack:
            return f"Python stack when last seen (most recent call last):\n{self.pulse.stack}"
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
