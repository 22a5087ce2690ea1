"""What the inline and Spark runners share, as they run attempts with no scheduler."""

import bdb
import copy
import shutil
from collections import Counter
from dataclasses import dataclass
from typing import Any

from aiomr.diagnosis.rules import diagnose
from aiomr.errors import JobFailed
from aiomr.protocol.model import AttemptId, JobStatus, PhaseStatus, Report, TaskKind, Totals
from aiomr.runners.base import Submission
from aiomr.tasks.assignment import Assignment
from aiomr.tasks.attempt import TaskAttempt
from aiomr.tasks.failures import AttemptFailed
from aiomr.tasks.spec import JobSpec, Program


@dataclass
class _Copies:
    spec: JobSpec
    program: Program

    def load(self) -> Program:
        return copy.deepcopy(self.program)

    def as_submitted(self, text: str) -> str:
        return text


def add_up(spec: JobSpec, maps: list[Report], reduces: list[Report]) -> Totals:
    """The totals of a job that ran without a scheduler. Raises JobFailed if it skipped too many records."""
    counters: Counter[str] = Counter()
    stats = Counter(map_tasks=len(maps), reduce_tasks=len(reduces))
    for report in maps + reduces:
        counters.update(report.counters)
        stats.update(report.stats)
    if stats["skipped_records"] > spec.skip_bad_records:
        raise JobFailed(
            f"{spec.name} failed. It has more bad records than the {spec.skip_bad_records:,} it may skip.",
            "Mend the job or its input, or raise --skip-bad-records.",
        )
    return Totals([report.commit_message for report in reduces or maps], dict(counters), dict(stats))


def finished(spec: JobSpec, totals: Totals, maps: list[Report], reduces: list[Report]) -> JobStatus:
    mapped, reduced = (PhaseStatus(tasks, tasks, 0, 1.0) for tasks in (len(spec.splits), spec.reducers))
    diagnosis = diagnose(maps, reduces, spec.slots)
    return JobStatus(
        spec.id, spec.name, "succeeded", mapped, reduced, totals.counters, totals.stats, diagnosis=diagnosis
    )


def attempt_here(submission: Submission, kind: TaskKind, index: int, **details: Any) -> Report:
    spec, scratch = submission.spec, submission.scratch / "attempt"
    scratch.mkdir()
    assignment = Assignment(AttemptId(spec.id, kind, index, 0), "inline", str(scratch), **details)
    try:
        return TaskAttempt(assignment, _Copies(spec, submission.program)).run()
    except AttemptFailed as failed:
        if isinstance(cause := failed.__cause__, KeyboardInterrupt | bdb.BdbQuit):
            raise KeyboardInterrupt from None
        raise JobFailed(f"{spec.name} failed. {failed.failure.message}") from cause
    finally:
        shutil.rmtree(scratch)
