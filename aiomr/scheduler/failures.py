"""Handles failed and lost attempts: retries tasks, sets bad workers aside, and reruns unreadable maps."""

from aiomr.protocol.journal_entries import Charge, EndedEntry, OutputCorruptEntry
from aiomr.protocol.model import Failure
from aiomr.scheduler import lifecycle
from aiomr.scheduler.cluster_state import SLOT_KINDS, ClusterState
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.limits import MAX_FREE_RETRIES, MAX_WORKER_FAILURES, SET_ASIDE_SECONDS
from aiomr.scheduler.task_state import AttemptState, TaskState, WorkerState
from aiomr.units import plural

HISTORY_LENGTH = 8


def failed(cluster: ClusterState, attempt: AttemptState, failure: Failure) -> None:
    job, task, worker, cause = cluster.job_of(attempt), attempt.task, attempt.worker, failure.cause
    sources = [t for id in failure.sources if (t := job.accepted_task(id)) and t in job.outputs.holder]
    charge: Charge | None = "attempt" if cause in ("error", "fatal", "crash", "timeout") else "retry"
    if failure.sources and not sources and job.last_output_loss >= attempt.started:
        charge = None  # the outputs that it could not fetch are already known to be lost
    cluster.end(attempt, EndedEntry(attempt.id, "failed", failure=failure, charge=charge))
    # The user's traceback is kept for the job's error, to be shown once.
    detail = "" if charge == "attempt" or not failure.message else f": {failure.message}"
    cluster.note(f"{attempt.id} failed on {worker.name} ({cause}){detail}", job)
    if cause == "worker":
        set_aside(cluster, worker, failure.message)
    nowhere_left = (
        cause == "worker"
        and cluster.time >= cluster.rejoin_deadline
        and not any(job.declines.allows(other, task) for other in cluster.pool.usable)
    )
    if cause == "fatal" or nowhere_left:
        _fail_job(cluster, job, task, failure.message)
    elif cause == "bad-run":
        _mark_corrupt(cluster, job, sources, failure.message)
    elif cause == "unreachable":
        _record_fetch_failure(cluster, job, worker, sources)
    retry(cluster, job, task, failure.message)


def lost(cluster: ClusterState, attempt: AttemptState, reason: str, charge: Charge | None) -> None:
    cluster.end(attempt, EndedEntry(attempt.id, "lost", charge=charge, reason=reason))
    message = (
        f"{attempt.task} seems to kill the workers that run it.\n"
        "Look in their logs and the system's. It may be using up their memory."
    )
    retry(cluster, cluster.job_of(attempt), attempt.task, message)


def retry(cluster: ClusterState, job: JobState, task: TaskState, message: str, first: bool = False) -> None:
    """Queue a task whose attempt has ended without a result, or fail its job if it has no tries left."""
    if task.attempts or job.stopped:
        return
    if task.exhausted:
        _fail_job(cluster, job, task, task.final_error or message)
    elif task.kind in (*SLOT_KINDS, "main"):
        cluster.enqueue(job, task, first)


def _fail_job(cluster: ClusterState, job: JobState, task: TaskState, message: str) -> None:
    recent = task.failed_attempts[-HISTORY_LENGTH:]
    history = ", ".join(f"{failed.number} on {failed.worker} ({failed.cause})" for failed in recent)
    which = "Attempts" if recent == task.failed_attempts else "The last attempts"
    attempts = "" if task.kind == "main" and len(recent) == 1 else f"\n{which} of {task}: {history}."
    lifecycle.stop(cluster, job, "failed", message.rstrip() + attempts)


def record_success(cluster: ClusterState, attempt: AttemptState) -> None:
    """Reset this worker's failure streak, and extend those of the workers where the same task failed.

    No streak grows if the job has failed on this worker too, since its code is then the likelier cause.
    """
    attempt.worker.failure_streak = 0
    if not attempt.task.failed_attempts or attempt.worker.name in cluster.job_of(attempt).failed_on:
        return
    for name in dict.fromkeys(
        failure.worker for failure in attempt.task.failed_attempts if failure.charge == "attempt"
    ):
        if worker := cluster.pool.by_name.get(name):
            worker.failure_streak += 1
            if worker.failure_streak >= MAX_WORKER_FAILURES:
                set_aside(
                    cluster, worker, f"{worker.failure_streak} tasks failed there and succeeded elsewhere."
                )


