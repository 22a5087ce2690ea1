"""Supervises one attempt: fetches its bundle and input, runs it in a task process, and cleans up."""

from collections.abc import Callable

import msgspec

from aiomr.net.disk import off_loop
from aiomr.protocol.model import Failure, Progress, Report
from aiomr.protocol.orders import Start
from aiomr.tasks.assignment import Assignment, worker_fault
from aiomr.worker.local_jobs import LocalJob
from aiomr.worker.process_pool import ProcessPool
from aiomr.worker.task_log import TaskLog
from aiomr.worker.task_runner import TaskRunner
from aiomr.worker.work_dir import remove


class AttemptSupervisor:
    def __init__(
        self, start: Start, job: LocalJob, pool: ProcessPool, worker: str, printed: Callable[[str], None]
    ) -> None:
        self._start = start
        self._job = job
        self._worker = worker
        self._task_log = TaskLog(printed)
        self._scratch = job.scratch / str(start.attempt)
        self._runner = TaskRunner(pool, self._scratch, start.timeout, self._task_log)

    @property
    def progress(self) -> Progress:
        return Progress(self._start.attempt, self._runner.progress.done, self._runner.progress.total)

    async def run(self) -> Report | Failure:
        outcome = None
        self._job.reuse_spare(self._scratch)
        try:
            outcome = await self._run()
            return outcome
        except OSError as error:
            return worker_fault(error, self._worker, self._job.path)
        finally:
            self._task_log.close()
            if isinstance(outcome, Report):
                self._job.keep_spare(self._scratch)
            else:  # its spills are still there, and deleting gigabytes would delay heartbeats
                await off_loop(remove)(self._scratch)

    async def _run(self) -> Report | Failure:
        attempt = self._start.attempt
        assignment = Assignment(
            attempt,
            self._worker,
            bundle=str(await self._job.bundle()),
            scratch=str(self._scratch),
            runs_file=str(self._job.runs_file(attempt.index, attempt.number)),
            totals=self._start.totals,
            output=self._start.output,
            may_decline=True,
        )
        if attempt.kind == "reduce":
            return await self._run_reduce(assignment)
        return await self._runner.run(assignment)

    async def _run_reduce(self, assignment: Assignment) -> Report | Failure:
        with self._job.shuffle.reading(assignment.attempt.index) as spool:
            try:
                if failure := await spool.complete():
                    return failure
            except OSError:
                self._job.shuffle.drop(spool)  # it may be what fills the disk
                raise
            outcome = await self._runner.run(msgspec.structs.replace(assignment, sources=spool.sources()))
            if isinstance(outcome, Report) or outcome.cause == "worker":
                self._job.shuffle.drop(spool)
            else:
                spool.invalidate(outcome.sources)
            return outcome
