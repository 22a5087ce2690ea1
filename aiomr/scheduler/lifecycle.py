"""A job's lifecycle: admission, start or resumption, cancellation, and the final publish or discard task."""

from msgspec.structs import replace

from aiomr.protocol.journal_entries import EndedEntry, StepEndedEntry, StoppedEntry
from aiomr.protocol.model import JobPlan, JobStatus, Outcome, Stats, tasks_at_once
from aiomr.protocol.orders import Forget
from aiomr.scheduler.cluster_state import ClusterState
from aiomr.scheduler.commands import JobEnded
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.limits import DISCARD_WAIT, KILL_WAIT, MAX_DISCARDS, MAX_MAPS, MAX_REDUCERS
from aiomr.scheduler.task_state import TaskState, WorkerState
from aiomr.units import plural


def refusal(cluster: ClusterState, plan: JobPlan) -> str | None:
    if plan.id in cluster.jobs:
        return None
    maps = len(plan.split_sizes)
    if maps > MAX_MAPS:
        return f"The job has {maps:,} map tasks, over the limit of {MAX_MAPS:,}. Raise --split-size."
    if not 0 <= plan.reducers <= MAX_REDUCERS:
        return f"The job has {plan.reducers:,} reducers, and the limit is {MAX_REDUCERS:,}. Lower --reducers."
    if plan.task_cpus < 1 or plan.task_gpus < 0:
        return f"A task cannot take {plan.task_cpus:,} slots and {plan.task_gpus:,} GPUs."
    if plan.split_places and len(plan.split_places) != maps:
        return f"The job has {maps:,} splits, but places for {len(plan.split_places):,}."
    if plan.workflow is not None and (closed := _why_no_more_steps(cluster, plan)):
        return closed
    ours = plan.output.rstrip("/") + "/"
    for job in (job for job in cluster.jobs.values() if not (job.plan.is_workflow or plan.is_workflow)):
        theirs = job.plan.output.rstrip("/") + "/"
        if ours.startswith(theirs) or theirs.startswith(ours):
            overlap = "" if ours == theirs else f", which overlaps {plan.output}"
            return (
                f"Job {job.id} ({job.plan.name}) is writing to {job.plan.output}{overlap}. "
                "Wait for it, cancel it, or choose another output."
            )
    return None


def _why_no_more_steps(cluster: ClusterState, step: JobPlan) -> str | None:
    workflow = cluster.jobs.get(step.workflow or "")
    if workflow is None or workflow.stopped or not workflow.plan.is_workflow:
        return f"The workflow {step.workflow} has been cancelled or has ended, so it cannot run {step.name}."
    if any(workflow.attempt_id(t, step.main_attempt) not in workflow.open for t in workflow.current.tasks):
        return f"The workflow {step.workflow} has been started again elsewhere."
    return None


def begin(cluster: ClusterState, job: JobState) -> None:
    """Queue what the job's journal leaves to do, which for a new job is everything."""
    cluster.jobs[job.id] = job
    if job.plan.workflow in cluster.jobs:
        cluster.jobs[job.plan.workflow].steps[job.id] = job
    for attempt, start in list(job.open.items()):
        if attempt.kind == "main":  # its worker goes on running it
            job.awaited[start.worker] = [job.task(attempt)]
        else:
            cluster.record(job, EndedEntry(attempt, "lost", reason="the coordinator restarted"))
    mains = [] if job.open else job.phases["main"].tasks
    for task in (*job.maps.tasks, *job.reduces.tasks, *job.phases["rewrite"].tasks, *mains):
        if not task.accepted or task.accepted.output_corrupt:
            cluster.enqueue(job, task)
        elif task.kind == "map" and job.plan.reducers:
            job.awaited.setdefault(task.accepted.worker, []).append(task)
        else:
            job.phases[task.kind].done += 1
    job.awaiting_input = {task for task in job.reduces.tasks if not task.accepted}
    if job.stopped:
        _start_closing(cluster, job, "the job has stopped")


def stop_awaiting(cluster: ClusterState, job: JobState, name: str) -> None:
    """Queue the maps that this worker held before the restart, and has not reported since."""
    if job.plan.is_workflow:
        for task in job.awaited.pop(name, ()):
            attempt = job.attempt_id(task, task.started - 1)
            cluster.record(job, EndedEntry(attempt, "lost", reason=f"it did not come back with {name}"))
            cluster.enqueue(job, task)
        return
    missing = [task for task in job.awaited.pop(name, ()) if task not in job.outputs.holder]
    for task in missing:
        if not task.attempts:
            cluster.enqueue(job, task)
    if missing and job.needs_maps:
        cluster.note(f"{plural(len(missing), 'map output')} did not come back with {name}.", job)


def begin_rewrites(cluster: ClusterState, job: JobState) -> None:
    """The publish task has found that the parts disagree on a schema, and has published nothing."""
    job.closing_since = None
    tasks = job.phases["rewrite"].tasks
    cluster.note(f"Some parts lack the job's schema, so {plural(len(tasks), 'task')} will rewrite them.", job)
    for task in tasks:
        cluster.enqueue(job, task)
    if job.late_cancel:
        stop(cluster, job, "cancelled", job.late_cancel)


