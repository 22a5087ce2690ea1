"""The namespace manager's state, and the few operations that touch several of its parts."""

from collections.abc import Sequence

from aiomr.dfs import limits
from aiomr.dfs.namespace.chunk_map import ChunkMap, ChunkServerState
from aiomr.dfs.namespace.directory_tree import DirectoryTree
from aiomr.dfs.namespace.events import DfsCommand, DfsNote, Send
from aiomr.dfs.namespace.records import (
    ClusterRecord,
    DirectoryRecord,
    ExtentRecord,
    FileRecord,
    MemberRecord,
    NamespaceRecord,
)
from aiomr.dfs.namespace.replication import Replicator
from aiomr.dfs.namespace.uploads import UploadTracker
from aiomr.dfs.paths import extent_of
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
        self.generation = next(record.generation for record in records if isinstance(record, ClusterRecord))
        nodes = (record for record in records if isinstance(record, DirectoryRecord | FileRecord))
        self.namespace = DirectoryTree(nodes, self.emit, self._deleted)
        self.upload_tracker = UploadTracker(records, self.emit)
        self.chunk_map = ChunkMap(replicas)
        self.merges: dict[str, None] = {}  # merged extents that have not yet taken their parts' place
        self.next_merge = 0.0
        self.replicator = Replicator(
            self.chunk_map, self.upload_tracker.uploads, self.merges, self.send, self.delete
        )
        self.appended: dict[str, list[ExtentRecord]] = {}  # each file's later extents, in order
        self.bytes = 0
        for file in self.namespace.files.values():
            self.list_extent(file.first_extent)
        for extent in sorted((r for r in records if isinstance(r, ExtentRecord)), key=lambda r: r.offset):
            self.appended.setdefault(extent.file, []).append(extent)
            self.list_extent(extent)
        self.fragmented = dict.fromkeys(self.appended)  # the files that may have extents to merge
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

    def extents(self, file: FileRecord) -> list[ExtentRecord]:
        return [file.first_extent, *self.appended.get(file.id, ())]

    def last_extent(self, file: FileRecord) -> ExtentRecord:
        return appended[-1] if (appended := self.appended.get(file.id)) else file.first_extent

    def list_extent(self, extent: ExtentRecord) -> None:
        """Its chunks are now part of a file."""
        self.bytes += extent.size
        self.upload_tracker.close(extent.id)
        self.chunk_map.list_extent(extent)
        self.replicator.review_soon(self.chunk_map.chunks_of(extent.id))

    def remove_extent(self, extent: ExtentRecord) -> None:
        self.bytes -= extent.size
        self.chunk_map.unlist_extent(extent)
        self.tombstone(extent.id, was_committed=True)

    def tombstone(self, extent: str, was_committed: bool = False) -> None:
        self.upload_tracker.tombstone(extent, was_committed)
        for chunk in self.chunk_map.chunks_of(extent):
            for worker in list(self.chunk_map.replicas_of(chunk)):
                self.delete(worker, chunk)
        for worker in self.chunk_map.workers.values():
            for chunk in [chunk for chunk in worker.damaged if extent_of(chunk) == extent]:
                self.delete(worker, chunk)

    def is_known(self, extent: str) -> bool:
        """Whether it is part of a file, or may become one."""
        return (
            self.chunk_map.has_extent(extent)
            or extent in self.upload_tracker.uploads
            or extent in self.merges
        )

    def is_wanted(self, chunk: str) -> bool:
        extent = extent_of(chunk)
        return (
            self.chunk_map.is_listed(chunk) or extent in self.upload_tracker.uploads or extent in self.merges
        )

    def take_commands(self) -> list[DfsCommand]:
        for worker, chunks in self._deletions.items():
            for start in range(0, len(chunks), limits.PAGE):
                self.send(worker, Delete(chunks[start : start + limits.PAGE]))
        commands, self._commands, self._deletions = self._commands, [], {}
        return commands

    def _deleted(self, file: FileRecord) -> None:
        for extent in self.extents(file):
            self.remove_extent(extent)
        self.appended.pop(file.id, None)
        self.fragmented.pop(file.id, None)
