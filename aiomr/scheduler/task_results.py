"""Handles successful attempts: accepts one for each task, and kills its other attempts."""

from aiomr.protocol.journal_entries import EndedEntry, EpochEntry
from aiomr.protocol.model import Report
from aiomr.scheduler import failures, lifecycle, speculation
from aiomr.scheduler.cluster_state import SLOT_KINDS, ClusterState
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.limits import SLOW_MARK_SECONDS
from aiomr.scheduler.task_state import AttemptState

EMPTY_REPORT = Report()


def succeeded(cluster: ClusterState, attempt: AttemptState, report: Report) -> None:
    job, task = cluster.job_of(attempt), attempt.task
    earlier = task.accepted.report if task.accepted else None
    output_changed = earlier is not None and earlier.digest != report.digest
    if output_changed and not job.awaiting_input:
        # Accepting it would throw away reducers that are about to finish without it.
        cluster.end(attempt, EndedEntry(attempt.id, "killed", report, reason="no reducer needs it any more"))
        if not task.attempts:
            cluster.enqueue(job, task)
        return
    if task.kind in SLOT_KINDS and (
        limit_error := job.counters.limit_error(report, earlier or EMPTY_REPORT, job.plan.skip_bad_records)
    ):
        lifecycle.stop(cluster, job, "failed", limit_error)
        return
    cluster.end(attempt, EndedEntry(attempt.id, "accepted", report))
    if report.rewrites:
        lifecycle.begin_rewrites(cluster, job)
        return
    for loser in task.attempts:
        cluster.kill(loser, f"{attempt.id} finished first", "outrun")
        if loser.started < attempt.started:
            loser.worker.slow_until = cluster.time + SLOW_MARK_SECONDS
            cluster.note(f"The backup {attempt.id} on {attempt.worker.name} outran {loser.worker.name}.", job)
    if output_changed:
        cluster.note(f"{task} gave other output when it ran again, so every reducer starts afresh.", job)
        _begin_next_epoch(cluster, job)
    cluster.finish(job, task, attempt.worker)
    if report.is_cached:  # it says nothing of how long the other tasks will take
        job.rate.restart()
    else:
        speculation.sample(cluster, attempt, report)
    failures.record_success(cluster, attempt)


def _begin_next_epoch(cluster: ClusterState, job: JobState) -> None:
    started = [task for task in job.reduces.tasks if task.accepted or task.attempts]
    for attempt in list(job.reduces.running.values()):
        cluster.kill(attempt, "a map's output changed")
    cluster.record(job, EpochEntry(job.id, job.outputs.epoch + 1))
    job.prefetches.begin_epoch()
    job.reduces.done = 0
    job.awaiting_input.update(started)
    for task in started:
        cluster.enqueue(job, task)
