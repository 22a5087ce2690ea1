"""Sees one attempt through: its bundle, its input, its task process and its clean-up."""

import asyncio
from collections.abc import Callable

import msgspec

from aiomr.scheduler.commands import Start
from aiomr.scheduler.model import Failure, Progress, Report
from aiomr.tasks.assignment import Assignment, worker_fault
from aiomr.worker.console import Console
from aiomr.worker.jobs import LocalJob
from aiomr.worker.minder import Minder
from aiomr.worker.processes import ProcessPool
from aiomr.worker.workdir import remove


class Supervisor:
    def __init__(
        self, start: Start, job: LocalJob, pool: ProcessPool, worker: str, printed: Callable[[str], None]
    ) -> None:
        self._start = start
        self._job = job
        self._worker = worker
        self._console = Console(printed)
        self._scratch = job.scratch / str(start.attempt)
        self._minder = Minder(pool, self._scratch, start.timeout, self._console)

    @property
    def progress(self) -> Progress:
        return Progress(self._start.attempt, self._minder.pulse.done, self._minder.pulse.total)

    async def run(self) -> Report | Failure:
        outcome = None
        self._job.reuse_spare(self._scratch)
        try:
            outcome = await self._run()
            return outcome
        except OSError as error:
            return worker_fault(error, self._worker, self._job.path)
        finally:
            self._console.close()
            if isinstance(outcome, Report):
                self._job.keep_spare(self._scratch)
            else:  # its spills are still there, and deleting gigabytes would hold up the heartbeat
                await asyncio.to_thread(remove, self._scratch)

    async def _run(self) -> Report | Failure:
        attempt = self._start.attempt
        assignment = Assignment(
            attempt,
            self._worker,
            bundle=str(await self._job.bundle()),
            scratch=str(self._scratch),
            runs_file=str(self._job.runs_file(attempt.index, attempt.number)),
            totals=self._start.totals,
        )
        if attempt.kind == "reduce":
            return await self._run_reduce(assignment)
        return await self._minder.run(assignment)

    async def _run_reduce(self, assignment: Assignment) -> Report | Failure:
        with self._job.shuffle.reading(assignment.attempt.index) as spool:
            try:
                if failure := await spool.complete():
                    return failure
            except OSError:
                self._job.shuffle.drop(spool)  # it may be what fills the disk
                raise
            outcome = await self._minder.run(msgspec.structs.replace(assignment, sources=spool.sources()))
            if isinstance(outcome, Report) or outcome.cause == "worker":
                self._job.shuffle.drop(spool)
            else:
                spool.distrust(outcome.sources)
            return outcome
