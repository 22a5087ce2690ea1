"""What has become of each file id that is not in the namespace, and which requests have been carried out."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from aiomr.store import limits
from aiomr.store.records import Answered, Condemned, Erase, Record, Save, Upload


class Ledger:
    def __init__(self, records: Iterable[Record], write: Callable[[Save | Erase], None]) -> None:
        """The records come oldest first."""
        self.uploads: dict[str, int | None] = {}  # with the connection that each belongs to
        self.condemned: OrderedDict[str, None] = OrderedDict()
        self.answered: OrderedDict[str, None] = OrderedDict()
        self._deadlines: dict[str, float] = {}  # of the uploads that belong to none
        self._write = write
        for record in records:
            match record:
                case Upload(file):
                    self.uploads[file] = None
                    self._deadlines[file] = limits.RESTART_UPLOAD_WAIT
                case Condemned(file):
                    self.condemned[file] = None
                case Answered(token):
                    self.answered[token] = None

    def hold(self, file: str, connection: int) -> None:
        if file not in self.uploads:
            self._write(Save(Upload(file)))
        self.uploads[file] = connection
        self._deadlines.pop(file, None)

    def let_go(self, connection: int, deadline: float) -> None:
        for file, holder in self.uploads.items():
            if holder == connection:
                self.uploads[file] = None
                self._deadlines[file] = deadline

    def overdue(self, time: float) -> list[str]:
        return [file for file, deadline in self._deadlines.items() if deadline <= time]

    def close(self, file: str) -> None:
        self.uploads.pop(file, None)
        self._deadlines.pop(file, None)

    def condemn(self, file: str) -> None:
        self.close(file)
        self._remember(self.condemned, Condemned(file), limits.KEPT_CONDEMNED)

    def answer(self, token: str) -> None:
        self._remember(self.answered, Answered(token), limits.KEPT_ANSWERS)

    def _remember(self, recent: OrderedDict[str, None], record: Record, limit: int) -> None:
        recent[record.id] = None
        self._write(Save(record))
        if len(recent) > limit:
            self._write(Erase(recent.popitem(last=False)[0]))
