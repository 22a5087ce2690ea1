"""A live job's state. What must outlast a restart changes only in `apply`, one journal entry at a time."""

from collections import Counter

from aiomr.diagnosis.model import Diagnosis
from aiomr.diagnosis.rules import diagnose
from aiomr.scheduler.entries import Ended, Entry, EpochRaised, Spoilt, Started, Stopped
from aiomr.scheduler.links import Links
from aiomr.scheduler.model import AttemptId, Counters, JobPlan, JobState, JobStatus, Kind, Stats, Totals
from aiomr.scheduler.phase import Phase
from aiomr.scheduler.shuffle import Outputs, Spools
from aiomr.scheduler.tally import Tally
from aiomr.scheduler.tasks import Accepted, Setback, Task
from aiomr.scheduler.workers import Worker

EVENT_STATS = ("failed_attempts", "lost_attempts", "backup_attempts", "rerun_maps")


class Job:
    def __init__(self, plan: JobPlan) -> None:
        self.plan = plan
        self.id = plan.id
        self.maps = Phase("map", len(plan.split_sizes), plan.split_places)
        self.reduces = Phase("reduce", plan.reducers)
        self.phases: dict[Kind, Phase] = {
            phase.kind: phase for phase in (self.maps, self.reduces, Phase("publish", 1), Phase("discard", 1))
        }
        self.outputs = Outputs(plan.id)
        self.spools = Spools(plan.id)
        self.links = Links()
        self.tally = Tally()
        self.events: Counter[str] = Counter()
        self.open: dict[AttemptId, Started] = {}
        self.stopped: Stopped | None = None
        self.failed_on: set[str] = set()  # the names of workers where its code has failed

        self.hungry: set[Task] = set()  # unfinished reducers with no attempt that has all its input
        self.awaited: dict[str, list[Task]] = {}  # after a restart, map outputs by their holder's name
        self.workers: dict[Worker, None] = {}  # those that may have its files
        self.passed_over: dict[Worker, float] = {}  # since when each has had no split of its own to map
        self.slots = 0  # held by its attempts, live or not
        self.served = 0  # the turn at which it last got a slot
        self.next_announce = 0.0
        self.last_loss = -1.0  # of a map output
        self.closing_since: float | None = None  # only its last task is left

    def task(self, attempt: AttemptId) -> Task:
        return self.phases[attempt.kind].tasks[attempt.index]

    def attempt_id(self, task: Task, number: int) -> AttemptId:
        return AttemptId(self.id, task.kind, task.index, number)

    def accepted_task(self, attempt: AttemptId) -> Task | None:
        """The map whose sound output this is. Workers may name any attempt."""
        if attempt.job != self.id or attempt.kind != "map" or not 0 <= attempt.index < len(self.maps.tasks):
            return None
        task = self.maps.tasks[attempt.index]
        accepted = task.accepted
        return task if accepted and accepted.number == attempt.number and not accepted.spoilt else None

    @property
    def needs_maps(self) -> bool:
        return self.closing_since is None and (not self.plan.reducers or bool(self.hungry))

    @property
    def publishing(self) -> bool:
        return self.phases["publish"].tasks[0].started > 0

    @property
    def current(self) -> Phase:
        """The phase whose tasks may start."""
        if self.closing_since is not None:
            return self.phases["discard" if self.stopped else "publish"]
        return self.reduces if self.maps.complete else self.maps

    @property
    def wants_slot(self) -> bool:
        return self.needs_maps and self.current.waiting > 0

    def may_use(self, worker: Worker, kind: Kind) -> bool:
        if kind == "map":
            return worker not in self.links.shunned
        return not self.links.cut_from(worker, self.outputs.held)

    def review_hunger(self, task: Task) -> None:
        if task.accepted or any(attempt.total > 0 for attempt in task.attempts):
            self.hungry.discard(task)
        else:
            self.hungry.add(task)

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Started):
            task = self.task(entry.attempt)
            task.started = entry.attempt.number + 1
            self.open[entry.attempt] = entry
            if entry.backup:
                task.backups += 1
                self.events["backup_attempts"] += 1
            elif task.accepted:
                self.events["rerun_maps"] += 1
        elif isinstance(entry, Ended):
            self._apply_end(self.open.pop(entry.attempt), entry)
        elif isinstance(entry, Spoilt):
            task = self.task(entry.attempt)
            assert task.accepted
            task.accepted = task.accepted._replace(spoilt=True)
            task.setbacks += (Setback(entry.attempt.number, task.accepted.worker, "retry", "spoilt output"),)
        elif isinstance(entry, EpochRaised):
            self.outputs.begin_epoch(entry.epoch)
            for task in self.reduces.tasks:
                self._set_accepted(task, None)
        elif isinstance(entry, Stopped):
            self.stopped = entry

    def _apply_end(self, start: Started, end: Ended) -> None:
        task, number = self.task(end.attempt), end.attempt.number
        if end.verdict == "accepted":
            assert end.report
            self._set_accepted(task, Accepted(number, start.worker, start.local, end.report))
        elif end.verdict in ("failed", "lost"):
            self.events[f"{end.verdict}_attempts"] += 1
        if end.charge:
            cause = end.failure.cause if end.failure else "worker lost"
            task.setbacks += (Setback(number, start.worker, end.charge, cause),)
            if end.failure and task.spent:
                task.last_straw = task.last_straw or end.failure.message
        if end.charge == "attempt":
            self.failed_on.add(start.worker)

    def _set_accepted(self, task: Task, accepted: Accepted | None) -> None:
        if task.kind in ("map", "reduce"):
            if task.accepted:
                self.tally.add(task.accepted, -1)
            if accepted:
                self.tally.add(accepted)
        task.accepted = accepted

    def final_counters(self) -> Counters:
        """Summed afresh in task order, so that floats do not depend on who finished first."""
        counters: Counters = {}
        for task in (*self.maps.tasks, *self.reduces.tasks):
            if task.accepted:
                for name, amount in task.accepted.report.counters.items():
                    counters[name] = counters.get(name, 0) + amount
        return counters

    def totals(self) -> Totals:
        writers = self.reduces if self.plan.reducers else self.maps
        receipts = [task.accepted.report.receipt for task in writers.tasks if task.accepted]
        return Totals(receipts, self.final_counters(), self._stats())

    def diagnosis(self, slots: int) -> Diagnosis:
        if self.stopped:
            return Diagnosis()
        maps = [task.accepted.report for task in self.maps.tasks if task.accepted]
        return diagnose(maps, [task.accepted.report for task in self.reduces.tasks if task.accepted], slots)

    def _stats(self) -> Stats:
        tasks = {"map_tasks": len(self.maps.tasks), "reduce_tasks": len(self.reduces.tasks)}
        return self.tally.stats | tasks | {name: self.events[name] for name in EVENT_STATS}

    def status(self, state: JobState = "running", waiting_for: str = "") -> JobStatus:
        # Outputs that were lost after every reducer had read them are no work to do.
        maps_done = len(self.maps.tasks) if self.plan.reducers and not self.hungry else self.maps.done
        return JobStatus(
            self.id,
            self.plan.name,
            state,
            self.maps.status(maps_done),
            self.reduces.status(self.reduces.done),
            dict(self.tally.counters),
            self._stats(),
            waiting_for,
            self.stopped.error if self.stopped else "",
        )
