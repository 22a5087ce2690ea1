"""Handles declined attempts, and fails a job that has a task which no worker can run."""

from aiomr.protocol.journal_entries import EndedEntry
from aiomr.protocol.model import Declined, Failure
from aiomr.scheduler import failures, lifecycle
from aiomr.scheduler.cluster_state import ClusterState
from aiomr.scheduler.declines import Decline
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.limits import UNSCHEDULABLE_WAIT
from aiomr.scheduler.task_state import AttemptState, TaskState, WorkerState
from aiomr.units import plural

MAX_NAMED_WORKERS = 3


def declined(cluster: ClusterState, attempt: AttemptState, failure: Failure) -> None:
    """The attempt counts against neither its task nor its worker, and the task is the next to be offered."""
    job, task, worker = cluster.job_of(attempt), attempt.task, attempt.worker
    scope = failure.declined or Declined(failure.message)
    cluster.end(attempt, EndedEntry(attempt.id, "declined", reason=f"{worker.name} {scope.reason}"))
    job.declines.add(worker, Decline(task, scope, failure.message, cluster.time))
    cluster.note(f"{worker.name} declines {_describe_scope(task, scope)}: it {scope.reason}.", job)
    failures.retry(cluster, job, task, failure.message, first=True)
    review(cluster, job)


def review(cluster: ClusterState, job: JobState) -> None:
    """Fail the job if a task that it needs has no worker, and none is likely to come.

    If every worker that passed the client's checks now declines, the job's files are at fault, not they.
    """
    if job.stopped or not (found := _find(cluster, job)):
        return
    task, declines = found
    if job.unschedulable_since is None:
        job.unschedulable_since = cluster.time
    checked = set(cluster.pool.by_name if job.plan.checked_workers is None else job.plan.checked_workers)
    errors = [decline.error for worker, decline in declines.items() if worker.name in checked]
    all_checked_decline = 0 < len(errors) == len(checked) and cluster.time >= cluster.rejoin_deadline
    if not all_checked_decline and cluster.time - job.unschedulable_since < UNSCHEDULABLE_WAIT:
        return
    summary = f"No worker can run {task}: {_describe_workers(declines)}."
    if errors:
        error = f"{errors[0].rstrip()}\n{summary}"
    else:
        worker, decline = next(iter(declines.items()))
        error = (
            f"{summary}\nThe job waited {UNSCHEDULABLE_WAIT:g} s for one that can. "
            f"Submit it again, so that it is planned for the present workers. {worker.name} reported:\n"
            f"{decline.error.rstrip()}"
        )
    lifecycle.stop(cluster, job, "failed", error)


def waiting_for(cluster: ClusterState, job: JobState) -> str:
    kind = job.current.kind
    if job.wants_slot and not any(job.fits(worker, kind) for worker in cluster.pool.usable):
        slots, gpus = job.needs(kind)
        return f"a worker with {plural(slots, 'slot')}" + (f" and {plural(gpus, 'GPU')}" if gpus else "")
    if not (found := _find(cluster, job)):
        return ""
    task, declines = found
    return f"a worker that can run {task} ({_describe_workers(declines)})"


def _find(cluster: ClusterState, job: JobState) -> tuple[TaskState, dict[WorkerState, Decline]] | None:
    """A task that all workers have declined, with their reasons."""
    if not job.declines.by_worker:  # as on nearly every tick
        return None
    workers = [worker for worker in cluster.pool.by_id.values() if job.fits(worker, job.current.kind)]
    if not (task := job.declined_by_all(workers)):
        return None
    return task, {worker: next(job.declines.covering(worker, task)) for worker in workers}


def _describe_scope(task: TaskState, scope: Declined) -> str:
    maps = sum(stop - start for start, stop in scope.maps)
    kinds = [f"every {kind} task" for kind in scope.kinds if kind in ("map", "reduce")]
    return " and ".join(kinds + [plural(maps, "map task")] * (maps > 1)) or str(task)


def _describe_workers(declines: dict[WorkerState, Decline]) -> str:
    named = [f"{worker.name} {decline.scope.reason}" for worker, decline in declines.items()]
    if (others := len(named) - MAX_NAMED_WORKERS) > 0:
        named[MAX_NAMED_WORKERS:] = [f"and so on for {plural(others, 'more worker')}"]
    return "; ".join(named)
