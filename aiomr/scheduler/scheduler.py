"""The scheduler's interface: events in, commands out, and status queries."""

from collections.abc import Iterable

from msgspec.structs import replace

from aiomr.protocol.journal_entries import JournalEntry, SubmittedEntry, job_of
from aiomr.protocol.model import Failure, JobPlan, JobStatus, Progress, Report, WorkerStatus
from aiomr.scheduler import (
    events,
    failures,
    lifecycle,
    live_status,
    membership,
    placement,
    speculation,
    task_results,
    unschedulable,
)
from aiomr.scheduler.cluster_state import ClusterState
from aiomr.scheduler.commands import Command, LeaseEnded
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.leases import Leases
from aiomr.scheduler.limits import MAX_STEP, REJOIN_WAIT
from aiomr.scheduler.task_state import WorkerState


class Scheduler:
    """`now` is in seconds on any monotonic clock."""

    def __init__(self, worker_timeout: float = 10.0) -> None:
        self._cluster = ClusterState(worker_timeout)
        self._leases = Leases()
        self._clock_set = False

    def restore(self, entries: Iterable[JournalEntry], now: float) -> list[Command]:
        """Resume unfinished jobs from their journal entries. Call it before any event."""
        cluster = self._cluster
        self._set_clock(now)
        jobs: dict[str, JobState] = {}
        for entry in entries:
            if isinstance(entry, SubmittedEntry):
                jobs[entry.plan.id] = JobState(entry.plan)
            else:
                jobs[job_of(entry)].apply(entry)
        for job in jobs.values():
            cluster.rejoin_deadline = cluster.time + max(cluster.worker_timeout, REJOIN_WAIT)
            cluster.note(f"The coordinator restarted, and resumes the {job.noun}.", job)
            self._begin(job)
        self._advance_all()
        return self._take_commands()

    def handle(self, event: events.Event, now: float) -> list[Command]:
        self._set_clock(now)
        match event:
            case (
                events.AttemptEnded()
                | events.WorkerHeartbeat()
                | events.WorkerDraining()
                | events.WorkerLost()
            ):
                if worker := self._cluster.pool.by_id.get(event.worker):
                    self._on_worker_event(worker, event)
            case events.Tick():
                self._tick()
            case _:
                self._on_cluster_event(event)
                self._advance_all()
        return self._take_commands()

    def refusal(self, plan: JobPlan) -> str | None:
        """Why this job may not be submitted, if there is a reason."""
        return lifecycle.refusal(self._cluster, plan)

    def status(self, job: str) -> JobStatus | None:
        """A job counts as running until its JobEnded."""
        found = self._cluster.jobs.get(job)
        return self._status(found) if found else None

    def jobs(self) -> list[JobStatus]:
        return list(map(self._status, self._cluster.jobs.values()))

    def workers(self) -> list[WorkerStatus]:
        return [worker.status() for worker in self._cluster.pool.by_id.values()]

    def running(self, job: str) -> list[Progress]:
        found = self._cluster.jobs.get(job)
        phases = found.phases.values() if found else ()
        return [Progress(a.id, a.done, a.total) for phase in phases for a in phase.running.values()]

    def _status(self, job: JobState) -> JobStatus:
        status = job.status(waiting_for=self._waiting_for(job))
        if not job.steps:
            return live_status.with_progress(job, status, self._cluster.time)
        step = self._status(next(reversed(job.steps.values())))
        shown = {name: getattr(step, name) for name in ("maps", "reduces", "waiting_for", "held_up_by")}
        return replace(status, step=step.name, **shown)

    def _waiting_for(self, job: JobState) -> str:
        if any(phase.running for phase in job.phases.values()) or (
            job.plan.is_workflow and not job.wants_slot
        ):
            return ""
        if not self._cluster.pool.usable:
            return "a worker"
        if able_worker := unschedulable.waiting_for(self._cluster, job):
            return able_worker
        if job.awaited and job.needs_maps and not job.maps.complete:
            return "workers to report their map outputs"
        return "a free slot" if job.wants_slot else ""

    def _set_clock(self, now: float) -> None:
        cluster = self._cluster
        if self._clock_set and now > cluster.now:
            cluster.time += min(now - cluster.now, MAX_STEP)
            if now - cluster.now > cluster.worker_timeout / 2:
                cluster.excused_until = cluster.time + cluster.worker_timeout
        cluster.now, self._clock_set = now, True

    def _take_commands(self) -> list[Command]:
        commands, self._cluster.commands = self._cluster.commands, []
        return commands

    def _on_worker_event(self, worker: WorkerState, event: events.Event) -> None:
        cluster = self._cluster
        worker.last_heard = cluster.time
        match event:
            case events.AttemptEnded():
                self._attempt_ended(worker, event)
            case events.WorkerHeartbeat():
                for progress in event.progress:
                    if (attempt := worker.attempts.get(progress.attempt)) and attempt.live:
                        attempt.observe(progress, cluster.time)
                        job = cluster.job_of(attempt)
                        job.phases[attempt.task.kind].update_progress(attempt.task)
                        if attempt.task.kind == "reduce":
                            job.update_awaiting_input(attempt.task)
            case events.WorkerDraining():
                membership.drain(cluster, worker)
                membership.review(cluster, worker)
                self._advance_all()
            case events.WorkerLost():
                membership.remove(cluster, worker, "its connection closed")
                self._advance_all()

    def _attempt_ended(self, worker: WorkerState, event: events.AttemptEnded) -> None:
        cluster = self._cluster
        if not (attempt := worker.attempts.get(event.attempt)):
            return
        cluster.release_slot(attempt)
        if attempt.live and isinstance(event.outcome, Report):
            task_results.succeeded(cluster, attempt, event.outcome)
        elif attempt.live and isinstance(event.outcome, Failure):
            handle = unschedulable.declined if event.outcome.cause == "declined" else failures.failed
            handle(cluster, attempt, event.outcome)
        if job := cluster.jobs.get(attempt.id.job):
            lifecycle.advance(cluster, job)
        membership.review(cluster, worker)
        placement.fill(cluster, worker)

    def _on_cluster_event(self, event: events.Event) -> None:
        cluster = self._cluster
        match event:
            case events.WorkerJoined():
                membership.join(cluster, event)
            case events.JobSubmitted(plan) if plan.id not in cluster.jobs:
                job = JobState(plan)
                cluster.record(job, SubmittedEntry(plan))
                self._begin(job)
                failures.reinstate(cluster)
            case events.JobCancelled(id) if id in cluster.jobs:
                lifecycle.cancel(cluster, cluster.jobs[id], f"The {cluster.jobs[id].noun} was cancelled.")
            case events.WorkflowEnded(id, outcome, error) if (
                id in cluster.jobs and cluster.jobs[id].plan.is_workflow
            ):
                lifecycle.stop(cluster, cluster.jobs[id], outcome, error)
            case events.ClientJoined(client):
                self._leases.joined(client)
            case events.ClientExpected(client):
                self._leases.expect(client, cluster.time)
            case events.ClientLost(client, goodbye):
                self._leases.lost(client, cluster.time, goodbye)
                self._end_leases()

    def _begin(self, job: JobState) -> None:
        lifecycle.begin(self._cluster, job)
        if job.plan.client is not None:
            self._leases.expect(job.plan.client, self._cluster.time)

    def _end_leases(self) -> None:
        cluster = self._cluster
        for client in self._leases.pop_ended(cluster.time):
            for job in cluster.jobs.values():
                if job.plan.client == client:
                    lifecycle.cancel(
                        cluster, job, f"The {job.noun} was cancelled, because its client has gone."
                    )
            cluster.commands.append(LeaseEnded(client))

    def _tick(self) -> None:
        cluster = self._cluster
        for worker in list(cluster.pool.by_id.values()):
            membership.review(cluster, worker)
        failures.reinstate(cluster)
        self._end_leases()
        for job in cluster.jobs.values():
            if cluster.time >= REJOIN_WAIT:  # outputs are awaited only after a restore, which is at time 0
                for name in list(job.awaited):
                    lifecycle.stop_awaiting(cluster, job, name)
            failures.resolve_fetch_failures(cluster, job)
            unschedulable.review(cluster, job)
        cluster.offer_all = True
        self._advance_all()
        for job in cluster.jobs.values():
            speculation.start_backups(cluster, job)
            placement.prefetch(cluster, job)
            live_status.sample_rate(job, cluster.time)

    def _advance_all(self) -> None:
        for job in list(self._cluster.jobs.values()):
            lifecycle.advance(self._cluster, job)
        placement.fill(self._cluster, None)
