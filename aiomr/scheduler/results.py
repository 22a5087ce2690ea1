"""Accepting one attempt for each task."""

from aiomr.scheduler import blame, lifecycle, speculation
from aiomr.scheduler.cluster import SLOT_KINDS, Cluster
from aiomr.scheduler.entries import Ended, EpochRaised
from aiomr.scheduler.job import Job
from aiomr.scheduler.limits import SLOW_MARK
from aiomr.scheduler.model import Report
from aiomr.scheduler.tasks import Attempt

NOTHING = Report()


def succeeded(cluster: Cluster, attempt: Attempt, report: Report) -> None:
    job, task = attempt.job, attempt.task
    earlier = task.accepted.report if task.accepted else None
    differs = earlier is not None and earlier.digest != report.digest
    if differs and not job.hungry:
        # Accepting it would throw away reducers that are about to finish without it.
        cluster.end(attempt, Ended(attempt.id, "killed", report, reason="no reducer needs it any more"))
        if not task.attempts:
            cluster.enqueue(job, task)
        return
    if task.kind in SLOT_KINDS and (
        excess := job.tally.excess(report, earlier or NOTHING, job.plan.skip_bad_records)
    ):
        lifecycle.stop(cluster, job, "failed", excess)
        return
    cluster.end(attempt, Ended(attempt.id, "accepted", report))
    for loser in task.attempts:
        cluster.kill(loser, f"{attempt.id} finished first", "outrun")
        if loser.started < attempt.started:
            loser.worker.slow_until = cluster.time + SLOW_MARK
            cluster.note(f"The backup {attempt.id} on {attempt.worker.name} outran {loser.worker.name}.", job)
    if differs:
        cluster.note(f"{task} gave other output when it ran again, so every reducer starts afresh.", job)
        _raise_epoch(cluster, job)
    cluster.finish(job, task, attempt.worker)
    speculation.sample(cluster, attempt, report)
    blame.vindicate(cluster, attempt)


def _raise_epoch(cluster: Cluster, job: Job) -> None:
    begun = [task for task in job.reduces.tasks if task.accepted or task.attempts]
    for attempt in list(job.reduces.running.values()):
        cluster.kill(attempt, "a map's output changed")
    cluster.record(job, EpochRaised(job.id, job.outputs.epoch + 1))
    job.spools.begin_epoch()
    job.reduces.done = 0
    job.hungry.update(begun)
    for task in begun:
        cluster.enqueue(job, task)
