"""How a job begins, resumes and ends."""

from typing import Literal

from msgspec.structs import replace

from aiomr.scheduler.cluster import Cluster
from aiomr.scheduler.commands import Forget, JobEnded
from aiomr.scheduler.entries import Ended, Stopped
from aiomr.scheduler.job import Job
from aiomr.scheduler.limits import DISCARD_WAIT, KILL_WAIT, MAX_DISCARDS, MAX_MAPS, MAX_REDUCERS
from aiomr.scheduler.model import JobPlan
from aiomr.scheduler.tasks import Task
from aiomr.scheduler.workers import Worker
from aiomr.units import plural


def refusal(cluster: Cluster, plan: JobPlan) -> str | None:
    if plan.id in cluster.jobs:
        return None
    maps = len(plan.split_sizes)
    if maps > MAX_MAPS:
        return f"The job has {maps:,} map tasks, over the limit of {MAX_MAPS:,}. Raise --split-size."
    if not 0 <= plan.reducers <= MAX_REDUCERS:
        return f"The job has {plan.reducers:,} reducers, and the limit is {MAX_REDUCERS:,}. Lower --reducers."
    if plan.split_places and len(plan.split_places) != maps:
        return f"The job has {maps:,} splits, but places for {len(plan.split_places):,}."
    ours = plan.output.rstrip("/") + "/"
    for job in cluster.jobs.values():
        theirs = job.plan.output.rstrip("/") + "/"
        if ours.startswith(theirs) or theirs.startswith(ours):
            overlap = "" if ours == theirs else f", which overlaps {plan.output}"
            return (
                f"Job {job.id} ({job.plan.name}) is writing to {job.plan.output}{overlap}. "
                "Wait for it, cancel it, or choose another output."
            )
    return None


def begin(cluster: Cluster, job: Job) -> None:
    """Queue what the job's journal leaves to do, which for a new job is everything."""
    cluster.jobs[job.id] = job
    for attempt in list(job.open):
        cluster.record(job, Ended(attempt, "lost", reason="the coordinator restarted"))
    for task in (*job.maps.tasks, *job.reduces.tasks):
        if not task.accepted or task.accepted.spoilt:
            cluster.enqueue(job, task)
        elif task.kind == "map" and job.plan.reducers:
            job.awaited.setdefault(task.accepted.worker, []).append(task)
        else:
            job.phases[task.kind].done += 1
    job.hungry = {task for task in job.reduces.tasks if not task.accepted}
    if job.stopped:
        _close(cluster, job, "the job has stopped")


def stop_awaiting(cluster: Cluster, job: Job, name: str) -> None:
    """Queue the maps that this worker held before the restart, and that have not turned up."""
    missing = [task for task in job.awaited.pop(name, ()) if task not in job.outputs.holder]
    for task in missing:
        if not task.attempts:
            cluster.enqueue(job, task)
    if missing and job.needs_maps:
        cluster.note(f"{plural(len(missing), 'map output')} did not come back with {name}.", job)


def cancel(cluster: Cluster, job: Job, why: str) -> None:
    if job.publishing and not job.stopped:
        cluster.note("It is too late to cancel: the output is being published.", job)
    else:
        stop(cluster, job, "cancelled", why)


def stop(cluster: Cluster, job: Job, state: Literal["failed", "cancelled"], error: str) -> None:
    if not job.stopped:
        cluster.record(job, Stopped(job.id, state, error))
        _close(cluster, job, "the job failed" if state == "failed" else "the job was cancelled")


def _close(cluster: Cluster, job: Job, reason: str) -> None:
    job.closing_since = cluster.time
    for phase in job.phases.values():
        for attempt in list(phase.running.values()):
            cluster.kill(attempt, reason)


def advance(cluster: Cluster, job: Job) -> None:
    """Start the job's last task, or end the job, if it has come to that."""
    if job.closing_since is None:
        if not (job.reduces if job.plan.reducers else job.maps).complete:
            return
        _close(cluster, job, "every reducer has finished")
    assert job.closing_since is not None
    task, waited = job.current.tasks[0], cluster.time - job.closing_since
    if task.accepted:
        _end(cluster, job)
    elif job.stopped and (waited >= DISCARD_WAIT or _nobody_to_discard(cluster, job, task)):
        if any(phase.tasks and phase.tasks[0].started for phase in job.phases.values()):
            cluster.note(f"Could not clean up: hidden files may be left beside {job.plan.output}.", job)
        _close(cluster, job, "it took too long")
        _end(cluster, job)
    # A killed attempt that is still writing could leave files behind the last task.
    elif (
        not task.attempts
        and (not job.slots or waited >= KILL_WAIT)
        and (worker := _closer(cluster, job, task))
    ):
        cluster.start(job, task, worker)


def _nobody_to_discard(cluster: Cluster, job: Job, task: Task) -> bool:
    if cluster.pool.by_id:
        return len(task.setbacks) >= MAX_DISCARDS
    return cluster.time >= cluster.expecting_until


def _closer(cluster: Cluster, job: Job, task: Task) -> Worker | None:
    """The worker for a last task: at best one that has the job's code and has just been heard from."""
    workers = list(cluster.pool.usable)
    if not workers and job.stopped:
        workers = [worker for worker in cluster.pool.by_id.values() if worker.drain_deadline is None]
    return min(
        workers,
        key=lambda w: (task.failures_on(w.name), w.slow_until > cluster.time, w not in job.workers, -w.heard),
        default=None,
    )


def _end(cluster: Cluster, job: Job) -> None:
    del cluster.jobs[job.id]
    status = job.status(job.stopped.state if job.stopped else "succeeded")
    diagnosis = job.diagnosis(sum(worker.info.slots for worker in cluster.pool.usable))
    cluster.commands.append(JobEnded(replace(status, counters=job.final_counters(), diagnosis=diagnosis)))
    cluster.commands.extend(Forget(worker.info.id, job.id) for worker in job.workers)
