"""Which of a job's tasks each worker has declined, because it lacks something that they need."""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from operator import itemgetter

from aiomr.protocol.model import Declined, TaskKind
from aiomr.scheduler.limits import DECLINE_SECONDS
from aiomr.scheduler.phase import Phase
from aiomr.scheduler.task_state import TaskState, WorkerState


@dataclass(slots=True)
class Decline:
    task: TaskState  # the one that it was given
    scope: Declined
    error: str  # the job's error, if the fault is not the worker's
    time: float

    def covers(self, task: TaskState) -> bool:
        if task is self.task or task.kind in self.scope.kinds:
            return True
        if task.kind != "map":
            return False
        position = bisect_right(self.scope.maps, task.index, key=itemgetter(0))
        return position > 0 and task.index < self.scope.maps[position - 1][1]


class Declines:
    """Not journalled: a worker that connects again may have changed, so it is asked again."""

    def __init__(self) -> None:
        self.by_worker: dict[WorkerState, list[Decline]] = {}  # oldest first; never an empty list
        self._cursors: dict[WorkerState, int] = {}  # it may run no fresh map with a lower index

    def add(self, worker: WorkerState, decline: Decline) -> None:
        self.by_worker.setdefault(worker, []).append(decline)

    def forget(self, worker: WorkerState) -> None:
        self.by_worker.pop(worker, None)
        self._cursors.pop(worker, None)

    def expire(self, worker: WorkerState, time: float) -> None:
        """Call when the worker could be given a task. What it lacked may have been supplied since."""
        if (declines := self.by_worker.get(worker)) and time - declines[-1].time >= DECLINE_SECONDS:
            self.forget(worker)

    def covering(self, worker: WorkerState, task: TaskState) -> Iterator[Decline]:
        return (decline for decline in reversed(self.by_worker.get(worker, ())) if decline.covers(task))

    def allows(self, worker: WorkerState, task: TaskState) -> bool:
        return worker not in self.by_worker or not any(self.covering(worker, task))

    def allows_kind(self, worker: WorkerState, kind: TaskKind) -> bool:
        declines = self.by_worker.get(worker)
        return not declines or not any(kind in decline.scope.kinds for decline in declines)

    def requeued(self, task: TaskState) -> None:
        """Call when a task returns to the queue."""
        for worker, cursor in self._cursors.items():
            if task.kind == "map" and task.index < cursor and self.allows(worker, task):
                self._cursors[worker] = task.index

    def next_map(self, worker: WorkerState, maps: Phase) -> TaskState | None:
        """The first fresh map that the worker may run. Each search goes on from where the last one ended."""
        rest = (maps.tasks[index] for index in range(self._cursors.get(worker, 0), len(maps.tasks)))
        found = next((task for task in rest if task in maps.fresh and self.allows(worker, task)), None)
        self._cursors[worker] = found.index if found else len(maps.tasks)
        return found

    def declined_by_all(self, phase: Phase, workers: Collection[WorkerState]) -> TaskState | None:
        """A waiting task that every one of these workers has declined, if there are any workers.

        Such tasks never leave their queue, so they end up at its front.
        """
        if not workers or not all(worker in self.by_worker for worker in workers):
            return None
        return next((task for task in phase.front() if not any(self.allows(w, task) for w in workers)), None)