def cancel(cluster: ClusterState, job: JobState, why: str) -> None:
    if job.publishing and not job.stopped:
        job.late_cancel = why
        cluster.note("It is too late to cancel: the output is being published.", job)
    else:
        stop(cluster, job, "cancelled", why)


def stop(cluster: ClusterState, job: JobState, state: Outcome, error: str) -> None:
    if not job.stopped:
        cluster.record(job, StoppedEntry(job.id, state, error))
        _start_closing(cluster, job, "the job was cancelled" if state == "cancelled" else f"the job {state}")


def _start_closing(cluster: ClusterState, job: JobState, reason: str) -> None:
    job.closing_since = cluster.time
    for phase in job.phases.values():
        for attempt in list(phase.running.values()):
            cluster.kill(attempt, reason)


def advance(cluster: ClusterState, job: JobState) -> None:
    """Start the job's publish or discard task when it is ready, and end the job when that is over."""
    if job.plan.is_workflow:
        _advance_workflow(cluster, job)
        return
    if job.closing_since is None:
        if not job.last_writers.complete:
            return
        _start_closing(cluster, job, "every reducer has finished")
    assert job.closing_since is not None
    task, waited = job.current.tasks[0], cluster.time - job.closing_since
    if task.accepted:
        _end(cluster, job)
    elif job.stopped and (waited >= DISCARD_WAIT or _cannot_discard(cluster, job, task)):
        if any(phase.tasks and phase.tasks[0].started for phase in job.phases.values()):
            cluster.note(f"Could not clean up: hidden files may be left beside {job.plan.output}.", job)
        _start_closing(cluster, job, "it took too long")
        _end(cluster, job)
    # A killed attempt that is still writing could leave files behind the last task.
    elif (
        not task.attempts
        and (not job.slots or waited >= KILL_WAIT)
        and (worker := _worker_for_last_task(cluster, job, task))
    ):
        cluster.start(job, task, worker)


def _advance_workflow(cluster: ClusterState, workflow: JobState) -> None:
    """A step is of no use without the `main` that is waiting for it. The workflow ends after its steps."""
    main = workflow.current
    is_over = workflow.stopped or (main.tasks and main.complete)
    if is_over or main.waiting:
        why = "its workflow has ended" if is_over else "its workflow's main has been lost"
        for step in workflow.steps.values():
            if not step.late_cancel:
                cancel(cluster, step, f"The job was cancelled, because {why}.")
    if is_over and not workflow.steps:
        _end(cluster, workflow)


def _cannot_discard(cluster: ClusterState, job: JobState, task: TaskState) -> bool:
    if any(job.declines.allows(worker, task) for worker in cluster.pool.by_id.values()):
        return len(task.failed_attempts) >= MAX_DISCARDS
    return cluster.time >= cluster.rejoin_deadline


def _worker_for_last_task(cluster: ClusterState, job: JobState, task: TaskState) -> WorkerState | None:
    """Prefer a worker that has declined nothing, already has the job's code and was heard from recently."""
    for worker in list(job.declines.by_worker):
        job.declines.expire(worker, cluster.time)
    able = [w for w in cluster.pool.by_id.values() if job.declines.allows(w, task)]
    workers = [worker for worker in able if worker in cluster.pool.usable]
    if not workers and job.stopped:
        workers = [worker for worker in able if worker.drain_deadline is None]
    return min(
        workers,
        key=lambda w: (
            task.failures_on(w.name),
            w in job.declines.by_worker,
            w.slow_until > cluster.time,
            w not in job.workers,
            -w.last_heard,
        ),
        default=None,
    )


def _end(cluster: ClusterState, job: JobState) -> None:
    del cluster.jobs[job.id]
    status = job.status(job.stopped.state if job.stopped else "succeeded")
    if workflow := cluster.jobs.get(job.plan.workflow or ""):
        del workflow.steps[job.id]
        cluster.record(workflow, StepEndedEntry(workflow.id, _as_step(status)))
        cluster.offer_all = True
    maps, reduces = ([] if job.stopped else phase.reports() for phase in (job.maps, job.reduces))
    cpus, gpus = job.needs("map")
    slots = sum(
        tasks_at_once(worker.info.slots, worker.info.gpus, cpus, gpus) for worker in cluster.pool.usable
    )
    cluster.commands.append(JobEnded(replace(status, counters=job.final_counters()), maps, reduces, slots))
    cluster.commands.extend(Forget(worker.info.id, job.id) for worker in job.workers)


def _as_step(status: JobStatus) -> Stats:
    stats = status.stats
    cached = stats.get("cached_maps", 0) + stats.get("cached_reduces", 0)
    is_cached = 0 < cached == stats["map_tasks"] + stats["reduce_tasks"]
    return {name: count for name, count in stats.items() if count} | {
        "steps": 1,
        "cached_steps": int(is_cached),
    }
