"""Failed fetches within a job, by pair of workers, and whom they speak against."""

from collections.abc import Collection

from aiomr.scheduler.limits import MAX_FETCH_FAILURES, SET_ASIDE
from aiomr.scheduler.workers import Worker


class Links:
    """A worker that is cut from a holder runs no reducers. A shunned holder runs no maps."""

    def __init__(self) -> None:
        self.failures: dict[Worker, dict[Worker, int]] = {}  # by fetcher, then holder
        self.shunned: dict[Worker, None] = {}
        self._expiry = 0.0

    def count(self, fetcher: Worker, holder: Worker, time: float) -> None:
        row = self.failures.setdefault(fetcher, {})
        row[holder] = row.get(holder, 0) + 1
        self._expiry = time + SET_ASIDE

    def cut_from(self, fetcher: Worker, holders: Collection[Worker]) -> list[Worker]:
        row = self.failures.get(fetcher)
        return [h for h, count in row.items() if count >= MAX_FETCH_FAILURES and h in holders] if row else []

    def at_fault(self, holder: Worker, holders: Collection[Worker]) -> bool:
        """Whether two workers that reach every other holder cannot reach this one."""
        witnesses = [row for row in self.failures.values() if [h for h in row if h in holders] == [holder]]
        return len(witnesses) >= 2

    def forget(self, worker: Worker) -> None:
        self.failures.pop(worker, None)
        self.shunned.pop(worker, None)

    def expire(self, time: float) -> None:
        if time >= self._expiry:
            self.failures.clear()
            self.shunned.clear()
