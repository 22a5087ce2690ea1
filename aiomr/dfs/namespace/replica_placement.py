"""Replica placement: where new replicas go, which surplus one is deleted, and which move to rebalance."""

import itertools
import zlib
from collections.abc import Iterator, Sequence

from aiomr.dfs.limits import LOOKAHEAD, TOLERANCE
from aiomr.dfs.namespace.chunk_map import ChunkMap, ChunkServerState, hosts
from aiomr.dfs.paths import is_temporary


def targets(
    chunk: str,
    candidates: Sequence[ChunkServerState],
    holders: Sequence[ChunkServerState],
    count: int,
    near: str | None = None,
) -> list[ChunkServerState]:
    """Prefers the writer's own worker, then hosts that have no replica, and among equals the emptiest."""
    chosen: list[ChunkServerState] = []
    left = [worker for worker in candidates if worker not in holders]
    taken = {worker.peer.host for worker in holders}

    def rank(worker: ChunkServerState) -> tuple[bool, bool, float, int]:
        peer = worker.peer
        tiebreak = zlib.crc32(f"{peer.id}{chunk}".encode()) % 1009
        return peer.name != near, peer.host in taken, worker.fill(worker.used + worker.scheduled), tiebreak

    while left and len(chosen) < count:
        chosen.append(best := min(left, key=rank))
        left.remove(best)
        taken.add(best.peer.host)
    return chosen


def replica_to_delete(holders: Sequence[ChunkServerState]) -> ChunkServerState:
    """The holder whose loss leaves the most hosts covered, and among equals the fullest."""
    return max(holders, key=lambda w: (hosts([o for o in holders if o is not w]), w.fill(w.permanent)))


def uneven_pairs(workers: Sequence[ChunkServerState]) -> Iterator[tuple[ChunkServerState, ChunkServerState]]:
    """Fuller and emptier workers, of which at least one is too far from the mean. The widest gaps first."""
    mean = sum(w.permanent for w in workers) / max(sum(w.space.capacity for w in workers), 1)
    ranked = sorted(workers, key=lambda w: w.fill(w.permanent))
    for position, target in enumerate(ranked):
        for source in reversed(ranked[position + 1 :]):
            high, low = source.fill(source.permanent), target.fill(target.permanent)
            if (high > mean * (1 + TOLERANCE) and low < mean) or (
                low < mean * (1 - TOLERANCE) and high > mean
            ):
                yield source, target


def moves(chunk_map: ChunkMap, source: ChunkServerState, target: ChunkServerState) -> Iterator[str]:
    """Chunks that can all move, and leave the source no emptier than the target."""
    moved = 0
    for chunk in list(itertools.islice(source.chunks, LOOKAHEAD)):
        size = source.chunks[chunk] = source.chunks.pop(chunk)  # to the back: the next search sees others
        holders = chunk_map.replicas_of(chunk)
        if (
            source.fill(source.permanent - moved - size) >= target.fill(target.permanent + moved + size)
            and target not in holders
            and len(holders) == chunk_map.replicas
            and chunk_map.is_listed(chunk)
            and not is_temporary(chunk)
            and hosts([target, *(w for w in holders if w is not source)]) >= hosts(holders)
        ):
            moved += size
            yield chunk
