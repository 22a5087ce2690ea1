"""Read-only queries of the namespace: listings, chunk locations, health and the fsck report."""

from collections import Counter

from aiomr.dfs import limits
from aiomr.dfs import protocol as m
from aiomr.dfs.namespace.directory_tree import Node
from aiomr.dfs.namespace.records import FileRecord
from aiomr.dfs.namespace.state import NamespaceState
from aiomr.dfs.paths import StorePath, chunk_id, file_of, url_of


def file_status(path: StorePath, node: Node) -> m.FileStatus:
    if isinstance(node, FileRecord):
        return m.FileStatus(path, node.id, False, node.size, node.written)
    return m.FileStatus(path, node.id, True)


def listing(state: NamespaceState, request: m.List) -> m.Listing:
    top = state.namespace.find(request.path)
    if request.recursive:
        return m.Listing([file_status(path, node) for path, node in state.namespace.walk(top)])
    return m.Listing([file_status((node.name,), node) for node in state.namespace.children(top)])


def locate(state: NamespaceState, request: m.Locate) -> m.Located:
    positions = {worker: position for position, worker in enumerate(state.chunk_map.workers.values())}

    def layout(file: FileRecord) -> m.Layout:
        indexes = range(request.first, min(request.first + request.count, file.chunks))
        chunks = (state.chunk_map.replicas_of(chunk_id(file.id, index)) for index in indexes)
        return m.Layout(file.chunk_size, [[positions[worker] for worker in holders] for holders in chunks])

    files = map(state.namespace.files.get, request.files)
    layouts = [layout(file) if file else None for file in files]
    return m.Located([worker.peer for worker in positions], layouts, bool(state.away))


def health(state: NamespaceState) -> m.Health:
    """Takes time in proportion to the workers, not the chunks."""
    chunk_map = state.chunk_map
    workers = sorted(chunk_map.workers.values(), key=lambda worker: worker.peer.name)
    return m.Health(
        files=len(state.namespace.files),
        chunks=chunk_map.replica_counts.total(),
        bytes=state.namespace.bytes,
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
    """Chunks of files that the journal never recorded, or no longer remembers."""
    files, uploads = state.namespace.files, state.upload_tracker.uploads
    return [c for c in state.chunk_map.all_chunks() if file_of(c) not in files and file_of(c) not in uploads]


def report(state: NamespaceState) -> m.FsckReport:
    summary, unknown = health(state), unknown_chunks(state)
    unhealthy = _unhealthy_files(state) if summary.missing or summary.short or summary.damaged else []
    unhealthy.sort(key=lambda file: not file.missing)
    size = sum(worker.chunks[chunk] for chunk in unknown for worker in state.chunk_map.replicas_of(chunk))
    return m.FsckReport(summary, unhealthy[: limits.PAGE], len(unhealthy), len(unknown), size)


def _unhealthy_files(state: NamespaceState) -> list[m.UnhealthyFile]:
    chunk_map, unhealthy = state.chunk_map, []
    damaged = Counter(file_of(chunk) for worker in chunk_map.workers.values() for chunk in worker.damaged)
    for path, file in state.namespace.walk(state.namespace.find(())):
        if isinstance(file, FileRecord):
            counts = [len(chunk_map.replicas_of(chunk_id(file.id, index))) for index in range(file.chunks)]
            faults = counts.count(0), sum(0 < count < chunk_map.wanted for count in counts), damaged[file.id]
            if any(faults):
                unhealthy.append(m.UnhealthyFile(url_of(path), file.chunks, *faults))
    return unhealthy
