"""The namespace manager: the store's decisions, as a pure state machine with no I/O, clock or randomness."""

import errno
from collections.abc import Sequence

from aiomr.dfs import limits
from aiomr.dfs import protocol as m
from aiomr.dfs.namespace import events, fsck, membership, merging, queries
from aiomr.dfs.namespace import replica_placement as placement
from aiomr.dfs.namespace.directory_tree import check_items, path_error
from aiomr.dfs.namespace.events import DfsCommand, ExpectClient
from aiomr.dfs.namespace.permissions import PermissionChecker
from aiomr.dfs.namespace.records import ExtentRecord, FileRecord, NamespaceRecord, SaveRecord
from aiomr.dfs.namespace.state import NamespaceState
from aiomr.dfs.paths import TEMPORARY, StorePath, chunk_id, extent_of, in_temporary, url_of
from aiomr.protocol.users import User

_GIVEN_UP = "The upload was given up, because its writer was out of touch for too long"
_FORGOTTEN = "The coordinator has no record of the append. Look at the file to see whether it has landed"


class NamespaceManager:
    def __init__(
        self,
        records: Sequence[NamespaceRecord],
        replicas: int,
        chunk_size: int,
        worker_timeout: float,
        superuser: str,
    ) -> None:
        """`records` come from the journal, oldest first."""
        self._superuser = superuser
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
        self, request: m.NamespaceRequest, user: User, connection: int, now: float
    ) -> tuple[m.DfsMessage, list[DfsCommand]]:
        """The reply, which must wait until the commands' records are durable. For a Backup it is only Ok."""
        state, reply = self._advance_clock(now), None
        try:
            if not self._has_been_applied(request):
                checker = PermissionChecker(state.namespace, user, self._superuser)
                checker.check(request)
                reply = self._answer(request, checker, connection)
        except OSError as error:
            reply = queries.as_reply(error)
        return reply or m.Ok(), state.take_commands()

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
            merging.tick(state)

    def _has_been_applied(self, request: m.NamespaceRequest) -> bool:
        """An append is known by its extent, which is remembered for far longer than a token is."""
        tracker = self.state.upload_tracker
        if isinstance(request, m.Commit) and request.destination.append:
            extents = (item.file or "" for item in request.items)
            return any(self.state.chunk_map.has_extent(e) or tracker.tombstones.get(e) for e in extents)
        return isinstance(request, m.Change) and request.token in tracker.answered

    def _answer(
        self, request: m.NamespaceRequest, checker: PermissionChecker, connection: int
    ) -> m.DfsMessage | None:
        state = self.state
        match request:
            case m.Stat():
                return queries.status(state, request, checker)
            case m.List():
                return queries.listing(state, request, checker)
            case m.Locate():
                return queries.locate(state, request)
            case m.GetHealth():
                return self.health()
            case m.Fsck(delete_unknown):
                return self._run_fsck(delete_unknown, checker)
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
            case m.Commit(destination=m.Destination(append=True)):
                return self._append(request, checker.user)
            case m.CheckRemoval() | m.Backup():
                pass  # there is only the permission to check
            case _:
                return self._change(request, checker.user)
        return None

    def _change(self, request: m.Change, user: User) -> m.RetryLater | None:
        state, made = self.state, StorePath()
        match request:
            case m.MakeDirectories(token, made, like):
                state.namespace.make_directories(made, token, user, like)
            case m.Rename(target=made):
                state.namespace.rename(request, user)
            case m.Remove(_, path):
                state.namespace.remove(path)
            case m.SetAccess():
                state.namespace.set_access(request)
            case m.InheritAccess():
                state.namespace.inherit_access(request, user)
            case m.Commit(destination=m.Destination(made)):
                if later := self._await_chunks(request):
                    return later
                self._add(request, user)
        state.upload_tracker.answer(request.token)
        if in_temporary(made) and len(made) > 1:
            state.emit(ExpectClient(made[1]))
        return None

    def _begin(self, request: m.Begin, connection: int) -> m.Begun:
        state = self.state
        state.namespace.check(request.destination)
        if any(f in state.upload_tracker.tombstones or state.chunk_map.has_extent(f) for f in request.files):
            raise path_error(errno.ESTALE, request.destination.path, _GIVEN_UP)
        for file in request.files:
            state.upload_tracker.hold(file, connection)
        return m.Begun(state.chunk_size)

    def _place(self, request: m.Place) -> m.WritePipeline | m.RetryLater:
        state, chunk_map = self.state, self.state.chunk_map
        if extent_of(request.chunk) not in state.upload_tracker.uploads:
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

    def _await_chunks(self, commit: m.Commit) -> m.RetryLater | None:
        """An upload appears only when the workers themselves have reported every chunk of it."""
        state, top = self.state, commit.destination.path
        for item in commit.items:
            if item.file is None:
                continue
            if item.file not in state.upload_tracker.uploads:
                is_forgotten = commit.destination.append and item.file not in state.upload_tracker.tombstones
                raise path_error(errno.ESTALE, top + item.path, _FORGOTTEN if is_forgotten else _GIVEN_UP)
            for index, offset in enumerate(range(0, item.size, commit.chunk_size)):
                chunk, size = chunk_id(item.file, index), min(commit.chunk_size, item.size - offset)
                if not any(worker.chunks[chunk] == size for worker in state.chunk_map.replicas_of(chunk)):
                    return m.RetryLater(f"no live worker holds chunk {index} of {url_of(top + item.path)}")
        return None

    def _add(self, commit: m.Commit, user: User) -> None:
        for file in self.state.namespace.add(commit, user):
            self.state.list_extent(file.first_extent)

    def _append(self, commit: m.Commit, user: User) -> m.RetryLater | None:
        state, destination = self.state, commit.destination
        if destination.is_directory or destination.replace or in_temporary(destination.path):
            raise path_error(errno.EINVAL, destination.path, "Only a lasting file can be appended to")
        check_items(commit)
        if later := self._await_chunks(commit):
            return later
        state.namespace.check(destination)
        [item], file = commit.items, state.namespace.find(destination.path)
        assert item.file
        if not isinstance(file, FileRecord):
            self._add(commit, user)
        elif not item.size:
            state.tombstone(item.file, was_committed=True)
        elif len(appended := state.appended.setdefault(file.id, [])) < limits.MAX_EXTENTS:
            offset = state.last_extent(file).end
            extent = ExtentRecord(
                item.file, file.id, offset, item.size, commit.chunk_size, commit.written, state.generation
            )
            appended.append(extent)
            state.emit(SaveRecord(extent))
            state.list_extent(extent)
            state.fragmented[file.id] = None
        else:
            text = f"A file holds at most {limits.MAX_EXTENTS:,} appends that are not merged. Start another"
            raise path_error(errno.EFBIG, destination.path, text)
        return None

    def _run_fsck(self, delete_unknown: bool, checker: PermissionChecker) -> m.FsckReport:
        report = fsck.report(self.state, checker)
        if delete_unknown:
            for extent in dict.fromkeys(map(extent_of, fsck.unknown_chunks(self.state))):
                self.state.tombstone(extent)
        return report
