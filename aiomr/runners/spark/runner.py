"""The driver side of the Spark runner, which runs each aiomr job as one Spark job."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from aiomr.errors import AiomrError, ClusterError, JobFailed, UsageError
from aiomr.protocol.messages import FilesFound, LogLine, StatFiles
from aiomr.protocol.model import AttemptId, JobStatus, PhaseStatus
from aiomr.runners.base import JobListener, Runner, Submission
from aiomr.runners.pipeline import JobPipeline, failing_job
from aiomr.runners.spark.context import acquire, collect, error_message, release
from aiomr.runners.spark.executor import (
    FAILURE_MARK,
    ExecutorFailure,
    ExecutorReport,
    SparkTasks,
    describe_executor,
)
from aiomr.runners.spark.staging import SparkStager
from aiomr.submit.plan import Capacity
from aiomr.submit.threads import in_thread
from aiomr.tasks.spec import JobSpec
from aiomr.units import GiB, format_size
from aiomr.version import VERSION
from aiomr.worker.shared_path_probe import stat_files

MAX_BUNDLE = 1 * GiB  # each Python worker holds it in memory
MAX_EPOCHS = 3
MAX_PROBES = 64
WAIT_NOTICE_DELAY = 10.0  # seconds

_SAME_INSTALL_HINT = (
    "Install this Python and this aiomr on every executor, and name that Python in PYSPARK_PYTHON."
)


class SparkRunner(Runner):
    def __init__(self, spark: Any, memory: int) -> None:
        self._spark = spark
        self._memory = memory
        self._context: Any = None
        self._executors_checked = False
        self.stager = self._stager = SparkStager()

    async def open(self) -> None:
        self._context = await in_thread(lambda: acquire(self._spark))
        master = self._context.master
        self.description = f"on Spark at {self._spark if isinstance(self._spark, str) else master}"
        if not re.match(r"local(\[|$)", master):
            self._stager.probe.targets["executors"] = self._stat_files

    async def close(self) -> None:
        context, self._context = self._context, None
        await in_thread(lambda: release(context, self._spark))

    async def capacity(self, job_name: str, listener: JobListener) -> Capacity:
        if not self._executors_checked:
            await self._check_executors(listener)
            self._executors_checked = True
        return Capacity(self._context.defaultParallelism, self._memory)

    async def run(self, submission: Submission, listener: JobListener) -> JobStatus:
        if (
            not submission.speculation
            and self._context.getConf().get("spark.speculation", "").lower() == "true"
        ):
            raise UsageError(
                "Cannot turn speculation off: Spark decides that for a whole session.",
                "Set spark.speculation=false in Spark's configuration.",
            )
        self._require_resources(submission.spec)
        bundle = await in_thread(lambda: self._broadcast(submission))
        try:
            status = await self._publish(
                submission, bundle, await self._run_consistently(submission, bundle, listener), listener
            )
        finally:
            await in_thread(lambda: self._context._jsc and bundle.destroy())
        listener.progress(status := replace(status, description=submission.description))
        return status

    def _require_resources(self, spec: JobSpec) -> None:
        for setting, default, flag, wanted in (
            ("spark.task.cpus", "1", "--task-cpus", spec.task_cpus),
            ("spark.task.resource.gpu.amount", "0", "--task-gpus", spec.task_gpus),
        ):
            if float(self._context.getConf().get(setting, default)) < wanted:
                raise UsageError(
                    f"Cannot run with {flag} {wanted}: Spark decides that for a whole session.",
                    f"Set {setting}={wanted} in Spark's configuration.",
                )

    async def _publish(
        self, submission: Submission, bundle: Any, reports: list[ExecutorReport], listener: JobListener
    ) -> JobStatus:
        spec = submission.spec
        for report in reports:
            _log_task_output(listener, report.attempt, report.printed)
        maps, reduces = ([r.report for r in reports if r.attempt.kind == kind] for kind in ("map", "reduce"))
        pipeline = JobPipeline(spec, submission.program, submission.scratch, self.stager.storage)
        publish = partial(pipeline.publish, maps, reduces, failed_attempts=sum(r.retries for r in reports))
        with failing_job(spec.name):
            published = await in_thread(publish)
            while not isinstance(published, JobStatus):
                tasks = SparkTasks(spec.id, 0, bundle, 0, 0, submission.task_timeout)
                rewritten = await self._collect(spec, partial(self._rewrites, tasks, published), listener)
                published = await in_thread(partial(publish, [r.report for r in rewritten]))
        return published

    def _rewrites(self, tasks: SparkTasks, work: list[bytes]) -> Any:
        return self._context.parallelize(list(enumerate(work)), len(work)).map(tasks.rewrite)

    def _broadcast(self, submission: Submission) -> Any:
        path = submission.write_bundle()
        if (size := path.stat().st_size) > MAX_BUNDLE:
            raise UsageError(
                f"{submission.spec.name} and its side data are {format_size(size)}; "
                f"on Spark the limit is {MAX_BUNDLE // GiB} GiB.",
                "Make large data an input, and join it.",
            )
        return self._context.broadcast(path.read_bytes())

    async def _run_consistently(
        self, submission: Submission, bundle: Any, listener: JobListener
    ) -> list[ExecutorReport]:
        """Run the job, starting a new epoch if reducers read different outputs of the same map.

        Spark reruns a lost map but keeps the reducers that read its first output, though it may differ.
        """
        spec = submission.spec
        for epoch in range(MAX_EPOCHS):
            tasks = SparkTasks(
                spec.id,
                epoch,
                bundle,
                len(spec.splits),
                spec.reducers,
                submission.task_timeout,
                spec.task_gpus,
            )
            reports = await self._run_once(spec, tasks, listener)
            if len({report.map_digest for report in reports if report.attempt.kind == "reduce"}) <= 1:
                return sorted(reports, key=lambda report: report.attempt)
            listener.notice(f"Spark reran a map of {spec.name}, and its output differed. Starting again.")
        raise JobFailed(
            f"{spec.name} failed. {MAX_EPOCHS} times, Spark lost a map's output and its rerun differed.",
            "Make map deterministic, or find out why the executors are being lost.",
        )

    async def _run_once(
        self, spec: JobSpec, tasks: SparkTasks, listener: JobListener
    ) -> list[ExecutorReport]:
        def rdd() -> Any:
            mapped = self._context.emptyRDD()
            if tasks.maps:
                mapped = self._context.parallelize([], tasks.maps).mapPartitionsWithIndex(tasks.map)
            if not tasks.reducers:
                return mapped
            return mapped.partitionBy(tasks.reducers, int).mapPartitionsWithIndex(tasks.reduce)

        return await self._collect(
            spec, rdd, listener, lambda group: listener.progress(self._status(spec, group))
        )

    async def _collect(
        self,
        spec: JobSpec,
        rdd: Callable[[], Any],
        listener: JobListener,
        on_poll: Callable[[str], None] = lambda _: None,
    ) -> list[ExecutorReport]:
        try:
            return await collect(self._context, spec.name, rdd, on_poll)
        except Exception as error:
            stopped = PhaseStatus(0, 0, 0, 0.0)
            listener.progress(JobStatus(spec.id, spec.name, "failed", stopped, stopped, {}, {}))
            if not (mark := re.search(f"{FAILURE_MARK}([0-9a-f]+)", str(error))):
                raise JobFailed(f"{spec.name} failed on Spark. {error_message(error)}") from None
            failed = msgspec.msgpack.decode(bytes.fromhex(mark[1]), type=ExecutorFailure)
            _log_task_output(listener, failed.attempt, failed.printed)
            raise JobFailed(f"{spec.name} failed. {failed.failure.message}") from None

    def _status(self, spec: JobSpec, group: str) -> JobStatus:
        tracker = self._context.statusTracker()
        jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
        stages = [tracker.getStageInfo(stage) for job in jobs for stage in sorted(job.stageIds)]
        phases = []
        for tasks, stage in zip((len(spec.splits), spec.reducers), [*stages, None, None], strict=False):
            done = min(tasks, stage.numCompletedTasks) if stage else 0
            phases.append(
                PhaseStatus(tasks, done, stage.numActiveTasks if stage else 0, done / max(tasks, 1))
            )
        return JobStatus(spec.id, spec.name, "running", phases[0], phases[1], {}, {})

    async def _check_executors(self, listener: JobListener) -> None:
        notice_at = time.monotonic() + WAIT_NOTICE_DELAY

        def on_poll(_: str) -> None:
            nonlocal notice_at
            if time.monotonic() > notice_at:
                notice_at = float("inf")
                listener.notice("Waiting for Spark to provide an executor.")

        found = await self._probe(describe_executor, on_poll)
        if others := {version for version, _ in found} - {VERSION}:
            raise ClusterError(
                f"An executor has aiomr {min(others)}, but this is {VERSION}.", _SAME_INSTALL_HINT
            )
        if not all(compiled for _, compiled in found):
            listener.notice("An executor's data path is pure Python, which is several times slower.")

    async def _stat_files(self, request: StatFiles) -> FilesFound:
        try:
            answers = await self._probe(lambda _: stat_files(request).found, lambda _: None)
        except ClusterError as error:  # the probe would ignore it, as if a worker had not answered
            raise AiomrError(error.message, error.hint) from None
        return FilesFound([all(found) for found in zip(*answers, strict=True)])

    async def _probe(self, ask: Callable[[object], Any], on_poll: Callable[[str], None]) -> list[Any]:
        """Spark spreads the tasks over its executors, but may not run one on each."""

        def rdd() -> Any:
            count = min(self._context.defaultParallelism, MAX_PROBES)
            return self._context.parallelize(range(count), count).map(ask)

        try:
            return await collect(self._context, "aiomr: checking the executors", rdd, on_poll)
        except Exception as error:
            raise ClusterError(
                f"Spark's executors cannot run aiomr. {error_message(error)}", _SAME_INSTALL_HINT
            ) from None


def _log_task_output(listener: JobListener, attempt: AttemptId, printed: str) -> None:
    if printed:
        listener.log(LogLine(0, time.time(), str(attempt), printed))
