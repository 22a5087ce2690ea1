"""A live job's state. What must outlast a restart changes only in `apply`, one journal entry at a time."""

from collections import Counter
from collections.abc import Collection

from aiomr.protocol.journal_entries import (
    EndedEntry,
    EpochEntry,
    JournalEntry,
    OutputCorruptEntry,
    StartedEntry,
    StepEndedEntry,
    StoppedEntry,
)
from aiomr.protocol.model import (
    AttemptId,
    Counters,
    JobPlan,
    JobStateName,
    JobStatus,
    Stats,
    TaskKind,
    Totals,
    combined_digest,
)
from aiomr.scheduler.counters import JobCounters
from aiomr.scheduler.declines import Declines
from aiomr.scheduler.fetch_failures import FetchFailures
from aiomr.scheduler.map_output_tracker import MapOutputTracker, PrefetchAssignments
from aiomr.scheduler.phase import Phase
from aiomr.scheduler.recent_rate import RecentRate
from aiomr.scheduler.task_state import AcceptedAttempt, FailedAttempt, Resources, TaskState, WorkerState

ATTEMPT_STATS = ("failed_attempts", "lost_attempts", "backup_attempts", "rerun_maps")


class JobState:
    def __init__(self, plan: JobPlan) -> None:
        self.plan = plan
        self.id = plan.id
        self.noun = "workflow" if plan.is_workflow else "job"
        self.input_size = sum(plan.split_sizes)
        self.maps = Phase("map", len(plan.split_sizes), plan.split_places)
        self.reduces = Phase("reduce", plan.reducers)
        self.phases: dict[TaskKind, Phase] = {
            phase.kind: phase
            for phase in (
                self.maps,
                self.reduces,
                Phase("rewrite", 0),
                Phase("publish", 1),
                Phase("discard", 1),
                Phase("main", int(plan.is_workflow and plan.client is None)),
            )
        }
        self.steps: dict[str, JobState] = {}  # of a workflow: those that are live
        self.step_stats: Counter[str] = Counter()  # of those that have ended
        self.rate = RecentRate()
        self.rewrite_work: list[bytes] = []  # for each rewrite task, once the publish task has asked for them
        self._publishes_before_rewrite = 0
        self.late_cancel = ""  # why it was cancelled while it seemed to be publishing
        self.outputs = MapOutputTracker(plan.id, len(plan.split_sizes))
        self._map_digest = ""
        self.prefetches = PrefetchAssignments(plan.id)
        self.fetch_failures = FetchFailures()
        self.declines = Declines()
        self.counters = JobCounters()
        self._attempt_stats: Counter[str] = Counter()
        self.open: dict[AttemptId, StartedEntry] = {}
        self.stopped: StoppedEntry | None = None
        self.failed_on: set[str] = set()  # the names of workers where its code has failed

        # Unfinished reducers with no attempt that has fetched all its input.
        self.awaiting_input: set[TaskState] = set()
        self.awaited: dict[str, list[TaskState]] = {}  # after a restart, unconfirmed outputs by worker name
        self.workers: dict[WorkerState, None] = {}  # those that may have its files
        self.locality_wait_since: dict[WorkerState, float] = {}  # since when each has had no local split
        self.slots = 0  # held by its attempts, live or not
        self.served = 0  # `ClusterState.turn` when it last got a slot
        self.next_announce = 0.0
        self.last_output_loss = -1.0  # when a map output was last lost
        self.closing_since: float | None = None  # since when only publish or discard has been left
        self.unschedulable_since: float | None = None  # since when it has been stuck on a declined task

    def task(self, attempt: AttemptId) -> TaskState:
        return self.phases[attempt.kind].tasks[attempt.index]

    def attempt_id(self, task: TaskState, number: int) -> AttemptId:
        return AttemptId(self.id, task.kind, task.index, number)

    def accepted_task(self, attempt: AttemptId) -> TaskState | None:
        """The map task whose accepted, uncorrupted output this is, if any. Workers may name any attempt."""
        if attempt.job != self.id or attempt.kind != "map" or not 0 <= attempt.index < len(self.maps.tasks):
            return None
        task = self.maps.tasks[attempt.index]
        accepted = task.accepted
        return (
            task if accepted and accepted.number == attempt.number and not accepted.output_corrupt else None
        )

    @property
    def needs_maps(self) -> bool:
        is_open = self.closing_since is None and not self.rewrite_work
        return is_open and (not self.plan.reducers or bool(self.awaiting_input))

    @property
    def needs_slots(self) -> bool:
        return self.needs_maps or (self.closing_since is None and bool(self.rewrite_work))

    @property
    def last_writers(self) -> Phase:
        """The phase after which the output can be published."""
        if self.plan.is_workflow:
            return self.phases["main"]
        if self.rewrite_work:
            return self.phases["rewrite"]
        return self.reduces if self.plan.reducers else self.maps

    @property
    def publishing(self) -> bool:
        return self.phases["publish"].tasks[0].started > self._publishes_before_rewrite

    @property
    def current(self) -> Phase:
        """The phase whose tasks may start."""
        if self.plan.is_workflow:
            return self.phases["main"]
        if self.closing_since is not None:
            return self.phases["discard" if self.stopped else "publish"]
        if self.rewrite_work:
            return self.phases["rewrite"]
        return self.reduces if self.maps.complete else self.maps

    @property
    def wants_slot(self) -> bool:
        """A workflow's `main` starts again only when the steps of its last attempt have ended."""
        return self.needs_slots and self.current.waiting > 0 and not self.steps

    def needs(self, kind: TaskKind) -> Resources:
        """What one task takes. The last task of a job takes nothing, and nor does a `main`."""
        slots = self.plan.task_cpus if kind in ("map", "reduce") else int(kind == "rewrite")
        return Resources(slots, self.plan.task_gpus if kind == "map" else 0)

    def fits(self, worker: WorkerState, kind: TaskKind) -> bool:
        """Whether the worker could run a task of this kind if it were idle."""
        slots, gpus = self.needs(kind)
        return slots <= worker.info.slots and gpus <= worker.info.gpus

    def may_use(self, worker: WorkerState, kind: TaskKind) -> bool:
        """Whether the worker may run any task of this kind."""
        if not (self.fits(worker, kind) and self.declines.allows_kind(worker, kind)):
            return False
        if kind == "map":
            return worker not in self.fetch_failures.excluded
        return kind == "rewrite" or not self.fetch_failures.unreachable_from(worker, self.outputs.held)

    def may_run(self, worker: WorkerState, task: TaskState) -> bool:
        return self.may_use(worker, task.kind) and self.declines.allows(worker, task)

    def declined_by_all(self, workers: Collection[WorkerState]) -> TaskState | None:
        """A task that the job is waiting to start, and that none of these workers can run."""
        if self.closing_since is None and not self.needs_slots:
            return None
        return self.declines.declined_by_all(self.current, workers)

    def forget(self, worker: WorkerState) -> None:
        """Drop every reference to a worker that has left, once its attempts and outputs are dealt with."""
        if worker not in self.declines.by_worker:
            self.unschedulable_since = None  # it may come back, so the wait begins afresh
        self.workers.pop(worker, None)
        self.locality_wait_since.pop(worker, None)
        for part in self.outputs, self.prefetches, self.fetch_failures, self.declines:
            part.forget(worker)

    def update_awaiting_input(self, task: TaskState) -> None:
        if task.accepted or any(attempt.total > 0 for attempt in task.attempts):
            self.awaiting_input.discard(task)
        else:
            self.awaiting_input.add(task)

    def apply(self, entry: JournalEntry) -> None:
        if isinstance(entry, StartedEntry):
            task = self.task(entry.attempt)
            task.started = entry.attempt.number + 1
            self.open[entry.attempt] = entry
            if entry.backup:
                task.backups += 1
                self._attempt_stats["backup_attempts"] += 1
            elif task.accepted:
                self._attempt_stats["rerun_maps"] += 1
        elif isinstance(entry, EndedEntry):
            self._apply_end(self.open.pop(entry.attempt), entry)
        elif isinstance(entry, OutputCorruptEntry):
            task = self.task(entry.attempt)
            assert task.accepted
            task.accepted = task.accepted._replace(output_corrupt=True)
            task.failed_attempts += (
                FailedAttempt(entry.attempt.number, task.accepted.worker, "retry", "spoilt output"),
            )
        elif isinstance(entry, EpochEntry):
            self.outputs.begin_epoch(entry.epoch)
            for task in self.reduces.tasks:
                self._set_accepted(task, None)
        elif isinstance(entry, StoppedEntry):
            self.stopped = entry
        elif isinstance(entry, StepEndedEntry):
            self.step_stats.update(entry.stats)

    def _apply_end(self, start: StartedEntry, end: EndedEntry) -> None:
        task, number = self.task(end.attempt), end.attempt.number
        if end.verdict == "accepted" and end.report and end.report.rewrites:
            self.rewrite_work, self._publishes_before_rewrite = end.report.rewrites, task.started
            self.phases["rewrite"] = Phase("rewrite", len(self.rewrite_work))
        elif end.verdict == "accepted":
            assert end.report
            self._set_accepted(task, AcceptedAttempt(number, start.worker, start.local, end.report))
        elif end.verdict in ("failed", "lost"):
            self._attempt_stats[f"{end.verdict}_attempts"] += 1
        elif end.verdict == "declined" and start.backup:
            task.backups -= 1
            self._attempt_stats["backup_attempts"] -= 1
        elif end.verdict == "declined" and task.accepted:
            self._attempt_stats["rerun_maps"] -= 1
        if end.charge:
            cause = end.failure.cause if end.failure else "worker lost"
            task.failed_attempts += (FailedAttempt(number, start.worker, end.charge, cause),)
            if end.failure and task.exhausted:
                task.final_error = task.final_error or end.failure.message
        if end.charge == "attempt":
            self.failed_on.add(start.worker)

    def _set_accepted(self, task: TaskState, accepted: AcceptedAttempt | None) -> None:
        if task.kind in ("map", "reduce", "rewrite"):
            if task.accepted:
                self.counters.add(task.accepted, -1)
            if accepted:
                self.counters.add(accepted)
        task.accepted = accepted
        if task.kind == "map":
            self._map_digest = ""

    def map_digest(self) -> str:
        """Once every map is done. If it changes, so does the epoch."""
        self._map_digest = self._map_digest or combined_digest(r.digest for r in self.maps.reports())
        return self._map_digest

    def final_counters(self) -> Counters:
        """Summed again in task order, so that floats do not depend on which task finished first."""
        counters: Counters = {}
        for task in (*self.maps.tasks, *self.reduces.tasks):
            if task.accepted:
                for name, amount in task.accepted.report.counters.items():
                    counters[name] = counters.get(name, 0) + amount
        return counters

    def totals(self) -> Totals:
        written, rewritten = (
            [report.commit_message for report in reports if report.commit_message]
            for reports in (self.maps.reports() + self.reduces.reports(), self.phases["rewrite"].reports())
        )
        return Totals(written, self.final_counters(), self._stats(), rewritten)

    def _stats(self) -> Stats:
        """A job that is restored whole from a cache reports the numbers of tasks that it stands for."""
        tasks = {"map_tasks": len(self.maps.tasks), "reduce_tasks": len(self.reduces.tasks)}
        stats = tasks | self.counters.stats | {name: self._attempt_stats[name] for name in ATTEMPT_STATS}
        return stats | {name: stats.get(name, 0) + count for name, count in self.step_stats.items()}

    def status(self, state: JobStateName = "running", waiting_for: str = "") -> JobStatus:
        # Outputs that were lost after every reducer had read them are no work to do.
        maps_done = len(self.maps.tasks) if self.plan.reducers and not self.awaiting_input else self.maps.done
        return JobStatus(
            self.id,
            self.plan.name,
            state,
            self.maps.status(maps_done),
            self.reduces.status(self.reduces.done),
            dict(self.counters.counters),
            self._stats(),
            waiting_for,
            self.stopped.error if self.stopped else "",
            description=self.plan.description,
            is_workflow=self.plan.is_workflow,
            workflow=self.plan.workflow,
            owner=self.plan.owner.name if self.plan.owner else "",
        )
