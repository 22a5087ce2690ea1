"""The connected workers, indexed by id, name, availability and location."""

from collections import Counter

from aiomr.scheduler.task_state import WorkerState


class WorkerPool:
    """Dicts stand in for sets here and elsewhere, so that the same events give the same commands."""

    def __init__(self) -> None:
        self.by_id: dict[str, WorkerState] = {}
        self.by_name: dict[str, WorkerState] = {}
        self.usable: dict[WorkerState, None] = {}  # neither draining nor set aside
        self.idle: dict[WorkerState, None] = {}  # usable, with a free slot
        self.places: Counter[str] = Counter()  # the names and hosts of the usable workers

    def add(self, worker: WorkerState) -> None:
        self.by_id[worker.info.id] = self.by_name[worker.name] = worker
        self.reindex(worker)

    def remove(self, worker: WorkerState) -> None:
        del self.by_id[worker.info.id], self.by_name[worker.name]
        self.reindex(worker)

    def reindex(self, worker: WorkerState) -> None:
        """Call after any change to a worker's state or free slots."""
        usable = worker.info.id in self.by_id and worker.drain_deadline is None and worker.aside_until is None
        if usable and worker not in self.usable:
            self.usable[worker] = None
            self.places.update((worker.name, worker.info.host))
        elif not usable and worker in self.usable:
            del self.usable[worker]
            self.places -= Counter((worker.name, worker.info.host))
        if usable and worker.free > 0:
            self.idle[worker] = None
        else:
            self.idle.pop(worker, None)
