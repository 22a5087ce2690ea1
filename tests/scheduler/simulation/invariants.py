"""What must hold of the scheduler's own state between events."""


def check_state(scheduler):
    cluster = scheduler._cluster
    pool = cluster.pool
    slots = {}
    for worker in pool.by_id.values():
        busy = [attempt for attempt in worker.attempts.values() if attempt.id.kind in ("map", "reduce")]
        assert 0 <= worker.free == worker.info.slots - len(busy), "a slot is miscounted"
        usable = worker.drain_deadline is None and worker.aside_until is None
        assert (worker in pool.usable) == usable and (worker in pool.idle) == (usable and worker.free > 0)
        for attempt in busy:
            slots[attempt.id.job] = slots.get(attempt.id.job, 0) + 1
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
        if job.closing_since is None:
            _check_tasks(job)


def _check_tasks(job):
    awaited = {task for tasks in job.awaited.values() for task in tasks}
    for phase in (job.maps, job.reduces):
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
