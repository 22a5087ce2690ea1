"""Cluster membership: workers joining, draining, timing out and leaving."""

from aiomr.protocol.model import AttemptId
from aiomr.protocol.orders import Dismiss, Forget, Kill
from aiomr.scheduler import failures, lifecycle
from aiomr.scheduler.cluster_state import ClusterState
from aiomr.scheduler.events import WorkerJoined
from aiomr.scheduler.limits import DRAIN_ATTEMPTS_WAIT, DRAIN_OUTPUTS_WAIT
from aiomr.scheduler.task_state import WorkerState
from aiomr.units import plural


def join(cluster: ClusterState, event: WorkerJoined) -> None:
    info = event.info
    if info.id in cluster.pool.by_id:
        return
    if earlier := cluster.pool.by_name.get(info.name):
        dismiss(cluster, earlier, "it has connected again")
    worker = WorkerState(info, cluster.time, info.slots, info.gpus)
    cluster.pool.add(worker)
    cluster.offer_all = True
    adopted = sum(_adopt_output(cluster, worker, attempt) for attempt in event.holds)
    for attempt in event.mains:
        job = cluster.jobs.get(attempt.job)
        if job and attempt in job.open and not job.task(attempt).attempts and not job.stopped:
            job.awaited.clear()
            cluster.occupy(job, attempt, worker)
        else:
            cluster.commands.append(Kill(info.id, attempt))
    for id in dict.fromkeys([*event.jobs, *(attempt.job for attempt in event.holds)]):
        if id in cluster.jobs:
            cluster.jobs[id].workers[worker] = None
        else:
            cluster.commands.append(Forget(info.id, id))
    kept = f", and still holds {plural(adopted, 'map output')}" if adopted else ""
    cluster.note(f"Worker {info.name} joined from {info.host} with {plural(info.slots, 'slot')}{kept}.")
    for job in cluster.jobs.values():
        lifecycle.stop_awaiting(cluster, job, info.name)


def _adopt_output(cluster: ClusterState, worker: WorkerState, attempt: AttemptId) -> bool:
    job = cluster.jobs.get(attempt.job)
    if not job or not job.plan.reducers:
        return False
    task = job.accepted_task(attempt)
    if not task or task in job.outputs.holder:
        return False
    for rerun in task.attempts:
        cluster.kill(rerun, f"{worker.name} came back with the output")
    cluster.finish(job, task, worker)
    return True


def dismiss(cluster: ClusterState, worker: WorkerState, reason: str, drained: bool = False) -> None:
    # Map outputs that are still needed stay on its disk, in case it is only restarting.
    unneeded = [j.id for j in cluster.jobs.values() if not (j.needs_maps and worker in j.outputs.held)]
    cluster.commands.append(Dismiss(worker.info.id, reason, drained, unneeded if drained else []))
    remove(cluster, worker, reason)


def remove(cluster: ClusterState, worker: WorkerState, reason: str) -> None:
    cluster.pool.remove(worker)
    cluster.offer_all = True
    expected = worker.drain_deadline is not None
    if not expected:
        cluster.rejoin_deadline = cluster.time + cluster.worker_timeout
    cluster.note(f"Worker {worker.name} is gone: {reason}.")
    attempts = list(worker.attempts.values())
    for attempt in attempts:
        cluster.release_slot(attempt)
    for job in cluster.jobs.values():
        running = sum(attempt.live and attempt.id.job == job.id for attempt in attempts)
        outputs = cluster.lose_outputs(job, worker)
        if running and job.plan.is_workflow:
            cluster.note(f"Lost main with {worker.name}. It starts again from the top.", job)
        elif running or (outputs and job.needs_maps):
            lost = f"{plural(running, 'attempt')} and {plural(outputs, 'map output')}"
            owner = f" of {job.plan.name}" if job.plan.workflow else ""
            cluster.note(f"Lost {lost}{owner} with {worker.name}.", job)
        job.forget(worker)
    excused = expected or cluster.time < cluster.excused_until
    for attempt in attempts:
        if attempt.live:
            failures.lost(cluster, attempt, reason, None if excused else "death")


def drain(cluster: ClusterState, worker: WorkerState) -> None:
    if worker.drain_deadline is None:
        worker.drain_deadline = cluster.time + DRAIN_ATTEMPTS_WAIT
        cluster.pool.reindex(worker)
        cluster.offer_all = True
        cluster.note(f"Worker {worker.name} is draining.")


def review(cluster: ClusterState, worker: WorkerState) -> None:
    """Dismiss the worker if it has fallen silent, or has drained."""
    if cluster.time - worker.last_heard > cluster.worker_timeout:
        dismiss(cluster, worker, f"it was silent for {cluster.worker_timeout:g} s")
    elif worker.drain_deadline is not None:
        if not worker.attempts:
            worker.drain_deadline = min(worker.drain_deadline, cluster.time + DRAIN_OUTPUTS_WAIT)
        if not worker.attempts and not _outputs_wanted(cluster, worker):
            dismiss(cluster, worker, "it has drained", drained=True)
        elif cluster.time >= worker.drain_deadline:
            dismiss(cluster, worker, "its time to drain is up", drained=True)


def _outputs_wanted(cluster: ClusterState, worker: WorkerState) -> bool:
    return any(
        job.needs_maps and worker in job.outputs.held and (cluster.pool.usable or job.reduces.running)
        for job in cluster.jobs.values()
    )
