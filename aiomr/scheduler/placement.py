"""Assigns tasks to free slots, with fair sharing between jobs, data locality and retries on other workers."""

from itertools import islice

from aiomr.scheduler.cluster_state import ClusterState
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.limits import ANNOUNCE_RATE, LOCALITY_WAIT, LOOKAHEAD, MAX_ATTEMPTS, RETRY_WAIT
from aiomr.scheduler.task_state import Resources, TaskState, WorkerState


def fill(cluster: ClusterState, freed: WorkerState | None) -> None:
    """Offer the slots of one worker or, if there is new work, of all that are idle."""
    idle, offer_all = cluster.pool.idle, cluster.offer_all
    cluster.offer_all = False
    if not (idle if offer_all else freed in idle):
        return
    jobs = [job for job in cluster.jobs.values() if job.wants_slot]
    if not jobs:
        return
    workers = sorted(idle, key=lambda worker: -worker.free) if offer_all or not freed else [freed]
    not_slow = [worker for worker in workers if worker.slow_until <= cluster.time]
    _assign_round_robin(cluster, jobs, not_slow)
    if len(not_slow) < len(workers):
        _assign_round_robin(cluster, jobs, workers)


def _assign_round_robin(cluster: ClusterState, jobs: list[JobState], workers: list[WorkerState]) -> None:
    """Fill one slot of each worker per round, so that a few tasks spread out."""
    assigned = True
    while assigned:
        assigned = False
        for worker in workers:
            if not jobs:
                return
            if worker.free > 0 and _offer(cluster, jobs, worker):
                assigned = True


def _offer(cluster: ClusterState, jobs: list[JobState], worker: WorkerState) -> bool:
    """The job with the fewest slots chooses first; of equals, the one that has waited longest.

    If its task does not fit yet, what the task lacks is reserved for it.
    """
    jobs.sort(key=lambda job: (job.slots, job.served))
    gpus_reserved = False
    for job in jobs:
        needs = job.needs(job.current.kind)
        if (needs.gpus and gpus_reserved) or not (task := _choose(cluster, job, worker)):
            continue
        if worker.has_room(needs):
            cluster.start(job, task, worker)
            if not job.wants_slot:
                jobs.remove(job)
            return True
        if _waits_for_others(job, worker, needs):
            cluster.offer_all = True  # the reservation ends if the task starts elsewhere
            if needs.gpus <= worker.free_gpus:
                return False
            gpus_reserved = True
    return False


def _waits_for_others(job: JobState, worker: WorkerState, needs: Resources) -> bool:
    """Whether the task would fit once other jobs' tasks end. If these were replaced, it would starve."""
    own = [attempt.holds for attempt in worker.attempts.values() if attempt.id.job == job.id]
    slots, gpus = (sum(amounts) for amounts in zip(needs, *own, strict=True))
    return slots <= worker.info.slots and gpus <= worker.info.gpus


def _choose(cluster: ClusterState, job: JobState, worker: WorkerState) -> TaskState | None:
    phase = job.current
    job.declines.expire(worker, cluster.time)
    if not job.may_use(worker, phase.kind):
        return None
    for task, since in islice(phase.retries.items(), LOOKAHEAD):
        if job.declines.allows(worker, task) and _may_retry(cluster, job, task, worker, cluster.time - since):
            return task
    # A worker that fails every task must not use up an attempt of each task in the queue.
    if not phase.fresh or len(phase.retries) >= LOOKAHEAD:
        return None
    if phase is job.reduces:
        return _choose_reducer(cluster, job, worker)
    if phase is not job.maps:
        return next(
            (task for task in islice(phase.fresh, LOOKAHEAD) if job.declines.allows(worker, task)), None
        )
    chosen = _choose_map(cluster, job, worker)
    if chosen and not job.declines.allows(worker, chosen):
        return job.declines.next_map(worker, phase)
    return chosen


