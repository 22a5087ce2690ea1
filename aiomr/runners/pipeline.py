"""The map, reduce, publish sequence for jobs without aiomr's scheduler: inline, on Spark and in `check`."""

import bdb
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from aiomr.diagnosis.rules import diagnose
from aiomr.errors import JobFailed
from aiomr.protocol.model import AttemptId, JobStatus, PhaseStatus, Report, TaskKind, Totals, combined_digest
from aiomr.runs.definition_pickler import deep_copy
from aiomr.storage import StorageContext
from aiomr.tasks.assignment import Assignment, RunLocation
from aiomr.tasks.attempt import TaskAttempt, new_task
from aiomr.tasks.context import TaskContext
from aiomr.tasks.failures import AttemptFailed
from aiomr.tasks.map_task import MapTask
from aiomr.tasks.process_state import ProcessState
from aiomr.tasks.reduce_task import ReduceTask
from aiomr.tasks.spec import JobSpec, Program


class JobPipeline:
    """Runs each task once, in this process, on a copy of the program. A failure raises AttemptFailed."""

    def __init__(self, spec: JobSpec, program: Program, scratch: Path, storage: StorageContext) -> None:
        self.spec = spec
        self.process = ProcessState()
        self._program = program
        self._scratch = scratch
        self._storage = storage

    def run(self) -> JobStatus:
        runs = self._scratch / f"runs-{self.spec.id}"
        runs.mkdir()
        sources = [RunLocation(index, 0, str(runs / str(index))) for index in range(len(self.spec.splits))]
        with closing(self.process):
            maps = [self._attempt("map", source.index, runs_file=source.path) for source in sources]
            digest = combined_digest(report.digest for report in maps)
            reduces = [
                self._attempt("reduce", index, sources=sources, map_digest=digest)
                for index in range(self.spec.reducers)
            ]
        published = self.publish(maps, reduces)
        while not isinstance(published, JobStatus):
            rewrites = [self._attempt("rewrite", index, rewrite=work) for index, work in enumerate(published)]
            published = self.publish(maps, reduces, rewrites)
        return published

    def publish(
        self, maps: list[Report], reduces: list[Report], rewrites: Sequence[Report] = (), **other_stats: int
    ) -> JobStatus | list[bytes]:
        """Commit the output of a job whose tasks have all succeeded, in this process or on Spark.

        If parts must be rewritten first, it returns the work of each rewrite task instead.
        """
        spec = self.spec
        counters: Counter[str] = Counter()
        stats = Counter(other_stats)
        for report in maps + reduces:
            counters.update(report.counters)
            stats.update(report.stats)
        if stats["skipped_records"] > spec.skip_bad_records:
            raise JobFailed(
                f"{spec.name} failed. It has more bad records than the "
                f"{spec.skip_bad_records:,} it may skip.",
                "Mend the job or its input, or raise --skip-bad-records.",
            )
        messages = [report.commit_message for report in maps + reduces if report.commit_message]
        tasks = {"map_tasks": len(maps), "reduce_tasks": len(reduces)}
        rewritten = [report.commit_message for report in rewrites]
        totals = Totals(messages, dict(counters), tasks | stats, rewritten)
        if needed := self._attempt("publish", 0, totals=totals).rewrites:
            return needed
        mapped, reduced = (PhaseStatus(len(reports), len(reports), 0, 1.0) for reports in (maps, reduces))
        diagnosis = diagnose(maps, reduces, spec.slots)
        return JobStatus(
            spec.id,
            spec.name,
            "succeeded",
            mapped,
            reduced,
            totals.counters,
            totals.stats,
            diagnosis=diagnosis,
        )

    # These two methods, `spec` and `process` implement the Loader protocol for the attempts.

    def load(self) -> Program:
        return deep_copy(self._program)

    def as_submitted(self, text: str) -> str:
        return text

    def _new_task(self, context: TaskContext, program: Program) -> MapTask | ReduceTask:
        return new_task(context, program)

    def _attempt(self, kind: TaskKind, index: int, **details: Any) -> Report:
        scratch = self._scratch / "attempt"
        scratch.mkdir()
        assignment = Assignment(AttemptId(self.spec.id, kind, index, 0), "inline", str(scratch), **details)
        try:
            return TaskAttempt(assignment, self, self._storage, self._new_task).run()
        except AttemptFailed as failed:
            if isinstance(failed.__cause__, KeyboardInterrupt | bdb.BdbQuit):
                raise KeyboardInterrupt from None
            raise
        finally:
            shutil.rmtree(scratch)


@contextmanager
def failing_job(name: str) -> Iterator[None]:
    """Turn a failed attempt into a failed job, since there is no scheduler to retry it."""
    try:
        yield
    except AttemptFailed as failed:
        raise JobFailed(f"{name} failed. {failed.failure.message}") from failed.__cause__
