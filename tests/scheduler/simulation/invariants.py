"""What must hold of the scheduler's own state between events."""

import gc
from collections import OrderedDict, deque
from functools import cache

from aiomr.scheduler.cluster_state import SLOT_KINDS
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.task_state import AttemptState, TaskState, WorkerState

COLLECTIONS = (dict, list, set, deque, OrderedDict)


def check_state(scheduler):
    cluster = scheduler._cluster
    pool = cluster.pool
    slots = {}
    for worker in pool.by_id.values():
        busy = [attempt for attempt in worker.attempts.values() if attempt.id.kind in SLOT_KINDS]
        assert 0 <= worker.free == worker.info.slots - sum(a.holds.slots for a in busy), (
            "a slot is miscounted"
        )
        assert 0 <= worker.free_gpus == worker.info.gpus - sum(a.holds.gpus for a in busy), (
            "a GPU is miscounted"
        )
        usable = worker.drain_deadline is None and worker.aside_until is None
        assert (worker in pool.usable) == usable and (worker in pool.idle) == (usable and worker.free > 0)
        for attempt in busy:
            slots[attempt.id.job] = slots.get(attempt.id.job, 0) + attempt.holds.slots
    for job in cluster.jobs.values():
        assert job.slots == slots.get(job.id, 0), "a job's share is miscounted"
        running = [attempt for phase in job.phases.values() for attempt in phase.running.values()]
        assert len(running) == len(job.open), "the journal and the running attempts differ"
        for attempt in running:
            assert attempt.live and attempt in attempt.task.attempts
            assert pool.by_id[attempt.worker.info.id].attempts[attempt.id] is attempt
        for phase in job.phases.values():
            furthest = {a.task: max(b.fraction for b in a.task.attempts) for a in phase.running.values()}
            assert phase._furthest == furthest, "progress is miscounted"
        for worker in (*job.outputs.held, *job.prefetches.owned, *job.workers):
            assert worker.info.id in pool.by_id, "a job still counts on a worker that has gone"
        _check_bounds(job)
        if job.closing_since is None:
            _check_tasks(job)


def check_nothing_stale(scheduler):
    """No path from the scheduler, through any field, may lead to a departed worker or an ended job."""
    cluster = scheduler._cluster
    for found in _reachable(scheduler):
        if type(found) is WorkerState:
            assert cluster.pool.by_id.get(found.info.id) is found, f"{found.info.id} has gone, but is kept"
        elif type(found) is JobState:
            assert cluster.jobs.get(found.id) is found, f"{found.id} has ended, but is kept"
        elif type(found) is AttemptState:
            assert found.id in found.worker.attempts, f"{found.id} has been answered, but is kept"


def kept(scheduler):
    """The collections that are not empty. With no worker, client or job, there must be none."""
    return [found for found in _reachable(scheduler) if isinstance(found, COLLECTIONS) and found]


def _reachable(scheduler):
    """Its objects and collections. The values of `protocol` are skipped, since they refer to nothing."""
    pending, seen = [scheduler], set()
    while pending:
        yield (found := pending.pop())
        if type(found) is TaskState:
            parts = found.attempts
        elif hasattr(found, "__dict__") and not isinstance(found, COLLECTIONS):
            parts = vars(found).values()
        else:
            parts = [*found, *found.values()] if isinstance(found, dict) else gc.get_referents(found)
        for part in parts:
            if _is_followed(type(part)) and id(part) not in seen:
                seen.add(id(part))
                pending.append(part)


@cache
def _is_followed(kind):
    return issubclass(kind, (*COLLECTIONS, tuple)) or kind.__module__.startswith("aiomr.scheduler")


def _check_bounds(job):
    """However often a job's maps run again, what is kept of them stays in proportion to their number."""
    maps = len(job.maps.tasks)
    assert len(job.outputs._log or ()) <= 2 * maps, "the log of map outputs grows without bound"
    listed = sum(map(len, job.maps._by_place.values()))
    assert listed <= 2 * sum(map(len, job.plan.split_places)), "the queues by place grow without bound"


def _check_tasks(job):
    awaited = {task for tasks in job.awaited.values() for task in tasks}
    for phase in [job.phases["rewrite"]] if job.rewrite_work else [job.maps, job.reduces]:
        shuffled, finished = phase is job.maps and job.plan.reducers, 0
        for task in phase.tasks:
            done = task in job.outputs.holder if shuffled else task.accepted is not None
            states = done + bool(task.attempts) + (task in phase.fresh) + (task in phase.retries)
            assert states == 1 or (states == 0 and task in awaited), f"{task} is in {states} states"
            assert len(task.attempts) <= 2
            finished += done
        assert phase.done == finished, "finished tasks are miscounted"
    awaiting_input = {t for t in job.reduces.tasks if not t.accepted and not any(a.total for a in t.attempts)}
    assert job.awaiting_input == awaiting_input, "the reducers that need input are miscounted"
    assert all(task in job.reduces.fresh for task in job.prefetches.owner)
