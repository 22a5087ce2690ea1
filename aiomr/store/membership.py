"""Workers that join the store, report on their chunks, drain and go."""

from aiomr.store.holdings import Holder
from aiomr.store.messages import Damaged, Dropped, Failed, Holding, Inventory, Leave, Release, Report, Space
from aiomr.store.names import file_of
from aiomr.store.records import Erase, Member, Save
from aiomr.store.state import State
from aiomr.units import format_size, plural


def join(state: State, inventory: Inventory) -> None:
    peer, holdings = inventory.peer, state.holdings
    if earlier := holdings.workers.get(peer.id):
        lose(state, earlier)
    if away := state.away.pop(peer.id, None):
        state.repair.review_soon(away[1])  # it may have come back without them
    else:
        state.emit(Save(Member(peer.id)))
    state.unheard.discard(peer.id)
    worker = holdings.workers[peer.id] = Holder(peer, inventory.space, inventory.leaving)
    for chunk in inventory.damaged:
        _take_in(state, worker, chunk, None)
    for chunk, size in inventory.chunks.items():
        _take_in(state, worker, chunk, size)
    state.repair.review_soon(holdings.all_chunks() if holdings.recount() else worker.chunks)
    state.repair.review_soon(worker.damaged)
    if worker.chunks:
        state.note(f"Worker {peer.name} holds {plural(len(worker.chunks), 'chunk')}.")
    if foreign := inventory.space.foreign_bytes:
        state.note(
            f"Worker {peer.name} also holds {format_size(foreign)} of another cluster's chunks, "
            "which are left alone. If this coordinator has lost its state, start it again with --restore."
        )


def lose(state: State, worker: Holder) -> None:
    """Repair gives it a while to come back, except for chunks that are down to one copy."""
    holdings = state.holdings
    chunks = list(worker.chunks)
    for chunk in chunks:
        holdings.remove(worker, chunk)
    del holdings.workers[worker.peer.id]
    holdings.recount()
    state.away[worker.peer.id] = state.time + state.absence, chunks
    state.repair.lost(worker)
    state.repair.review_soon(c for c in chunks if sum(not w.leaving for w in holdings.copies(c)) <= 1)


def hear(state: State, worker: Holder, report: Report) -> None:
    repair = state.repair
    match report:
        case Space():
            worker.space, worker.promised = report, 0
        case Holding(chunk, size):
            if chunk not in worker.chunks:
                worker.took(size)
            if _take_in(state, worker, chunk, size):
                repair.confirmed(worker, chunk)
            repair.answered(worker, chunk)
        case Damaged(chunk):
            state.note(f"The copy of chunk {chunk} on {worker.peer.name} is damaged.")
            _take_in(state, worker, chunk, None)
            repair.answered(worker, chunk)
        case Dropped(chunks):
            for chunk in chunks:
                worker.deleting.discard(chunk)
                state.holdings.remove(worker, chunk)
                repair.answered(worker, chunk)
        case Failed(chunk, reason):
            if state.is_wanted(chunk):
                state.note(f"Worker {worker.peer.name} could not get a good copy of chunk {chunk}: {reason}")
            repair.failed(worker, chunk, state.time)
        case Leave():
            worker.leaving = True
            state.holdings.recount()
            if last := _last_copies(state, worker):
                state.note(f"Worker {worker.peer.name} holds the last copy of {plural(len(last), 'chunk')}.")
                repair.review_soon(last)
            _consider_release(state, worker)


def tick(state: State) -> None:
    for id, (deadline, chunks) in list(state.away.items()):
        if deadline <= state.time:
            del state.away[id]
            state.unheard.discard(id)
            state.emit(Erase(id))
            state.repair.review_soon(chunks)
    for worker in state.holdings.workers.values():
        if worker.leaving and not worker.load:
            _consider_release(state, worker)


def _take_in(state: State, worker: Holder, chunk: str, size: int | None) -> bool:
    """Learn of a copy, which is damaged if it has no size. Says whether it counts."""
    if chunk in worker.deleting:
        return False
    if file_of(chunk) in state.ledger.condemned:
        state.delete(worker, chunk)
        return False
    if size is None:
        state.holdings.remove(worker, chunk)
        worker.damaged[chunk] = None
        return False
    state.holdings.add(worker, chunk, size)
    return True


def _last_copies(state: State, worker: Holder) -> list[str]:
    copies = state.holdings.copies
    return [c for c in worker.chunks if all(w.leaving for w in copies(c)) and state.is_wanted(c)]


def _consider_release(state: State, worker: Holder) -> None:
    """With nobody left to take its chunks, the whole cluster is being shut down, and it may go with them."""
    if worker.released:
        return
    last = _last_copies(state, worker)
    if not last or not (state.holdings.staying() or state.unheard):
        worker.released = True
        state.send(worker, Release(len(last)))
