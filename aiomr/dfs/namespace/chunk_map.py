"""Which live worker holds which chunk, as learnt from their reports. None of this is journalled."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from aiomr.dfs.limits import RESERVE
from aiomr.dfs.namespace.records import FileRecord
from aiomr.dfs.paths import chunk_id, file_of, index_of, is_temporary
from aiomr.dfs.protocol import Peer, Space


class ChunkServerState(Struct, eq=False):
    peer: Peer
    space: Space
    leaving: bool = False
    released: bool = False
    chunks: dict[str, int] = {}  # its good copies, and their sizes
    damaged: dict[str, None] = {}
    deleting: set[str] = set()  # until it confirms, what it says of these is stale
    used: int = 0
    permanent: int = 0  # the part of `used` that is not temporary
    promised: int = 0  # bytes that have lately been sent its way
    load: int = 0  # the weight of the errands that it has a part in

    def fill(self, size: int) -> float:
        return size / max(self.space.capacity, 1)

    def has_room(self, size: int) -> bool:
        return not self.leaving and self.space.free - self.promised >= size + RESERVE

    def took(self, size: int) -> None:
        """A chunk has arrived. A fast disk takes gigabytes before the next heartbeat tells what is free."""
        self.promised = max(self.promised - size, 0)
        self.space = replace(self.space, free=max(self.space.free - size, 0))


class ChunkMap:
    def __init__(self, replicas: int) -> None:
        self.replicas = replicas
        self.workers: dict[str, ChunkServerState] = {}
        self.replica_counts: Counter[int] = Counter()  # how many chunks of files have so many copies
        self.wanted = 0  # copies of each chunk
        self.wanted_hosts = 0
        self._copies: dict[str, dict[str, list[ChunkServerState]]] = {}  # by file, then by chunk
        self._lengths: dict[str, int] = {}  # in chunks, of each file in the namespace

    def copies(self, chunk: str) -> Sequence[ChunkServerState]:
        of_file = self._copies.get(file_of(chunk))
        return of_file.get(chunk, ()) if of_file else ()

    def chunks_of(self, file: str) -> list[str]:
        """Those that have a copy."""
        return list(self._copies.get(file, ()))

    def all_chunks(self) -> Iterator[str]:
        return (chunk for of_file in self._copies.values() for chunk in of_file)

    def is_listed(self, chunk: str) -> bool:
        """Whether it is part of a file in the namespace."""
        return index_of(chunk) < self._lengths.get(file_of(chunk), 0)

    def list_file(self, file: FileRecord) -> None:
        self._lengths[file.id] = file.chunks
        self.replica_counts.update(self._counts(file))

    def unlist_file(self, file: FileRecord) -> None:
        del self._lengths[file.id]
        self.replica_counts.subtract(self._counts(file))

    def add(self, worker: ChunkServerState, chunk: str, size: int) -> None:
        worker.damaged.pop(chunk, None)
        if chunk not in worker.chunks:
            worker.chunks[chunk] = size
            copies = self._copies.setdefault(file_of(chunk), {}).setdefault(chunk, [])
            copies.append(worker)
            self._count(worker, chunk, size, len(copies) - 1, len(copies))

    def remove(self, worker: ChunkServerState, chunk: str) -> None:
        worker.damaged.pop(chunk, None)
        if chunk in worker.chunks:
            of_file = self._copies[file_of(chunk)]
            copies = of_file[chunk]
            copies.remove(worker)
            self._count(worker, chunk, -worker.chunks.pop(chunk), len(copies) + 1, len(copies))
            if not copies:
                del of_file[chunk]
            if not of_file:
                del self._copies[file_of(chunk)]

    def staying(self) -> list[ChunkServerState]:
        return [worker for worker in self.workers.values() if not worker.leaving]

    def recount(self) -> bool:
        """Call when workers have come or gone. Says whether what is wanted of every chunk has risen."""
        before, staying = (self.wanted, self.wanted_hosts), self.staying()
        self.wanted = min(self.replicas, len(staying))
        self.wanted_hosts = min(self.wanted, hosts(staying))
        return self.wanted > before[0] or self.wanted_hosts > before[1]

    def _counts(self, file: FileRecord) -> Iterator[int]:
        return (len(self.copies(chunk_id(file.id, index))) for index in range(file.chunks))

    def _count(self, worker: ChunkServerState, chunk: str, size: int, before: int, after: int) -> None:
        worker.used += size
        worker.permanent += 0 if is_temporary(chunk) else size
        if self.is_listed(chunk):
            self.replica_counts[before] -= 1
            self.replica_counts[after] += 1


def hosts(workers: Sequence[ChunkServerState]) -> int:
    return len({worker.peer.host for worker in workers})
