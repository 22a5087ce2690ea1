"""Worker membership in the store: joining, chunk reports, draining and loss."""

from collections.abc import Sequence

from aiomr.dfs.namespace import merging
from aiomr.dfs.namespace.chunk_map import ChunkServerState
from aiomr.dfs.namespace.records import EraseRecord, MemberRecord, SaveRecord
from aiomr.dfs.namespace.state import NamespaceState
from aiomr.dfs.paths import extent_of, is_merged
from aiomr.dfs.protocol import (
    ChunkReport,
    ChunkStored,
    CopyFailed,
    Damaged,
    Dropped,
    Inventory,
    Leave,
    Release,
    Space,
)
from aiomr.units import format_size, plural


def join(state: NamespaceState, inventory: Inventory) -> None:
    peer, chunk_map = inventory.peer, state.chunk_map
    if earlier := chunk_map.workers.get(peer.id):
        lose(state, earlier)
    if away := state.away.pop(peer.id, None):
        state.replicator.review_soon(away[1])  # it may have come back without them
    else:
        state.emit(SaveRecord(MemberRecord(peer.id)))
    state.unreported.discard(peer.id)
    worker = chunk_map.workers[peer.id] = ChunkServerState(peer, inventory.space, inventory.leaving)
    for chunk in inventory.damaged:
        _record_replica(state, worker, chunk, None)
    for chunk, size in inventory.chunks.items():
        _record_replica(state, worker, chunk, size)
    state.replicator.review_soon(chunk_map.all_chunks() if chunk_map.update_wanted() else worker.chunks)
    state.replicator.review_soon(worker.damaged)
    if worker.chunks:
        state.note(f"Worker {peer.name} holds {plural(len(worker.chunks), 'chunk')}.")
    if foreign := inventory.space.foreign_bytes:
        state.note(
            f"Worker {peer.name} also holds {format_size(foreign)} of another cluster's chunks, "
            "which are left alone. If this coordinator has lost its state, start it again with --restore."
        )


def lose(state: NamespaceState, worker: ChunkServerState) -> None:
    """Re-replication waits a while for the worker to return, except for a last replica or a drain."""
    chunk_map = state.chunk_map
    chunks = list(worker.chunks)
    for chunk in chunks:
        chunk_map.remove(worker, chunk)
    del chunk_map.workers[worker.peer.id]
    worker.successors.clear()
    chunk_map.update_wanted()
    state.away[worker.peer.id] = state.time + state.rejoin_wait, chunks
    state.replicator.lost(worker)
    state.replicator.review_soon(c for c in chunks if _is_at_risk(chunk_map.replicas_of(c)))


def _is_at_risk(holders: Sequence[ChunkServerState]) -> bool:
    return len(holders) <= 1 or any(worker.leaving for worker in holders)


def handle_report(state: NamespaceState, worker: ChunkServerState, report: ChunkReport) -> None:
    replicator = state.replicator
    match report:
        case Space():
            worker.space, worker.scheduled = report, 0
        case ChunkStored(chunk, size):
            if chunk not in worker.chunks:
                worker.record_arrival(size)
            if _record_replica(state, worker, chunk, size):
                merging.confirmed(state, worker, chunk)
                replicator.confirmed(worker, chunk)
            replicator.answered(worker, chunk)
        case Damaged(chunk):
            state.note(f"The copy of chunk {chunk} on {worker.peer.name} is damaged.")
            _record_replica(state, worker, chunk, None)
            replicator.answered(worker, chunk)
        case Dropped(chunks):
            for chunk in chunks:
                worker.deleting.discard(chunk)
                state.chunk_map.remove(worker, chunk)
                replicator.answered(worker, chunk)
        case CopyFailed(chunk, reason):
            if state.is_wanted(chunk):
                state.note(f"Worker {worker.peer.name} could not get a good copy of chunk {chunk}: {reason}")
            replicator.failed(worker, chunk, state.time)
        case Leave():
            worker.leaving = True
            state.chunk_map.update_wanted()
            if last := _last_replicas(state, worker):
                state.note(f"Worker {worker.peer.name} holds the last copy of {plural(len(last), 'chunk')}.")
            replicator.review_soon(worker.chunks)
            _release_if_drained(state, worker)


def tick(state: NamespaceState) -> None:
    for id, (deadline, chunks) in list(state.away.items()):
        if deadline <= state.time:
            del state.away[id]
            state.unreported.discard(id)
            state.emit(EraseRecord(id))
            state.replicator.review_soon(chunks)
    for worker in state.chunk_map.workers.values():
        if worker.leaving and not worker.load:
            _release_if_drained(state, worker)


def _record_replica(state: NamespaceState, worker: ChunkServerState, chunk: str, size: int | None) -> bool:
    """Record a reported replica, which is damaged if `size` is None. True if it counts as a good replica."""
    if chunk in worker.deleting:
        return False
    if extent_of(chunk) in state.upload_tracker.tombstones:
        state.delete(worker, chunk)
        return False
    if is_merged(chunk):
        merging.found(state, chunk)
    if size is None:
        state.chunk_map.remove(worker, chunk)
        worker.damaged[chunk] = None
        return False
    state.chunk_map.add(worker, chunk, size)
    return True


def _last_replicas(state: NamespaceState, worker: ChunkServerState) -> list[str]:
    replicas_of = state.chunk_map.replicas_of
    return [c for c in worker.chunks if all(w.leaving for w in replicas_of(c)) and state.is_wanted(c)]


def _release_if_drained(state: NamespaceState, worker: ChunkServerState) -> None:
    """Release a draining worker once it has handed over every chunk.

    If no other worker is left to take its chunks, the whole cluster is shutting down, so it is released too.
    """
    if worker.released:
        return
    # Chunks are handed over roughly in order, so from the end this search is short.
    needed = any(state.is_wanted(c) and not worker.has_handed_over(c) for c in reversed(worker.chunks))
    if not needed or not (state.chunk_map.staying() or state.unreported):
        worker.released = True
        state.send(worker, Release(len(_last_replicas(state, worker))))