def _may_retry(
    cluster: ClusterState, job: JobState, task: TaskState, worker: WorkerState, waited: float
) -> bool:
    if task.suspect and any(attempt.task.suspect for attempt in worker.attempts.values()):
        return False
    failures = task.failures_on(worker.name)
    if not failures or waited >= job.plan.task_timeout:
        return True
    fewest = min(task.failures_on(w.name) for w in cluster.pool.usable if job.may_run(w, task))
    if task.charged("attempt") == MAX_ATTEMPTS - 1:
        # The last attempt is kept for a worker that has not tried, even one that has just gone.
        alone = failures >= MAX_ATTEMPTS - 1 and cluster.time < cluster.rejoin_deadline
        if alone or not fewest:
            return False
    return failures == fewest or waited >= RETRY_WAIT


def _choose_map(cluster: ClusterState, job: JobState, worker: WorkerState) -> TaskState | None:
    maps = job.maps
    if task := maps.next_at(worker.name) or maps.next_at(worker.info.host):
        return task
    for task in islice(maps.fresh, LOOKAHEAD):
        if not any(place in cluster.pool.places for place in maps.places(task)):
            return task
    if cluster.time - job.locality_wait_since.setdefault(worker, cluster.time) >= LOCALITY_WAIT:
        return next(reversed(maps.fresh))  # the task that the split's own workers would reach last
    last = islice(reversed(maps.fresh), LOOKAHEAD)
    return next((task for task in last if _misses_first_wave(cluster, job, task)), None)


def _misses_first_wave(cluster: ClusterState, job: JobState, task: TaskState) -> bool:
    """Whether the split's workers are all busy, and no split of about its size is done yet.

    Waiting for a local slot could then double the time of a short job.
    """
    pool, size = cluster.pool, job.plan.split_sizes[task.index]
    holders = (pool.by_name.get(place) for place in job.maps.places(task) if place in pool.places)
    full = all(holder and holder not in pool.idle for holder in holders)
    return full and all(2 * done < size for _, done in job.maps.pace)


def _choose_reducer(cluster: ClusterState, job: JobState, worker: WorkerState) -> TaskState | None:
    if owned := job.prefetches.owned.get(worker):
        return owned[0]
    for task in job.reduces.fresh:
        owner = job.prefetches.owner.get(task) or _sole_holder(job)
        if (
            owner is None
            or owner is worker
            or not owner.has_room(job.needs("reduce"))
            or not _may_prefetch(cluster, job, owner)
        ):
            return task
    return None


def _sole_holder(job: JobState) -> WorkerState | None:
    """In a job of one map and one reducer, the worker that has the job loaded and nothing to fetch."""
    is_tiny = len(job.plan.split_sizes) == job.plan.reducers == 1
    return next(iter(job.outputs.held), None) if is_tiny else None


def _may_prefetch(cluster: ClusterState, job: JobState, worker: WorkerState) -> bool:
    return (
        worker in cluster.pool.usable and worker.slow_until <= cluster.time and job.may_use(worker, "reduce")
    )


def prefetch(cluster: ClusterState, job: JobState) -> None:
    """Keep workers fetching for the reducers that they are likely to run next."""
    if not job.needs_maps or not job.outputs.held or cluster.time < job.next_announce:
        return
    prefetches = job.prefetches
    job.next_announce = cluster.time + len(cluster.pool.usable) / ANNOUNCE_RATE
    for worker in [worker for worker in prefetches.owned if not _may_prefetch(cluster, job, worker)]:
        prefetches.release_all(worker)
    if len(prefetches.owner) < len(job.reduces.fresh):
        prefetches.assign(job.reduces, [w for w in cluster.pool.usable if _may_prefetch(cluster, job, w)])
    job.workers.update(dict.fromkeys(prefetches.owned))
    cluster.commands.extend(job.outputs.announce(list(prefetches.owned)))
    cluster.commands.extend(prefetches.changes())
