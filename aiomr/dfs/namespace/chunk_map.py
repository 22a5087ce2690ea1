"""Which live worker holds which chunk, as learnt from their reports. None of this is journalled."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from aiomr.dfs.limits import RESERVE
from aiomr.dfs.namespace.records import ExtentRecord
from aiomr.dfs.paths import extent_of, index_of, is_temporary
from aiomr.dfs.protocol import Peer, Space


class ChunkServerState(Struct, eq=False):
    peer: Peer
    space: Space
    leaving: bool = False
    released: bool = False
    # While it is leaving: for each of its chunks, the latest other worker to verify or write a replica.
    successors: dict[str, "ChunkServerState"] = {}
    chunks: dict[str, int] = {}  # its good replicas, and their sizes
    damaged: dict[str, None] = {}
    deleting: set[str] = set()  # its reports on these are stale until it confirms their deletion
    used: int = 0
    permanent: int = 0  # the part of `used` that is not temporary
    scheduled: int = 0  # bytes assigned to it since its last heartbeat that have not yet arrived
    load: int = 0  # the weight of the replication tasks in which it is the source or the target

    def fill(self, size: int) -> float:
        return size / max(self.space.capacity, 1)

    def has_room(self, size: int) -> bool:
        return not self.leaving and self.space.free - self.scheduled >= size + RESERVE

    def has_handed_over(self, chunk: str) -> bool:
        """A replica that is merely listed may have been wiped or have rotted, so it does not count."""
        successor = self.successors.get(chunk)
        return successor is not None and not successor.leaving and chunk in successor.chunks

    def record_arrival(self, size: int) -> None:
        """Update the free space now, since a fast disk can take gigabytes before the next heartbeat."""
        self.scheduled = max(self.scheduled - size, 0)
        self.space = replace(self.space, free=max(self.space.free - size, 0))


class ChunkMap:
    def __init__(self, replicas: int) -> None:
        self.replicas = replicas
        self.workers: dict[str, ChunkServerState] = {}
        self.replica_counts: Counter[int] = Counter()  # how many chunks of files have each number of replicas
        self.wanted = 0  # replicas of each chunk
        self.wanted_hosts = 0
        self._holders: dict[str, dict[str, list[ChunkServerState]]] = {}  # by extent, then by chunk
        self._lengths: dict[str, int] = {}  # in chunks, of each extent in the namespace

    def replicas_of(self, chunk: str) -> Sequence[ChunkServerState]:
        of_extent = self._holders.get(extent_of(chunk))
        return of_extent.get(chunk, ()) if of_extent else ()

    def chunks_of(self, extent: str) -> list[str]:
        """The extent's chunks that have a replica."""
        return list(self._holders.get(extent, ()))

    def all_chunks(self) -> Iterator[str]:
        return (chunk for of_extent in self._holders.values() for chunk in of_extent)

    def is_listed(self, chunk: str) -> bool:
        """Whether the chunk is part of a file in the namespace."""
        return index_of(chunk) < self._lengths.get(extent_of(chunk), 0)

    def has_extent(self, extent: str) -> bool:
        return extent in self._lengths

    def list_extent(self, extent: ExtentRecord) -> None:
        self._lengths[extent.id] = extent.chunk_count
        self.replica_counts.update(self.counts(extent))

    def unlist_extent(self, extent: ExtentRecord) -> None:
        del self._lengths[extent.id]
        self.replica_counts.subtract(self.counts(extent))

    def counts(self, extent: ExtentRecord) -> Iterator[int]:
        """How many replicas each of its chunks has."""
        return (len(self.replicas_of(chunk)) for chunk in extent.chunks())

    def add(self, worker: ChunkServerState, chunk: str, size: int) -> None:
        worker.damaged.pop(chunk, None)
        if chunk not in worker.chunks:
            worker.chunks[chunk] = size
            holders = self._holders.setdefault(extent_of(chunk), {}).setdefault(chunk, [])
            holders.append(worker)
            self._count(worker, chunk, size, len(holders) - 1, len(holders))

    def remove(self, worker: ChunkServerState, chunk: str) -> None:
        worker.damaged.pop(chunk, None)
        if chunk in worker.chunks:
            of_extent = self._holders[extent_of(chunk)]
            holders = of_extent[chunk]
            holders.remove(worker)
            self._count(worker, chunk, -worker.chunks.pop(chunk), len(holders) + 1, len(holders))
            if not holders:
                del of_extent[chunk]
            if not of_extent:
                del self._holders[extent_of(chunk)]

    def staying(self) -> list[ChunkServerState]:
        return [worker for worker in self.workers.values() if not worker.leaving]

    def update_wanted(self) -> bool:
        """Call when workers have joined or left. True if chunks now need more replicas or more hosts."""
        before, staying = (self.wanted, self.wanted_hosts), self.staying()
        self.wanted = min(self.replicas, len(staying))
        self.wanted_hosts = min(self.wanted, hosts(staying))
        return self.wanted > before[0] or self.wanted_hosts > before[1]

    def _count(self, worker: ChunkServerState, chunk: str, size: int, before: int, after: int) -> None:
        worker.used += size
        worker.permanent += 0 if is_temporary(chunk) else size
        if self.is_listed(chunk):
            self.replica_counts[before] -= 1
            self.replica_counts[after] += 1


def hosts(workers: Sequence[ChunkServerState]) -> int:
    return len({worker.peer.host for worker in workers})
