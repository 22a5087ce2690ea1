"""Backups for stragglers. An attempt is held against what its peers would take for a task of its size."""

from statistics import median_low
from typing import NamedTuple

from aiomr.protocol.model import Report
from aiomr.scheduler.cluster_state import SLOT_KINDS, ClusterState
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.limits import (
    CRAWL_FACTOR,
    LATE,
    MAX_BACKUPS,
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

    def due(self, size: int) -> float:
        """A smaller task is allowed as long as its peers, since part of any task's time is fixed."""
        return max(self.seconds, size * self.seconds_per_unit)


def sample(cluster: ClusterState, attempt: AttemptState, report: Report) -> None:
    """Learn from an accepted attempt."""
    if attempt.task.kind not in SLOT_KINDS:
        return
    job = cluster.job_of(attempt)
    phase, seconds = job.phases[attempt.task.kind], cluster.time - attempt.started
    size = _size(job, attempt) or report.stats.get("reduce_input_records", 0)
    worker = attempt.worker
    if worker.slow_until and (pace := _pace(job, phase)) and seconds <= SLOW_FACTOR * pace.due(size):
        worker.slow_until = 0.0
    phase.pace.append((seconds, size))


def back_up(cluster: ClusterState, job: JobState) -> None:
    """Call after waiting tasks have had their pick of the slots."""
    phase = job.current
    if not (job.plan.speculation and cluster.pool.idle and phase.kind in SLOT_KINDS):
        return
    if phase is job.maps and not job.needs_maps:
        return
    if not (pace := _pace(job, phase)):
        return
    for attempt in list(phase.running.values()):
        task = attempt.task
        if len(task.attempts) > 1 or task.backups >= MAX_BACKUPS or task.suspect:
            continue
        if why := _straggling(attempt, pace.due(_size(job, attempt)), cluster.time):
            workers = [
                worker
                for worker in cluster.pool.idle
                if worker is not attempt.worker
                and worker.slow_until <= cluster.time
                and job.may_use(worker, task.kind)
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
        if (seconds := _projected(attempt))
    ]
    if not samples:
        return None
    return Pace(median_low(s for s, _ in samples), median_low(s / max(size, 1) for s, size in samples))


def _projected(attempt: AttemptState) -> float | None:
    """How long the whole task would take at the attempt's rate, leaving out its start-up."""
    if attempt.first_seen is None or attempt.reported is None:
        return None
    since, done = attempt.first_seen
    if not done < attempt.done < attempt.total or attempt.reported - since < RATE_SPAN:
        return None
    return (attempt.reported - since) * attempt.total / (attempt.done - done)


def _behind(attempt: AttemptState, due: float) -> bool:
    """By its last report alone, which a slow start-up can mislead."""
    return (attempt.reported or 0.0) - attempt.started > SLOW_FACTOR * due * attempt.fraction


def _crawling(attempt: AttemptState, due: float, time: float) -> bool:
    """Whether it has got next to nowhere in the time that would count as a stall."""
    if attempt.opened is None or not 0 < attempt.fraction < 0.5:
        return False
    seconds, factor = STALL_WORKING
    return time - attempt.opened > max(seconds, factor * due, CRAWL_FACTOR * due * attempt.fraction)


def _straggling(attempt: AttemptState, due: float, time: float) -> str | None:
    """Why a backup, which would take `due` seconds, should finish first."""
    projected = _projected(attempt)
    if projected and projected > SLOW_FACTOR * due and projected * (1 - attempt.fraction) > due:
        return f"would take {projected:.1f} s where others take {due:.1f} s"
    if not projected and _crawling(attempt, due, time):  # its records are too slow to give a rate soon
        return f"has done {attempt.fraction:.0%} where others take {due:.1f} s for all"
    if attempt.worker.slow_until > time and _behind(attempt, due) and time - attempt.started > max(due, LATE):
        return "is late, on a worker that was slow before"
    if attempt.done < attempt.total:
        seconds, factor = STALL_WORKING
    elif attempt.total == 0 and attempt.task.kind == "map":
        seconds, factor = STALL_STARTING
    else:
        seconds, factor = STALL_UNMEASURED
    stalled = time - attempt.advanced
    return f"has made no progress for {stalled:.1f} s" if stalled > max(seconds, factor * due) else None
