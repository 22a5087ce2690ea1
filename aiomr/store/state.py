"""All that the catalog knows, and the few steps that touch several of its parts."""

from collections.abc import Sequence

from aiomr.store import limits
from aiomr.store.events import Command, Note, Send
from aiomr.store.holdings import Holder, Holdings
from aiomr.store.ledger import Ledger
from aiomr.store.messages import Delete, Order
from aiomr.store.names import file_of
from aiomr.store.namespace import Namespace
from aiomr.store.records import Directory, File, Member, Record
from aiomr.store.repair import Repair


class State:
    def __init__(self, records: Sequence[Record], replicas: int, chunk_size: int, absence: float) -> None:
        self.chunk_size = chunk_size
        self.absence = absence
        self.time = 0.0
        self._commands: list[Command] = []
        self._deletions: dict[Holder, list[str]] = {}
        nodes = (record for record in records if isinstance(record, Directory | File))
        self.namespace = Namespace(nodes, self.emit, self._deleted)
        self.ledger = Ledger(records, self.emit)
        self.holdings = Holdings(replicas)
        self.repair = Repair(self.holdings, self.ledger.uploads, self.send, self.delete)
        for file in self.namespace.files.values():
            self.holdings.list_file(file)
        # Workers that are away: until when they are waited for, and the chunks that they took with them.
        self.away: dict[str, tuple[float, list[str]]] = {
            record.id: (absence, []) for record in records if isinstance(record, Member)
        }
        self.unheard = set(self.away)  # those that have not reported since the start

    def emit(self, command: Command) -> None:
        self._commands.append(command)

    def note(self, text: str) -> None:
        self.emit(Note(text))

    def send(self, worker: Holder, order: Order) -> None:
        self.emit(Send(worker.peer.id, order))

    def delete(self, worker: Holder, chunk: str) -> None:
        """From now on this copy does not count."""
        self.holdings.remove(worker, chunk)
        worker.deleting.add(chunk)
        self._deletions.setdefault(worker, []).append(chunk)

    def condemn(self, file: str) -> None:
        self.ledger.condemn(file)
        for chunk in self.holdings.chunks_of(file):
            for worker in list(self.holdings.copies(chunk)):
                self.delete(worker, chunk)
        for worker in self.holdings.workers.values():
            for chunk in [chunk for chunk in worker.damaged if file_of(chunk) == file]:
                self.delete(worker, chunk)

    def is_wanted(self, chunk: str) -> bool:
        return self.holdings.is_listed(chunk) or file_of(chunk) in self.ledger.uploads

    def take_commands(self) -> list[Command]:
        for worker, chunks in self._deletions.items():
            for start in range(0, len(chunks), limits.PAGE):
                self.send(worker, Delete(chunks[start : start + limits.PAGE]))
        commands, self._commands, self._deletions = self._commands, [], {}
        return commands

    def _deleted(self, file: File) -> None:
        self.holdings.unlist_file(file)
        self.condemn(file.id)
