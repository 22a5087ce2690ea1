"""Uploads in progress, the tombstones of deleted extents, and the tokens of requests already applied."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from aiomr.dfs import limits
from aiomr.dfs.namespace.records import (
    EraseRecord,
    NamespaceRecord,
    RequestRecord,
    SaveRecord,
    TombstoneRecord,
    UploadRecord,
)


class UploadTracker:
    def __init__(
        self, records: Iterable[NamespaceRecord], write: Callable[[SaveRecord | EraseRecord], None]
    ) -> None:
        """The records come oldest first."""
        self.uploads: dict[str, int | None] = {}  # with the connection that each belongs to
        self.tombstones: OrderedDict[str, bool] = OrderedDict()  # with whether each was committed
        self.answered: OrderedDict[str, bool] = OrderedDict()
        self._deadlines: dict[str, float] = {}  # of the uploads whose connection has closed
        self._write = write
        for record in records:
            match record:
                case UploadRecord(file):
                    self.uploads[file] = None
                    self._deadlines[file] = limits.RESTART_UPLOAD_WAIT
                case TombstoneRecord(extent, was_committed):
                    self.tombstones[extent] = was_committed
                case RequestRecord(token):
                    self.answered[token] = True

    def hold(self, file: str, connection: int) -> None:
        if file not in self.uploads:
            self._write(SaveRecord(UploadRecord(file)))
        self.uploads[file] = connection
        self._deadlines.pop(file, None)

    def disconnect(self, connection: int, deadline: float) -> None:
        for file, holder in self.uploads.items():
            if holder == connection:
                self.uploads[file] = None
                self._deadlines[file] = deadline

    def overdue(self, time: float) -> list[str]:
        return [file for file, deadline in self._deadlines.items() if deadline <= time]

    def close(self, file: str) -> None:
        self.uploads.pop(file, None)
        self._deadlines.pop(file, None)

    def tombstone(self, extent: str, was_committed: bool) -> None:
        self.close(extent)
        self.tombstones[extent] = was_committed
        self._remember(self.tombstones, TombstoneRecord(extent, was_committed), limits.KEPT_TOMBSTONES)

    def answer(self, token: str) -> None:
        self.answered[token] = True
        self._remember(self.answered, RequestRecord(token), limits.KEPT_REQUESTS)

    def _remember(self, recent: OrderedDict[str, bool], record: NamespaceRecord, limit: int) -> None:
        self._write(SaveRecord(record))
        if len(recent) > limit:
            self._write(EraseRecord(recent.popitem(last=False)[0]))
