"""The namespace manager's state, and the few operations that touch several of its parts."""

from collections.abc import Sequence

from aiomr.dfs import limits
from aiomr.dfs.namespace.chunk_map import ChunkMap, ChunkServerState
from aiomr.dfs.namespace.directory_tree import DirectoryTree
from aiomr.dfs.namespace.events import DfsCommand, DfsNote, Send
from aiomr.dfs.namespace.records import DirectoryRecord, FileRecord, MemberRecord, NamespaceRecord
from aiomr.dfs.namespace.replication import Replicator
from aiomr.dfs.namespace.uploads import UploadTracker
from aiomr.dfs.paths import file_of
from aiomr.dfs.protocol import ChunkOrder, Delete


class NamespaceState:
    def __init__(
        self, records: Sequence[NamespaceRecord], replicas: int, chunk_size: int, rejoin_wait: float
    ) -> None:
        self.chunk_size = chunk_size
        self.rejoin_wait = rejoin_wait
        self.time = 0.0
        self._commands: list[DfsCommand] = []
        self._deletions: dict[ChunkServerState, list[str]] = {}
        nodes = (record for record in records if isinstance(record, DirectoryRecord | FileRecord))
        self.namespace = DirectoryTree(nodes, self.emit, self._deleted)
        self.upload_tracker = UploadTracker(records, self.emit)
        self.chunk_map = ChunkMap(replicas)
        self.replicator = Replicator(self.chunk_map, self.upload_tracker.uploads, self.send, self.delete)
        for file in self.namespace.files.values():
            self.chunk_map.list_file(file)
        # Workers that are away: until when they are waited for, and the chunks that they took with them.
        self.away: dict[str, tuple[float, list[str]]] = {
            record.id: (rejoin_wait, []) for record in records if isinstance(record, MemberRecord)
        }
        self.unreported = set(self.away)  # those that have not reported since the start

    def emit(self, command: DfsCommand) -> None:
        self._commands.append(command)

    def note(self, text: str) -> None:
        self.emit(DfsNote(text))

    def send(self, worker: ChunkServerState, order: ChunkOrder) -> None:
        self.emit(Send(worker.peer.id, order))

    def delete(self, worker: ChunkServerState, chunk: str) -> None:
        """Order a replica's deletion. It stops counting at once."""
        self.chunk_map.remove(worker, chunk)
        worker.deleting.add(chunk)
        self._deletions.setdefault(worker, []).append(chunk)

    def tombstone(self, file: str) -> None:
        self.upload_tracker.tombstone(file)
        for chunk in self.chunk_map.chunks_of(file):
            for worker in list(self.chunk_map.replicas_of(chunk)):
                self.delete(worker, chunk)
        for worker in self.chunk_map.workers.values():
            for chunk in [chunk for chunk in worker.damaged if file_of(chunk) == file]:
                self.delete(worker, chunk)

    def is_wanted(self, chunk: str) -> bool:
        return self.chunk_map.is_listed(chunk) or file_of(chunk) in self.upload_tracker.uploads

    def take_commands(self) -> list[DfsCommand]:
        for worker, chunks in self._deletions.items():
            for start in range(0, len(chunks), limits.PAGE):
                self.send(worker, Delete(chunks[start : start + limits.PAGE]))
        commands, self._commands, self._deletions = self._commands, [], {}
        return commands

    def _deleted(self, file: FileRecord) -> None:
        self.chunk_map.unlist_file(file)
        self.tombstone(file.id)