def set_aside(cluster: ClusterState, worker: WorkerState, why: str) -> None:
    if worker.aside_until is None:
        cluster.note(f"Worker {worker.name} is set aside for {SET_ASIDE_SECONDS:g} s: {why}")
    worker.aside_until = cluster.time + SET_ASIDE_SECONDS
    cluster.pool.reindex(worker)
    cluster.offer_all = True


def reinstate(cluster: ClusterState) -> None:
    """Use set-aside workers again when their time is up, or when a job has no other worker."""
    due = [
        worker
        for worker in cluster.pool.by_id.values()
        if worker.aside_until is not None
        and (cluster.time >= worker.aside_until or _is_needed(cluster, worker))
    ]
    for worker in due:
        worker.aside_until, worker.failure_streak = None, 0
        cluster.pool.reindex(worker)
        cluster.note(f"Worker {worker.name} gets another chance.")


def _is_needed(cluster: ClusterState, worker: WorkerState) -> bool:
    usable = cluster.pool.usable
    return cluster.time >= cluster.rejoin_deadline and any(
        not usable or ((task := job.declined_by_all(usable)) and job.declines.allows(worker, task))
        for job in cluster.jobs.values()
        if not job.stopped
    )


def _mark_corrupt(cluster: ClusterState, job: JobState, sources: list[TaskState], message: str) -> None:
    for task in dict.fromkeys(sources):
        assert task.accepted
        cluster.record(job, OutputCorruptEntry(job.attempt_id(task, task.accepted.number), message))
        cluster.lose_output(job, task)
        if task.charged("retry") >= MAX_FREE_RETRIES:
            _fail_job(cluster, job, task, message)
            return


def _record_fetch_failure(
    cluster: ClusterState, job: JobState, fetcher: WorkerState, sources: list[TaskState]
) -> None:
    holders = list(dict.fromkeys(job.outputs.holder[task] for task in sources))
    for holder in holders:
        job.fetch_failures.count(fetcher, holder, cluster.time)
    for holder in holders:
        if job.fetch_failures.at_fault(holder, job.outputs.held) and _is_replaceable(cluster, job, holder):
            _exclude(cluster, job, holder, "several workers cannot reach it")
    resolve_fetch_failures(cluster, job)


def _is_replaceable(cluster: ClusterState, job: JobState, holder: WorkerState) -> bool:
    """Whether the other workers have left undeclined each map whose output this one holds."""
    others = [worker for worker in cluster.pool.usable if worker is not holder]
    return all(any(job.declines.allows(w, task) for w in others) for task in job.outputs.held[holder])


def resolve_fetch_failures(cluster: ClusterState, job: JobState) -> None:
    """Ensure that, despite fetch failures, some worker may still reduce and some worker may still map."""
    fetch_failures, held, usable = job.fetch_failures, job.outputs.held, cluster.pool.usable
    fetch_failures.expire(cluster.time)
    if not (fetch_failures.failures or fetch_failures.excluded) or not job.needs_maps:
        return
    reducers = [worker for worker in usable if job.declines.allows_kind(worker, "reduce")]
    if reducers and not any(job.may_use(worker, "reduce") for worker in reducers):
        best = max(reducers, key=lambda w: (w not in job.declines.by_worker, len(held.get(w, ()))))
        for holder in fetch_failures.unreachable_from(best, held):
            _exclude(cluster, job, holder, f"{best.name} cannot reach it")
            del fetch_failures.failures[best][holder]
        fetch_failures.excluded.pop(best, None)
    for task in job.maps.front():
        able = [worker for worker in usable if job.declines.allows(worker, task)]
        if able and all(worker in fetch_failures.excluded for worker in able):
            del fetch_failures.excluded[able[0]]


def _exclude(cluster: ClusterState, job: JobState, holder: WorkerState, why: str) -> None:
    job.fetch_failures.excluded[holder] = None
    count = cluster.lose_outputs(job, holder)
    cluster.note(f"{plural(count, 'map output')} on {holder.name} will be made again elsewhere: {why}.", job)
