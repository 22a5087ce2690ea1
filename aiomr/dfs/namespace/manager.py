"""The namespace manager: the store's decisions, as a pure state machine with no I/O, clock or randomness."""

import errno
from collections.abc import Sequence

from aiomr.dfs import limits
from aiomr.dfs import protocol as m
from aiomr.dfs.namespace import events, fsck, membership
from aiomr.dfs.namespace import replica_placement as placement
from aiomr.dfs.namespace.directory_tree import path_error
from aiomr.dfs.namespace.events import DfsCommand, ExpectClient
from aiomr.dfs.namespace.records import NamespaceRecord
from aiomr.dfs.namespace.state import NamespaceState
from aiomr.dfs.paths import TEMPORARY, StorePath, chunk_id, file_of, in_temporary, url_of

_GIVEN_UP = "The upload was given up, because its writer was out of touch for too long"


class NamespaceManager:
    def __init__(
        self, records: Sequence[NamespaceRecord], replicas: int, chunk_size: int, worker_timeout: float
    ) -> None:
        """`records` come from the journal, oldest first."""
        rejoin_wait = min(max(worker_timeout, limits.REJOIN_WAIT[0]), limits.REJOIN_WAIT[1])
        self.state = NamespaceState(records, replicas, chunk_size, rejoin_wait)
        self._now: float | None = None
        for directory in self.state.namespace.children(self.state.namespace.find((TEMPORARY,))):
            self.state.emit(ExpectClient(directory.name))

    def health(self) -> m.Health:
        return fsck.health(self.state)

    def handle(self, event: events.DfsEvent, now: float) -> list[DfsCommand]:
        state = self._advance_clock(now)
        match event:
            case events.DfsTick():
                self._tick()
            case events.ChunkServerJoined(inventory):
                membership.join(state, inventory)
            case events.ChunkServerReported(id, report) if worker := state.chunk_map.workers.get(id):
                load = worker.load
                membership.handle_report(state, worker, report)
                if worker.load < load:
                    state.replicator.dispatch(state.time, limits.SHORT_LOOKAHEAD)
            case events.ChunkServerLost(id) if worker := state.chunk_map.workers.get(id):
                membership.lose(state, worker)
            case events.ClientDisconnected(connection):
                state.upload_tracker.disconnect(connection, state.time + 3 * state.rejoin_wait)
            case events.ClientExpired(client):
                state.namespace.remove((TEMPORARY, client))
        return state.take_commands()

    def answer(
        self, request: m.NamespaceRequest, connection: int, now: float
    ) -> tuple[m.DfsMessage, list[DfsCommand]]:
        """The reply, which must wait until the commands' records are durable."""
        state = self._advance_clock(now)
        try:
            reply = self._answer(request, connection) or m.Ok()
        except OSError as error:
            reply = m.Error(
                errno.errorcode[error.errno or errno.EIO], error.strerror or "", error.filename or ""
            )
        return reply, state.take_commands()

    def _advance_clock(self, now: float) -> NamespaceState:
        if self._now is not None:
            self.state.time += min(max(now - self._now, 0), limits.MAX_STEP)
        self._now = now
        return self.state

    def _tick(self) -> None:
        state = self.state
        for file in state.upload_tracker.overdue(state.time):
            state.tombstone(file)
        membership.tick(state)
        if not state.unreported:
            state.replicator.tick(state.time, may_balance=not state.away)

    def _answer(self, request: m.NamespaceRequest, connection: int) -> m.DfsMessage | None:
        state = self.state
        match request:
            case m.Stat(path):
                node = state.namespace.find(path)
                return m.Listing([fsck.file_status((), node)] if node else [])
            case m.List():
                return fsck.listing(state, request)
            case m.Locate():
                return fsck.locate(state, request)
            case m.GetHealth():
                return self.health()
            case m.Fsck(delete_unknown):
                return self._run_fsck(delete_unknown)
            case m.Begin():
                return self._begin(request, connection)
            case m.Place():
                return self._place(request)
            case m.Resume(files):
                for file in filter(state.upload_tracker.uploads.__contains__, files):
                    state.upload_tracker.hold(file, connection)
            case m.Abandon(files):
                for file in filter(state.upload_tracker.uploads.__contains__, files):
                    state.tombstone(file)
            case _ if request.token not in state.upload_tracker.answered:
                return self._change(request)
        return None

    def _change(self, request: m.Change) -> m.RetryLater | None:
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
        state.upload_tracker.answer(request.token)
        if in_temporary(made) and len(made) > 1:
            state.emit(ExpectClient(made[1]))
        return None

    def _begin(self, request: m.Begin, connection: int) -> m.Begun:
        state = self.state
        state.namespace.check(request.destination)
        if any(
            file in state.upload_tracker.tombstones or file in state.namespace.files for file in request.files
        ):
            raise path_error(errno.ESTALE, request.destination.path, _GIVEN_UP)
        for file in request.files:
            state.upload_tracker.hold(file, connection)
        return m.Begun(state.chunk_size)

    def _place(self, request: m.Place) -> m.WritePipeline | m.RetryLater:
        state, chunk_map = self.state, self.state.chunk_map
        if file_of(request.chunk) not in state.upload_tracker.uploads:
            raise OSError(errno.ESTALE, _GIVEN_UP)
        holders = [chunk_map.workers[id] for id in request.stored if id in chunk_map.workers]
        eligible = [
            w for id, w in chunk_map.workers.items() if id not in request.failed and w.has_room(request.size)
        ]
        needed = chunk_map.replicas - len(holders)
        chosen = placement.targets(request.chunk, eligible, holders, needed, request.near)
        if len(chosen) < needed and state.unreported:
            return m.RetryLater("workers have yet to report since the coordinator started")
        if not request.stored and not chunk_map.staying():
            return m.RetryLater("the cluster has no worker")
        for worker in chosen:
            worker.scheduled += request.size
        return m.WritePipeline([worker.peer for worker in chosen])

    def _commit(self, commit: m.Commit) -> m.RetryLater | None:
        """A file appears only when the workers themselves have reported every chunk of it."""
        state, top = self.state, commit.destination.path
        for item in commit.items:
            if item.file is None:
                continue
            if item.file not in state.upload_tracker.uploads:
                raise path_error(errno.ESTALE, top + item.path, _GIVEN_UP)
            for index, offset in enumerate(range(0, item.size, commit.chunk_size)):
                chunk, size = chunk_id(item.file, index), min(commit.chunk_size, item.size - offset)
                if not any(worker.chunks[chunk] == size for worker in state.chunk_map.replicas_of(chunk)):
                    return m.RetryLater(f"no live worker holds chunk {index} of {url_of(top + item.path)}")
        for file in state.namespace.add(commit):
            state.upload_tracker.close(file.id)
            state.chunk_map.list_file(file)
            state.replicator.review_soon(state.chunk_map.chunks_of(file.id))
        return None

    def _run_fsck(self, delete_unknown: bool) -> m.FsckReport:
        report = fsck.report(self.state)
        if delete_unknown:
            for file in dict.fromkeys(map(file_of, fsck.unknown_chunks(self.state))):
                self.state.tombstone(file)
        return report
