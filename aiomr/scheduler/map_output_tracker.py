"""Where a job's map outputs are, which of them each worker knows of, and who prefetches each partition."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from aiomr.protocol.model import MapOutput
from aiomr.protocol.orders import Announce, Prefetch
from aiomr.scheduler.limits import ANNOUNCE_BATCH
from aiomr.scheduler.phase import Phase
from aiomr.scheduler.task_state import TaskState, WorkerState


class MapOutputTracker:
    """The map outputs that can be fetched, and the log through which workers learn of them."""

    def __init__(self, job: str, maps: int) -> None:
        self.job = job
        self.epoch = 0
        self._maps = maps
        self.holder: dict[TaskState, WorkerState] = {}
        self.held: dict[WorkerState, dict[TaskState, MapOutput]] = {}  # never an empty dict
        self._log: list[MapOutput] | None = []  # None until it is next needed in a new epoch
        self._cursors: dict[WorkerState, int] = {}

    def add(self, task: TaskState, number: int, worker: WorkerState) -> None:
        output = MapOutput(task.index, number, worker.info.address)
        self.holder[task] = worker
        self.held.setdefault(worker, {})[task] = output
        if self._log is not None:
            self._log.append(output)
            if len(self._log) > 2 * self._maps:
                self._compact(self._log)

    def _compact(self, log: list[MapOutput]) -> None:
        """Drop the entries that later ones have replaced, and keep each worker's place among the rest."""
        kept = sorted({output.index: position for position, output in enumerate(log)}.values())
        self._log = [log[position] for position in kept]
        self._cursors = {worker: bisect_left(kept, cursor) for worker, cursor in self._cursors.items()}

    def remove(self, task: TaskState) -> None:
        worker = self.holder.pop(task)
        del self.held[worker][task]
        if not self.held[worker]:
            del self.held[worker]

    def begin_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self._log = None
        self._cursors.clear()

    def forget(self, worker: WorkerState) -> None:
        self._cursors.pop(worker, None)

    def announce(self, workers: list[WorkerState]) -> Iterator[Announce]:
        """Send each worker the log entries that it lacks. It is told the epoch even if the log is empty."""
        if self._log is None:
            self._log = [output for outputs in self.held.values() for output in outputs.values()]
        end = len(self._log)
        batches: dict[int, list[MapOutput]] = {}  # shared, since most workers have the same cursor
        for worker in workers:
            cursor = self._cursors.get(worker)
            if cursor == end:
                continue
            self._cursors[worker] = end
            for start in range(cursor or 0, max(end, 1), ANNOUNCE_BATCH):
                if start not in batches:
                    batches[start] = self._log[start : start + ANNOUNCE_BATCH]
                yield Announce(worker.info.id, self.job, self.epoch, batches[start])


class PrefetchAssignments:
    """The waiting reducers whose input each worker prefetches."""

    def __init__(self, job: str) -> None:
        self.job = job
        self.owner: dict[TaskState, WorkerState] = {}
        self.owned: dict[WorkerState, list[TaskState]] = {}  # never an empty list
        self._changed: dict[WorkerState, None] = {}

    def release(self, task: TaskState) -> None:
        if worker := self.owner.pop(task, None):
            self.owned[worker].remove(task)
            if not self.owned[worker]:
                del self.owned[worker]
            self._changed[worker] = None

    def release_all(self, worker: WorkerState) -> None:
        for task in list(self.owned.get(worker, ())):
            self.release(task)

    def forget(self, worker: WorkerState) -> None:
        self.release_all(worker)
        self._changed.pop(worker, None)

    def begin_epoch(self) -> None:
        self._changed.update(dict.fromkeys(self.owned))

    def assign(self, reduces: Phase, workers: list[WorkerState]) -> None:
        """Give each worker up to one reducer per slot, in rounds, so that a few reducers spread out.

        Owned reducers move to the back of the queue, which leaves the others in front for any slot.
        """
        while workers := [w for w in workers if len(self.owned.get(w, ())) < w.info.slots]:
            unowned = islice((t for t in reduces.fresh if t not in self.owner), len(workers))
            workers.sort(key=lambda w: len(self.owned.get(w, ())))
            assigned = list(zip(workers, unowned, strict=False))
            for worker, task in assigned:
                self.owner[task] = worker
                self.owned.setdefault(worker, []).append(task)
                self._changed[worker] = None
                reduces.fresh.move_to_end(task)
            if len(assigned) < len(workers):
                return

    def changes(self) -> Iterator[Prefetch]:
        changed, self._changed = self._changed, {}
        for worker in changed:
            yield Prefetch(worker.info.id, self.job, [task.index for task in self.owned.get(worker, ())])
