"""A job's tasks of one kind: which wait, which run, and how many are done."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from aiomr.protocol.model import AttemptId, PhaseStatus, Report, TaskKind
from aiomr.scheduler.limits import LOOKAHEAD, PACE_SAMPLES
from aiomr.scheduler.task_state import AttemptState, TaskState


class Phase:
    def __init__(self, kind: TaskKind, count: int, places: Sequence[list[str]] = ()) -> None:
        self.kind = kind
        self.tasks = [TaskState(kind, index) for index in range(count)]
        self.done = 0
        self.running: dict[AttemptId, AttemptState] = {}  # the live attempts
        self.fresh: OrderedDict[TaskState, None] = OrderedDict()  # waiting, and any worker will do
        self.retries: OrderedDict[TaskState, float] = OrderedDict()  # failed before; since when waiting
        self.pace: deque[tuple[float, int]] = deque(maxlen=PACE_SAMPLES)  # recent (seconds, size)
        self._furthest: dict[TaskState, float] = {}  # each running task's progress, cached for `status`
        self._places = places
        self._by_place: dict[str, deque[TaskState]] = {}  # may still list tasks that have left `fresh`
        self._listings = 0  # how often a task has been put in `_by_place`

    @property
    def complete(self) -> bool:
        return self.done == len(self.tasks)

    @property
    def waiting(self) -> int:
        return len(self.fresh) + len(self.retries)

    def places(self, task: TaskState) -> Sequence[str]:
        return self._places[task.index] if self._places else ()

    def front(self) -> Iterable[TaskState]:
        """The waiting tasks that are next in line. A publish or discard task waits in no queue."""
        if self.kind in ("publish", "discard"):
            return [task for task in self.tasks if not task.attempts and not task.accepted]
        return chain(islice(self.retries, LOOKAHEAD), islice(self.fresh, LOOKAHEAD))

    def enqueue(self, task: TaskState, time: float, first: bool = False) -> None:
        if task.failed_attempts:
            self.retries[task] = time
            return
        self.fresh[task] = None
        if first:
            self.fresh.move_to_end(task, last=False)
        if not self._places:
            return
        if self._listings < 2 * len(self.tasks):
            self._list_by_place([task])
        else:  # only a worker at a place clears its stale entries, and there may be none
            self._by_place, self._listings = {}, 0
            self._list_by_place(self.fresh)

    def _list_by_place(self, tasks: Iterable[TaskState]) -> None:
        for task in tasks:
            self._listings += 1
            for place in self.places(task):
                self._by_place.setdefault(place, deque()).append(task)

    def dequeue(self, task: TaskState) -> None:
        self.fresh.pop(task, None)
        self.retries.pop(task, None)

    def next_at(self, place: str) -> TaskState | None:
        """The first fresh task whose split is stored on this worker or host."""
        queue = self._by_place.get(place)
        while queue:
            if queue[0] in self.fresh:
                return queue[0]
            queue.popleft()
        return None

    def update_progress(self, task: TaskState) -> None:
        """Call after any change to a task's live attempts, or to their progress."""
        if task.attempts:  # an attempt, and at most one backup
            self._furthest[task] = max(task.attempts[0].fraction, task.attempts[-1].fraction)
        else:
            del self._furthest[task]

    def reports(self) -> list[Report]:
        return [task.accepted.report for task in self.tasks if task.accepted]

    def status(self, done: int) -> PhaseStatus:
        furthest = self._furthest
        fraction = min((done + sum(furthest.values())) / len(self.tasks), 1.0) if self.tasks else 1.0
        return PhaseStatus(len(self.tasks), done, len(furthest), fraction)
