"""Puts the coordinator's parts together."""

import asyncio
import sqlite3
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import Self

from aiomr.coordinator.hub import Hub
from aiomr.coordinator.journal import Journal
from aiomr.coordinator.requests import Request, Requests
from aiomr.coordinator.snapshots import Snapshots
from aiomr.coordinator.store import Store, StoreOptions, StoreRequest
from aiomr.coordinator.workers import WorkerSessions
from aiomr.errors import ClusterError, UsageError
from aiomr.locks import try_lock
from aiomr.net.address import Address
from aiomr.net.background import Background
from aiomr.net.connection import Connection
from aiomr.net.endpoints import Listener
from aiomr.net.key import Key
from aiomr.net.messages import Register
from aiomr.scheduler.events import TICK_INTERVAL, Tick
from aiomr.store import events as store_events
from aiomr.store.messages import Health

_Opening = Register | Request | StoreRequest


class Coordinator:
    """Serves inside `async with`. Leaving is no different from a crash: the next start resumes the jobs."""

    def __init__(
        self,
        listen: Address,
        key: Key,
        state_dir: Path,
        worker_timeout: float = 10.0,
        store: StoreOptions | None = None,
        *,
        embedded: bool = False,
    ) -> None:
        """An `embedded` one never restarts, so it need not sync, and its workers are in its own process."""
        self.address = listen
        self._key = key
        self._state_dir = state_dir
        self._worker_timeout = worker_timeout
        self._store_options = store or StoreOptions()
        self._embedded = embedded

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._claim_state_dir(stack)
            sync = not self._embedded
            journal = stack.enter_context(closing(Journal(self._state_dir / "journal.db", sync=sync)))
            self.hub = Hub(journal, self._state_dir / "bundles", self._worker_timeout)
            self._workers = WorkerSessions(
                self.hub, None if self._embedded else self._key, self._worker_timeout
            )
            self._requests = Requests(self.hub, sync=sync)
            self._store = Store(self.hub, options := self._store_options, self._worker_timeout)
            snapshots = Snapshots(self._store, options.snapshot_dir) if options.snapshot_dir else None
            listener = Listener(self.address, self._key, self._serve)
            stack.push_async_callback(listener.close)
            self.address = listener.address
            background = Background()
            stack.push_async_callback(background.stop)
            background.start(self._tick())
            if snapshots:
                background.start(snapshots.keep_taking(options.snapshot_interval))
            stack.callback(self.hub.halt)  # first, so that closing connections are not taken for lost workers
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def serve_forever(self) -> None:
        """Raises if the coordinator cannot go on."""
        cause = await asyncio.shield(self.hub.halted)
        if isinstance(cause, sqlite3.Error):
            raise ClusterError(
                f"Cannot write the journal in {self._state_dir}: {cause}.",
                "Mend that and start the coordinator again; it will resume its jobs.",
            )
        if cause:
            raise cause

    def health(self) -> Health:
        """Of the store."""
        return self._store.health()

    def _claim_state_dir(self, stack: AsyncExitStack) -> None:
        try:
            self._state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = try_lock(self._state_dir / "lock")
        except OSError as error:
            raise UsageError(
                f"Cannot use {self._state_dir}: {error.strerror}.", "Check --state-dir."
            ) from None
        if lock is None:
            raise UsageError(
                f"Another coordinator is running on {self._state_dir}.",
                "Use that one, or give this one its own --state-dir and --listen.",
            )
        stack.enter_context(lock)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_INTERVAL)
            self.hub.tell(Tick())
            self._store.tell(store_events.Tick())
            self.hub.flush()  # also commits what tasks have printed

    async def _serve(self, connection: Connection) -> None:
        try:
            while True:
                # Clients keep idle connections for their next request.
                message = await connection.receive(_Opening, None)
                if isinstance(message, Register):
                    await self._workers.serve(connection, message)
                elif isinstance(message, Request):
                    await self._requests.answer(connection, message)
                else:
                    await self._store.answer(connection, message)
        finally:
            self._store.hung_up(connection)
