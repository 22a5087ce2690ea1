"""Speculative execution: starts a backup for an attempt that is far slower than its peers, for its size."""

from typing import NamedTuple

from aiomr.protocol.model import Report
from aiomr.scheduler.cluster_state import SLOT_KINDS, ClusterState
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.limits import (
    EARLY_SLOW_FACTOR,
    MAX_BACKUPS,
    MIN_LATE_AGE,
    RATE_SPAN,
    SLOW_FACTOR,
    STALL_STARTING,
    STALL_UNMEASURED,
    STALL_WORKING,
)
from aiomr.scheduler.phase import Phase
from aiomr.scheduler.task_state import AttemptState


class Pace(NamedTuple):
    seconds: float
    seconds_per_unit: float

    def expected_seconds(self, size: int) -> float:
        """A smaller task is allowed as long as its peers, since part of any task's time is fixed."""
        return max(self.seconds, size * self.seconds_per_unit)


def sample(cluster: ClusterState, attempt: AttemptState, report: Report) -> None:
    """Add an accepted attempt's duration to its phase's samples."""
    if attempt.task.kind not in SLOT_KINDS:
        return
    job = cluster.job_of(attempt)
    phase, seconds = job.phases[attempt.task.kind], cluster.time - attempt.started
    size = _size(job, attempt) or report.stats.get("reduce_input_records", 0)
    worker = attempt.worker
    if (
        worker.slow_until
        and (pace := _pace(job, phase))
        and seconds <= SLOW_FACTOR * pace.expected_seconds(size)
    ):
        worker.slow_until = 0.0
    phase.pace.append((seconds, size))


def start_backups(cluster: ClusterState, job: JobState) -> None:
    """Start backups in idle slots. Call it after waiting tasks have been placed."""
    phase = job.current
    if not (job.plan.speculation and cluster.pool.idle and phase in (job.maps, job.reduces)):
        return
    if phase is job.maps and not job.needs_maps:
        return
    if not (pace := _pace(job, phase)):
        return
    for attempt in list(phase.running.values()):
        task = attempt.task
        if len(task.attempts) > 1 or task.backups >= MAX_BACKUPS or task.suspect:
            continue
        if why := _straggler_reason(attempt, pace.expected_seconds(_size(job, attempt)), cluster.time):
            workers = [
                worker
                for worker in cluster.pool.idle
                if worker is not attempt.worker
                and worker.slow_until <= cluster.time
                and worker.has_room(attempt.holds)
                and job.may_run(worker, task)
                and not task.failures_on(worker.name)
            ]
            if workers:
                worker = max(workers, key=lambda w: (w.info.host != attempt.worker.info.host, w.free))
                cluster.note(
                    f"{attempt.id} on {attempt.worker.name} {why}: a backup starts on {worker.name}.", job
                )
                cluster.start(job, task, worker, backup=True)


def _size(job: JobState, attempt: AttemptState) -> int:
    return job.plan.split_sizes[attempt.task.index] if attempt.task.kind == "map" else attempt.total


def _pace(job: JobState, phase: Phase) -> Pace | None:
    """From finished attempts or, while there are none, from the rates of those that run."""
    samples = list(phase.pace) or [
        (seconds, _size(job, attempt))
        for attempt in phase.running.values()
        if (seconds := _projected_seconds(attempt))
    ]
    if not samples:
        return None
    from statistics import median_low

    return Pace(median_low(s for s, _ in samples), median_low(s / max(size, 1) for s, size in samples))


def _projected_seconds(attempt: AttemptState) -> float | None:
    """How long the whole task would take at the attempt's rate, leaving out its start-up."""
    if attempt.first_seen is None or attempt.reported is None:
        return None
    since, done = attempt.first_seen
    if not done < attempt.done < attempt.total or attempt.reported - since < RATE_SPAN:
        return None
    return (attempt.reported - since) * attempt.total / (attempt.done - done)


def _behind(attempt: AttemptState, expected: float) -> bool:
    """Whether it lags, judging by its last report alone. A slow start-up can make this true."""
    return (attempt.reported or 0.0) - attempt.started > SLOW_FACTOR * expected * attempt.fraction


def _barely_progressing(attempt: AttemptState, expected: float, time: float) -> bool:
    """Whether it has made almost no progress in the time that would count as a stall."""
    if attempt.opened is None or not 0 < attempt.fraction < 0.5:
        return False
    seconds, factor = STALL_WORKING
    return time - attempt.opened > max(
        seconds, factor * expected, EARLY_SLOW_FACTOR * expected * attempt.fraction
    )


def _straggler_reason(attempt: AttemptState, expected: float, time: float) -> str | None:
    """Why a backup, which would take `expected` seconds, should finish first; None if it should not."""
    projected = _projected_seconds(attempt)
    if projected and projected > SLOW_FACTOR * expected and projected * (1 - attempt.fraction) > expected:
        return f"would take {projected:.1f} s where others take {expected:.1f} s"
    if not projected and _barely_progressing(attempt, expected, time):  # too slow to give a rate soon
        return f"has done {attempt.fraction:.0%} where others take {expected:.1f} s for all"
    if (
        attempt.worker.slow_until > time
        and _behind(attempt, expected)
        and time - attempt.started > max(expected, MIN_LATE_AGE)
    ):
        return "is late, on a worker that was slow before"
    if attempt.done < attempt.total:
        seconds, factor = STALL_WORKING
    elif attempt.total == 0 and attempt.task.kind == "map":
        seconds, factor = STALL_STARTING
    else:
        seconds, factor = STALL_UNMEASURED
    stalled = time - attempt.advanced
    return f"has made no progress for {stalled:.1f} s" if stalled > max(seconds, factor * expected) else None
