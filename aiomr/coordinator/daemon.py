"""The coordinator daemon: starts its services, accepts connections and routes their requests."""

import asyncio
import logging
import sqlite3
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from aiomr.coordinator import wheel_store
from aiomr.coordinator.client_requests import ClientRequest, ClientRequests
from aiomr.coordinator.dispatcher import Dispatcher
from aiomr.coordinator.journal import Journal
from aiomr.coordinator.wheel_store import WheelRequest
from aiomr.coordinator.worker_sessions import WorkerSessions
from aiomr.dfs.protocol import DfsRequest, Health
from aiomr.errors import ClusterError, UsageError
from aiomr.filesystem import try_lock
from aiomr.machine import remedy
from aiomr.net.address import Address
from aiomr.net.background import BackgroundTasks, restarting
from aiomr.net.cluster_key import Key
from aiomr.net.connection import Connection, Rejected
from aiomr.net.endpoints import Listener
from aiomr.protocol.messages import GetHost, Register, Relay
from aiomr.scheduler.events import TICK_INTERVAL, Tick

if TYPE_CHECKING:
    from aiomr.coordinator.dfs_service import DfsOptions, DfsService

_Request = GetHost | Register | Relay | ClientRequest | WheelRequest | DfsRequest

JOURNAL_CHECK_INTERVAL = 1.0

log = logging.getLogger("aiomr.coordinator")


class Coordinator:
    """Serves inside `async with`. Leaving is no different from a crash: the next start resumes the jobs."""

    def __init__(
        self,
        listen: Address,
        key: Key,
        state_dir: Path,
        worker_timeout: float = 10.0,
        dfs_options: "DfsOptions | None" = None,
        *,
        embedded: bool = False,
    ) -> None:
        """An `embedded` one never restarts, so it need not sync. It has no store, and no remote worker."""
        self.address = listen
        self.worker_command = ""  # that adds a worker; set by whoever knows how the key was named
        self._key = key
        self._state_dir = state_dir
        self._worker_timeout = worker_timeout
        self._dfs_options = dfs_options
        self._dfs: DfsService | None = None
        self._embedded = embedded
        self._setting = "TMPDIR" if embedded else "--state-dir"  # what the user changes to move `state_dir`

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            try:
                self._open_state(stack)
            except (OSError, sqlite3.Error) as error:
                raise UsageError(
                    f"Cannot keep the journal in {self._state_dir}: {getattr(error, 'strerror', error)}.",
                    remedy(error, self._setting),
                ) from None
            listener = Listener(self.address, self._key, self._serve)
            stack.push_async_callback(listener.close)
            self.address, self.is_loopback = listener.address, listener.is_loopback
            dial_back_key = None if self._embedded else self._key
            self._workers = WorkerSessions(
                self.dispatcher, self._dfs, listener, dial_back_key, self._worker_timeout
            )
            background = BackgroundTasks()
            stack.push_async_callback(background.stop)
            background.start(restarting(self._tick, "the coordinator's clock"))
            if not self._embedded:
                background.start(restarting(self._watch_journal, "checking the journal"))
                self._start_snapshots(background)
            # Runs first on exit, so that closing connections are not taken for lost workers.
            stack.callback(self.dispatcher.halt)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def serve_forever(self) -> None:
        """Raises if the coordinator cannot go on."""
        cause = await asyncio.shield(self.dispatcher.halted)
        if isinstance(cause, sqlite3.Error):
            raise ClusterError(
                f"Cannot write the journal in {self._state_dir}: {cause}.",
                remedy(cause, self._setting)
                if self._embedded
                else "Mend that and start the coordinator again; it will resume its jobs.",
            )
        if cause:
            raise cause

    def health(self) -> Health:
        """The health of the replicated store."""
        assert self._dfs
        return self._dfs.health()

    def _open_state(self, stack: AsyncExitStack) -> None:
        self._state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = try_lock(self._state_dir / "lock")
        if lock is None:
            raise UsageError(
                f"Another coordinator is running on {self._state_dir}.",
                "Use that one, or give this one its own --state-dir and --listen.",
            )
        stack.enter_context(lock)
        sync = not self._embedded
        journal = stack.enter_context(closing(Journal(self._state_dir / "journal.db", sync=sync)))
        self.dispatcher = Dispatcher(journal, self._state_dir / "bundles", self._worker_timeout)
        self._requests = ClientRequests(self.dispatcher, self._setting, sync=sync)
        if not self._embedded:
            from aiomr.coordinator.dfs_service import DfsOptions, DfsService

            self._dfs = DfsService(self.dispatcher, self._dfs_options or DfsOptions(), self._worker_timeout)

    def _start_snapshots(self, background: BackgroundTasks) -> None:
        from aiomr.coordinator.dfs_snapshots import Snapshots

        if self._dfs and (options := self._dfs_options) and options.snapshot_dir:
            snapshots = Snapshots(self._dfs, options.snapshot_dir)
            background.start(restarting(partial(snapshots.run, options.snapshot_interval), "snapshots"))

    async def _watch_journal(self) -> None:
        """SQLite goes on writing to a file that has been deleted, and says nothing."""
        while (self._state_dir / "journal.db").exists():
            await asyncio.sleep(JOURNAL_CHECK_INTERVAL)
        log.error(
            "The journal in %s has been deleted, so a restart will forget every job and stored file. "
            "Run `aiomr fs backup FILE` now, and start the coordinator again with --restore FILE.",
            self._state_dir,
        )

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_INTERVAL)
            self.dispatcher.tell(Tick())
            if self._dfs:
                self._dfs.tick()
            self.dispatcher.flush()  # also commits what tasks have printed

    async def _serve(self, connection: Connection) -> None:
        try:
            while True:
                # Clients keep idle connections for their next request.
                message = await connection.receive(_Request, None)
                if isinstance(message, Register):
                    await self._workers.serve(connection, message)
                elif isinstance(message, GetHost):
                    connection.send(self._workers.host(connection))
                elif isinstance(message, ClientRequest):
                    await self._requests.answer(connection, message)
                elif isinstance(message, Relay):
                    await self._workers.relay(connection, message.address)
                elif isinstance(message, WheelRequest):
                    await wheel_store.answer(self._state_dir / "wheels", connection, message)
                elif self._dfs:
                    await self._dfs.answer(connection, message)
                else:
                    raise Rejected("An embedded cluster has no store.")
                await connection.drain()  # or replies pile up for a client that asks without reading
        finally:
            if self._dfs:
                self._dfs.disconnected(connection)
