"""Supervises one attempt: fetches its bundle and input, runs it in a task process, and cleans up."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from aiomr.net.connection import Rejected
from aiomr.net.disk import off_loop
from aiomr.packages.installer import BuildFailed
from aiomr.protocol.model import Declined, Failure, Progress, Report
from aiomr.protocol.orders import Start
from aiomr.tasks.assignment import ENVIRONMENT_FILE, Assignment, worker_fault
from aiomr.worker.environments import Environments
from aiomr.worker.local_jobs import LocalJob
from aiomr.worker.process_pool import ProcessPool
from aiomr.worker.task_log import MAIN_OUTPUT_LIMIT, OUTPUT_LIMIT, TaskLog
from aiomr.worker.task_runner import TaskRunner
from aiomr.worker.work_dir import remove


class AttemptSupervisor:
    def __init__(
        self,
        start: Start,
        job: LocalJob,
        pool: ProcessPool,
        environments: Environments,
        worker: str,
        setting: str,
        printed: Callable[[str], None],
    ) -> None:
        """`setting` is what the user changes to move the work directory."""
        attempt = start.attempt
        self._start = start
        self._job = job
        self._pool = pool
        self._environments = environments
        self._task_log = TaskLog(printed, MAIN_OUTPUT_LIMIT if attempt.kind == "main" else OUTPUT_LIMIT)
        self._scratch = job.scratch / str(attempt)
        self._runner = TaskRunner(pool, self._scratch, start.timeout, self._task_log, start.gpus)
        self._assignment = Assignment(
            attempt,
            worker,
            scratch=str(self._scratch),
            runs_file=str(job.runs_file(attempt.index, attempt.number)),
            totals=start.totals,
            rewrite=start.rewrite,
            output=start.output,
            may_decline=True,
            scratch_setting=setting,
            cpus=start.cpus,
            map_digest=start.map_digest,
            owner=start.owner,
        )

    @property
    def progress(self) -> Progress:
        last = self._runner.progress
        return Progress(self._start.attempt, last.done, last.total, last.records, last.pairs, last.key)

    async def run(self) -> Report | Failure:
        outcome = None
        self._job.reuse_spare(self._scratch)
        try:
            outcome = await self._run_unless_wiped()
            return outcome
        finally:
            self._task_log.close()
            if isinstance(outcome, Report):
                self._job.keep_spare(self._scratch)
            else:  # its spills are still there, and deleting gigabytes would delay heartbeats
                await off_loop(remove)(self._scratch)

    async def _run_unless_wiped(self) -> Report | Failure:
        """Even a success is void after a wipe, since the task may have seen only part of its side data."""
        job = self._job
        await job.check(thorough=False)
        wipes, vanished = job.wipes, False
        try:
            outcome = await self._run()
        except OSError as error:
            outcome, vanished = worker_fault(error, self._assignment), isinstance(error, FileNotFoundError)
        await job.check(thorough=isinstance(outcome, Failure))
        if job.wipes == wipes and not vanished:
            return outcome
        self._pool.forget(job.id)  # Python's import system remembers what was missing
        return Failure("wiped", f"Files in {job.path} were deleted while the task ran.")

    async def _run(self) -> Report | Failure:
        assignment = msgspec.structs.replace(self._assignment, bundle=str(await self._job.bundle()))
        environment = Path(assignment.bundle, ENVIRONMENT_FILE)
        if assignment.attempt.kind != "discard" and environment.exists():
            try:
                self._runner.fork_server = await self._environments.fork_server(self._job.id, environment)
            except (BuildFailed, Rejected) as error:
                scope = Declined(
                    "cannot build the job's environment", ["map", "reduce", "rewrite", "publish"]
                )
                return Failure("declined", f"Building its environment failed:\n{error}", declined=scope)
        if assignment.attempt.kind == "reduce":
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
