"""A job's shuffle fetch failures, counted for each pair of workers, and the workers excluded for them."""

from collections.abc import Collection

from aiomr.scheduler.limits import MAX_FETCH_FAILURES, SET_ASIDE_SECONDS
from aiomr.scheduler.task_state import WorkerState


class FetchFailures:
    """A holder is a worker that has map outputs, and a fetcher is one that reads them.

    A fetcher that cannot reach some holder runs no reducers. An excluded holder runs no maps.
    """

    def __init__(self) -> None:
        self.failures: dict[WorkerState, dict[WorkerState, int]] = {}  # by fetcher, then holder
        self.excluded: dict[WorkerState, None] = {}
        self._expiry = 0.0

    def count(self, fetcher: WorkerState, holder: WorkerState, time: float) -> None:
        row = self.failures.setdefault(fetcher, {})
        row[holder] = row.get(holder, 0) + 1
        self._expiry = time + SET_ASIDE_SECONDS

    def unreachable_from(self, fetcher: WorkerState, holders: Collection[WorkerState]) -> list[WorkerState]:
        row = self.failures.get(fetcher)
        return [h for h, count in row.items() if count >= MAX_FETCH_FAILURES and h in holders] if row else []

    def at_fault(self, holder: WorkerState, holders: Collection[WorkerState]) -> bool:
        """Whether two workers that reach every other holder cannot reach this one."""
        reporters = [row for row in self.failures.values() if [h for h in row if h in holders] == [holder]]
        return len(reporters) >= 2

    def forget(self, worker: WorkerState) -> None:
        self.failures.pop(worker, None)
        self.excluded.pop(worker, None)
        for row in self.failures.values():
            row.pop(worker, None)

    def expire(self, time: float) -> None:
        if time >= self._expiry:
            self.failures.clear()
            self.excluded.clear()
