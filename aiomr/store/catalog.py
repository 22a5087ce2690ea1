"""The coordinator's side of the store, as a pure state machine: no I/O, clock or randomness."""

import errno
from collections.abc import Sequence

from aiomr.store import events, limits, membership, placement, survey
from aiomr.store import messages as m
from aiomr.store.events import Command, ExpectClient
from aiomr.store.names import TEMPORARY, StorePath, chunk_id, file_of, in_temporary, url_of
from aiomr.store.namespace import refusal
from aiomr.store.records import Record
from aiomr.store.state import State

_GIVEN_UP = "The upload was given up, because its writer was out of touch for too long"


class Catalog:
    def __init__(
        self, records: Sequence[Record], replicas: int, chunk_size: int, worker_timeout: float
    ) -> None:
        """`records` is the journal's, oldest first."""
        absence = min(max(worker_timeout, limits.ABSENCE[0]), limits.ABSENCE[1])
        self.state = State(records, replicas, chunk_size, absence)
        self._now: float | None = None
        for directory in self.state.namespace.children(self.state.namespace.find((TEMPORARY,))):
            self.state.emit(ExpectClient(directory.name))

    def health(self) -> m.Health:
        return survey.health(self.state)

    def handle(self, event: events.Event, now: float) -> list[Command]:
        state = self._at(now)
        match event:
            case events.Tick():
                self._tick()
            case events.Joined(inventory):
                membership.join(state, inventory)
            case events.Reported(id, report) if worker := state.holdings.workers.get(id):
                load = worker.load
                membership.hear(state, worker, report)
                if worker.load < load:
                    state.repair.dispatch(state.time, limits.GLANCE)
            case events.Lost(id) if worker := state.holdings.workers.get(id):
                membership.lose(state, worker)
            case events.HungUp(connection):
                state.ledger.let_go(connection, state.time + 3 * state.absence)
            case events.LeaseEnded(client):
                state.namespace.remove((TEMPORARY, client))
        return state.take_commands()

    def answer(self, request: m.Request, connection: int, now: float) -> tuple[m.Message, list[Command]]:
        """The reply, which must wait until the commands' records are durable."""
        state = self._at(now)
        try:
            reply = self._answer(request, connection) or m.Ok()
        except OSError as error:
            reply = m.Error(
                errno.errorcode[error.errno or errno.EIO], error.strerror or "", error.filename or ""
            )
        return reply, state.take_commands()

    def _at(self, now: float) -> State:
        if self._now is not None:
            self.state.time += min(max(now - self._now, 0), limits.MAX_STEP)
        self._now = now
        return self.state

    def _tick(self) -> None:
        state = self.state
        for file in state.ledger.overdue(state.time):
            state.condemn(file)
        membership.tick(state)
        if not state.unheard:
            state.repair.tick(state.time, may_balance=not state.away)

    def _answer(self, request: m.Request, connection: int) -> m.Message | None:
        state = self.state
        match request:
            case m.Stat(path):
                node = state.namespace.find(path)
                return m.Entries([survey.entry((), node)] if node else [])
            case m.List():
                return survey.listing(state, request)
            case m.Locate():
                return survey.locate(state, request)
            case m.GetHealth():
                return self.health()
            case m.Audit(delete_unknown):
                return self._audit(delete_unknown)
            case m.Begin():
                return self._begin(request, connection)
            case m.Place():
                return self._place(request)
            case m.Resume(files):
                for file in filter(state.ledger.uploads.__contains__, files):
                    state.ledger.hold(file, connection)
            case m.Abandon(files):
                for file in filter(state.ledger.uploads.__contains__, files):
                    state.condemn(file)
            case _ if request.token not in state.ledger.answered:
                return self._change(request)
        return None

    def _change(self, request: m.Change) -> m.Later | None:
        state, made = self.state, StorePath()
        match request:
            case m.MakeDirectories(token, made):
                state.namespace.make_directories(made, token)
            case m.Rename(token, source, made, replace, parents):
                state.namespace.rename(source, made, replace, parents, token)
            case m.Remove(_, path):
                state.namespace.remove(path)
            case m.Commit(destination=m.Destination(made)):
                if later := self._commit(request):
                    return later
        state.ledger.answer(request.token)
        if in_temporary(made) and len(made) > 1:
            state.emit(ExpectClient(made[1]))
        return None

    def _begin(self, request: m.Begin, connection: int) -> m.Begun:
        state = self.state
        state.namespace.check(request.destination)
        if any(file in state.ledger.condemned or file in state.namespace.files for file in request.files):
            raise refusal(errno.ESTALE, request.destination.path, _GIVEN_UP)
        for file in request.files:
            state.ledger.hold(file, connection)
        return m.Begun(state.chunk_size)

    def _place(self, request: m.Place) -> m.Pipeline | m.Later:
        state, holdings = self.state, self.state.holdings
        if file_of(request.chunk) not in state.ledger.uploads:
            raise OSError(errno.ESTALE, _GIVEN_UP)
        holders = [holdings.workers[id] for id in request.stored if id in holdings.workers]
        able = [
            w for id, w in holdings.workers.items() if id not in request.failed and w.has_room(request.size)
        ]
        needed = holdings.replicas - len(holders)
        chosen = placement.targets(request.chunk, able, holders, needed, request.near)
        if len(chosen) < needed and state.unheard:
            return m.Later("workers have yet to report since the coordinator started")
        if not request.stored and not holdings.staying():
            return m.Later("the cluster has no worker")
        for worker in chosen:
            worker.promised += request.size
        return m.Pipeline([worker.peer for worker in chosen])

    def _commit(self, commit: m.Commit) -> m.Later | None:
        """A file appears only when workers themselves have reported all of it."""
        state, top = self.state, commit.destination.path
        for item in commit.items:
            if item.file is None:
                continue
            if item.file not in state.ledger.uploads:
                raise refusal(errno.ESTALE, top + item.path, _GIVEN_UP)
            for index, offset in enumerate(range(0, item.size, commit.chunk_size)):
                chunk, size = chunk_id(item.file, index), min(commit.chunk_size, item.size - offset)
                if not any(worker.chunks[chunk] == size for worker in state.holdings.copies(chunk)):
                    return m.Later(f"no live worker holds chunk {index} of {url_of(top + item.path)}")
        for file in state.namespace.add(commit):
            state.ledger.close(file.id)
            state.holdings.list_file(file)
            state.repair.review_soon(state.holdings.chunks_of(file.id))
        return None

    def _audit(self, delete_unknown: bool) -> m.Findings:
        findings = survey.findings(self.state)
        if delete_unknown:
            for file in dict.fromkeys(map(file_of, survey.unknown_chunks(self.state))):
                self.state.condemn(file)
        return findings
