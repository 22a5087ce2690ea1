"""The store's health, and the report of fsck."""

from collections import Counter

from aiomr.dfs import limits
from aiomr.dfs import protocol as m
from aiomr.dfs.namespace.permissions import PermissionChecker
from aiomr.dfs.namespace.records import FileRecord
from aiomr.dfs.namespace.state import NamespaceState
from aiomr.dfs.paths import extent_of, url_of


def health(state: NamespaceState) -> m.Health:
    """Takes time in proportion to the workers, not the chunks."""
    chunk_map = state.chunk_map
    workers = sorted(chunk_map.workers.values(), key=lambda worker: worker.peer.name)
    return m.Health(
        files=len(state.namespace.files),
        chunks=chunk_map.replica_counts.total(),
        bytes=state.bytes,
        missing=chunk_map.replica_counts[0],
        short=sum(chunk_map.replica_counts[count] for count in range(1, chunk_map.wanted)),
        damaged=sum(chunk_map.is_listed(chunk) for worker in workers for chunk in worker.damaged),
        replicas=chunk_map.replicas,
        wanted=chunk_map.wanted,
        copying=len(state.replicator.pending),
        awaited=len(state.away),
        workers=[
            m.WorkerUse(
                w.peer,
                len(w.chunks),
                w.used,
                w.space.free,
                w.space.capacity,
                w.space.foreign_bytes,
                w.leaving,
            )
            for w in workers
        ],
    )


def unknown_chunks(state: NamespaceState) -> list[str]:
    """Chunks of extents that the journal never recorded, or no longer remembers."""
    return [chunk for chunk in state.chunk_map.all_chunks() if not state.is_known(extent_of(chunk))]


def report(state: NamespaceState, checker: PermissionChecker) -> m.FsckReport:
    summary, unknown = health(state), unknown_chunks(state)
    unhealthy = _unhealthy_files(state) if summary.missing or summary.short or summary.damaged else []
    shown = [trouble for file, trouble in unhealthy if checker.may_see(file)]
    shown.sort(key=lambda file: not file.missing)
    size = sum(worker.chunks[chunk] for chunk in unknown for worker in state.chunk_map.replicas_of(chunk))
    return m.FsckReport(summary, shown[: limits.PAGE], len(unhealthy), len(unknown), size)


def _unhealthy_files(state: NamespaceState) -> list[tuple[FileRecord, m.UnhealthyFile]]:
    chunk_map, unhealthy = state.chunk_map, []
    damaged = Counter(extent_of(chunk) for worker in chunk_map.workers.values() for chunk in worker.damaged)
    for path, file in state.namespace.walk(state.namespace.find(())):
        if isinstance(file, FileRecord):
            extents = state.extents(file)
            counts = [count for extent in extents for count in chunk_map.counts(extent)]
            short = sum(0 < count < chunk_map.wanted for count in counts)
            if any(faults := (counts.count(0), short, sum(damaged[extent.id] for extent in extents))):
                unhealthy.append((file, m.UnhealthyFile(url_of(path), len(counts), *faults)))
    return unhealthy
