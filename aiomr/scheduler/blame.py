"""Who pays when an attempt comes to nothing: the task, its worker, a map's holder, or nobody."""

from aiomr.scheduler import lifecycle
from aiomr.scheduler.cluster import SLOT_KINDS, Cluster
from aiomr.scheduler.entries import Charge, Ended, Spoilt
from aiomr.scheduler.job import Job
from aiomr.scheduler.limits import MAX_FREE_RETRIES, MAX_STRIKES, SET_ASIDE
from aiomr.scheduler.model import Failure
from aiomr.scheduler.tasks import Attempt, Task
from aiomr.scheduler.workers import Worker
from aiomr.units import plural

HISTORY_LENGTH = 8


def failed(cluster: Cluster, attempt: Attempt, failure: Failure) -> None:
    job, task, worker, cause = attempt.job, attempt.task, attempt.worker, failure.cause
    sources = [t for id in failure.sources if (t := job.accepted_task(id)) and t in job.outputs.holder]
    charge: Charge | None = "attempt" if cause in ("error", "fatal", "crash", "timeout") else "retry"
    if failure.sources and not sources and job.last_loss >= attempt.started:
        charge = None  # the outputs that it missed are already known to be lost
    cluster.end(attempt, Ended(attempt.id, "failed", failure=failure, charge=charge))
    # The user's traceback is kept for the job's error, to be shown once.
    detail = "" if charge == "attempt" or not failure.message else f": {failure.message}"
    cluster.note(f"{attempt.id} failed on {worker.name} ({cause}){detail}", job)
    if cause == "worker":
        set_aside(cluster, worker, failure.message)
    nowhere_left = cause == "worker" and not cluster.pool.usable and cluster.time >= cluster.expecting_until
    if cause == "fatal" or nowhere_left:
        _fail(cluster, job, task, failure.message)
    elif cause == "bad-run":
        _spoil(cluster, job, sources, failure.message)
    elif cause == "unreachable":
        _unreachable(cluster, job, worker, sources)
    _retry(cluster, job, task, failure.message)


def lost(cluster: Cluster, attempt: Attempt, reason: str, charge: Charge | None) -> None:
    cluster.end(attempt, Ended(attempt.id, "lost", charge=charge, reason=reason))
    message = (
        f"{attempt.task} seems to kill the workers that run it.\n"
        "Look in their logs and the system's. It may be using up their memory."
    )
    _retry(cluster, attempt.job, attempt.task, message)


def _retry(cluster: Cluster, job: Job, task: Task, message: str) -> None:
    if task.attempts or job.stopped:
        return
    if task.spent:
        _fail(cluster, job, task, task.last_straw or message)
    elif task.kind in SLOT_KINDS:
        cluster.enqueue(job, task)


def _fail(cluster: Cluster, job: Job, task: Task, message: str) -> None:
    recent = task.setbacks[-HISTORY_LENGTH:]
    history = ", ".join(f"{setback.number} on {setback.worker} ({setback.cause})" for setback in recent)
    which = "Attempts" if recent == task.setbacks else "The last attempts"
    lifecycle.stop(cluster, job, "failed", f"{message.rstrip()}\n{which} of {task}: {history}.")


def vindicate(cluster: Cluster, attempt: Attempt) -> None:
    """A success clears its worker, and speaks against those where the same task failed.

    Unless the job has failed on this worker too: then its code is the likelier cause.
    """
    attempt.worker.strikes = 0
    if not attempt.task.setbacks or attempt.worker.name in attempt.job.failed_on:
        return
    for name in dict.fromkeys(s.worker for s in attempt.task.setbacks if s.charge == "attempt"):
        if worker := cluster.pool.by_name.get(name):
            worker.strikes += 1
            if worker.strikes >= MAX_STRIKES:
                set_aside(cluster, worker, f"{worker.strikes} tasks failed there and succeeded elsewhere.")


def set_aside(cluster: Cluster, worker: Worker, why: str) -> None:
    if worker.aside_until is None:
        cluster.note(f"Worker {worker.name} is set aside for {SET_ASIDE:g} s: {why}")
    worker.aside_until = cluster.time + SET_ASIDE
    cluster.pool.refile(worker)
    cluster.offer_all = True


def reinstate(cluster: Cluster) -> None:
    """Take workers back when their time is up, or when a job has nowhere else to go."""
    needed = (
        not cluster.pool.usable
        and cluster.time >= cluster.expecting_until
        and any(not job.stopped for job in cluster.jobs.values())
    )
    for worker in cluster.pool.by_id.values():
        if worker.aside_until is not None and (needed or cluster.time >= worker.aside_until):
            worker.aside_until, worker.strikes = None, 0
            cluster.pool.refile(worker)
            cluster.note(f"Worker {worker.name} gets another chance.")


def _spoil(cluster: Cluster, job: Job, sources: list[Task], message: str) -> None:
    for task in dict.fromkeys(sources):
        assert task.accepted
        cluster.record(job, Spoilt(job.attempt_id(task, task.accepted.number), message))
        cluster.lose_output(job, task)
        if task.charged("retry") >= MAX_FREE_RETRIES:
            _fail(cluster, job, task, message)
            return


def _unreachable(cluster: Cluster, job: Job, fetcher: Worker, sources: list[Task]) -> None:
    holders = list(dict.fromkeys(job.outputs.holder[task] for task in sources))
    for holder in holders:
        job.links.count(fetcher, holder, cluster.time)
    for holder in holders:
        if job.links.at_fault(holder, job.outputs.held):
            _shun(cluster, job, holder, "several workers cannot reach it")
    mend_links(cluster, job)


def mend_links(cluster: Cluster, job: Job) -> None:
    """See that cut links leave some worker that may reduce, and some worker that may map."""
    links, held, usable = job.links, job.outputs.held, cluster.pool.usable
    links.expire(cluster.time)
    if not usable or not job.needs_maps:
        return
    if not any(job.may_use(worker, "reduce") for worker in usable):
        best = max(usable, key=lambda worker: len(held.get(worker, ())))
        for holder in links.cut_from(best, held):
            _shun(cluster, job, holder, f"{best.name} cannot reach it")
            del links.failures[best][holder]
        links.shunned.pop(best, None)
    if not any(job.may_use(worker, "map") for worker in usable):
        del links.shunned[next(iter(usable))]


def _shun(cluster: Cluster, job: Job, holder: Worker, why: str) -> None:
    job.links.shunned[holder] = None
    count = cluster.lose_outputs(job, holder)
    cluster.note(f"{plural(count, 'map output')} on {holder.name} will be made again elsewhere: {why}.", job)
