"""Questions about the store's state, which change nothing."""

from collections import Counter

from aiomr.store import limits
from aiomr.store import messages as m
from aiomr.store.names import StorePath, chunk_id, file_of, url_of
from aiomr.store.namespace import Node
from aiomr.store.records import File
from aiomr.store.state import State


def entry(path: StorePath, node: Node) -> m.Entry:
    if isinstance(node, File):
        return m.Entry(path, node.id, False, node.size, node.written)
    return m.Entry(path, node.id, True)


def listing(state: State, request: m.List) -> m.Entries:
    top = state.namespace.find(request.path)
    if request.recursive:
        return m.Entries([entry(path, node) for path, node in state.namespace.walk(top)])
    return m.Entries([entry((node.name,), node) for node in state.namespace.children(top)])


def locate(state: State, request: m.Locate) -> m.Located:
    positions = {worker: position for position, worker in enumerate(state.holdings.workers.values())}

    def layout(file: File) -> m.Layout:
        indexes = range(request.first, min(request.first + request.count, file.chunks))
        copies = (state.holdings.copies(chunk_id(file.id, index)) for index in indexes)
        return m.Layout(file.chunk_size, [[positions[worker] for worker in holders] for holders in copies])

    files = map(state.namespace.files.get, request.files)
    layouts = [layout(file) if file else None for file in files]
    return m.Located([worker.peer for worker in positions], layouts, bool(state.away))


def health(state: State) -> m.Health:
    """Takes time in proportion to the workers, not the chunks."""
    holdings = state.holdings
    workers = sorted(holdings.workers.values(), key=lambda worker: worker.peer.name)
    return m.Health(
        files=len(state.namespace.files),
        chunks=holdings.tally.total(),
        bytes=state.namespace.bytes,
        missing=holdings.tally[0],
        short=sum(holdings.tally[copies] for copies in range(1, holdings.wanted)),
        damaged=sum(holdings.is_listed(chunk) for worker in workers for chunk in worker.damaged),
        replicas=holdings.replicas,
        wanted=holdings.wanted,
        copying=len(state.repair.errands),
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


def unknown_chunks(state: State) -> list[str]:
    """Those of files that the journal has never heard of, or has forgotten."""
    files, uploads = state.namespace.files, state.ledger.uploads
    return [c for c in state.holdings.all_chunks() if file_of(c) not in files and file_of(c) not in uploads]


def findings(state: State) -> m.Findings:
    summary, unknown = health(state), unknown_chunks(state)
    troubles = _troubles(state) if summary.missing or summary.short or summary.damaged else []
    troubles.sort(key=lambda trouble: not trouble.missing)
    size = sum(worker.chunks[chunk] for chunk in unknown for worker in state.holdings.copies(chunk))
    return m.Findings(summary, troubles[: limits.PAGE], len(troubles), len(unknown), size)


def _troubles(state: State) -> list[m.Trouble]:
    holdings, troubles = state.holdings, []
    damaged = Counter(file_of(chunk) for worker in holdings.workers.values() for chunk in worker.damaged)
    for path, file in state.namespace.walk(state.namespace.find(())):
        if isinstance(file, File):
            counts = [len(holdings.copies(chunk_id(file.id, index))) for index in range(file.chunks)]
            faults = counts.count(0), sum(0 < count < holdings.wanted for count in counts), damaged[file.id]
            if any(faults):
                troubles.append(m.Trouble(url_of(path), file.chunks, *faults))
    return troubles
