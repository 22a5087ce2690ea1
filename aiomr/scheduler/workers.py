"""The connected workers, indexed by what the scheduler asks about them."""

from collections import Counter

from msgspec import Struct

from aiomr.scheduler.model import AttemptId, WorkerInfo, WorkerStatus
from aiomr.scheduler.tasks import Attempt


class Worker(Struct, eq=False):
    info: WorkerInfo
    heard: float
    free: int  # slots
    attempts: dict[AttemptId, Attempt] = {}
    drain_deadline: float | None = None
    aside_until: float | None = None
    strikes: int = 0
    slow_until: float = 0.0  # a backup has outrun it, so it is the last choice for a while

    @property
    def name(self) -> str:
        return self.info.name

    def status(self) -> WorkerStatus:
        if self.drain_deadline is not None:
            return WorkerStatus(self.info, "draining", len(self.attempts))
        return WorkerStatus(
            self.info, "working" if self.aside_until is None else "set aside", len(self.attempts)
        )


class Pool:
    """Dicts stand in for sets here and elsewhere, so that the same events give the same commands."""

    def __init__(self) -> None:
        self.by_id: dict[str, Worker] = {}
        self.by_name: dict[str, Worker] = {}
        self.usable: dict[Worker, None] = {}  # neither draining nor set aside
        self.idle: dict[Worker, None] = {}  # usable, with a free slot
        self.places: Counter[str] = Counter()  # the names and hosts of the usable

    def add(self, worker: Worker) -> None:
        self.by_id[worker.info.id] = self.by_name[worker.name] = worker
        self.refile(worker)

    def remove(self, worker: Worker) -> None:
        del self.by_id[worker.info.id], self.by_name[worker.name]
        self.refile(worker)

    def refile(self, worker: Worker) -> None:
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
