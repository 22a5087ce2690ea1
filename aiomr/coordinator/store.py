"""Feeds the store's catalog with what clients and workers say, and carries out its commands."""

import asyncio
import logging
import time
from pathlib import Path

import msgspec

from aiomr.coordinator.hub import Hub
from aiomr.errors import UsageError
from aiomr.net.connection import PIECE, Connection, Disconnected
from aiomr.scheduler.events import ClientExpected
from aiomr.store import backup, events, limits
from aiomr.store import messages as m
from aiomr.store.catalog import Catalog
from aiomr.store.names import new_id
from aiomr.store.records import Cluster, Erase, File, Member, Record, Save

StoreRequest = m.Request | m.Backup | m.Attach

log = logging.getLogger("aiomr.coordinator")


class StoreOptions(msgspec.Struct, frozen=True):
    replicas: int = limits.REPLICAS
    chunk_size: int = limits.CHUNK_SIZE
    snapshot_dir: Path | None = None
    snapshot_interval: float = 300.0
    restore: Path | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.replicas <= limits.MAX_REPLICAS:
            raise UsageError(f"--replicas cannot be {self.replicas}.", f"Give 1 to {limits.MAX_REPLICAS}.")
        if not limits.MIN_CHUNK_SIZE <= self.chunk_size <= limits.MAX_CHUNK_SIZE:
            raise UsageError(f"--chunk-size cannot be {self.chunk_size:,} bytes.", "Give 4KiB to 1GiB.")
        if not self.snapshot_interval > 0:
            raise UsageError(
                f"--snapshot-interval cannot be {self.snapshot_interval}.", "Give a number of seconds."
            )


class Store:
    def __init__(self, hub: Hub, options: StoreOptions, worker_timeout: float) -> None:
        self.changes = 0  # to the namespace, since the start
        self._hub = hub
        self._journal = hub.journal
        self._timeout = worker_timeout
        self._sessions: dict[str, Connection] = {}
        self._pending: list[events.Command] = []
        self._flushed: asyncio.Future[None] | None = None
        records = self._load(options.restore)
        self.cluster = next(record.id for record in records if isinstance(record, Cluster))
        self._catalog = Catalog(records, options.replicas, options.chunk_size, worker_timeout)
        hub.on_lease_end = lambda client: self.tell(events.LeaseEnded(client))

    def health(self) -> m.Health:
        return self._catalog.health()

    def tell(self, event: events.Event) -> None:
        if not self._hub.halted.done():
            try:
                self._queue(self._catalog.handle(event, time.monotonic()))
            except Exception as error:
                self._hub.halt(error)

    def hung_up(self, connection: Connection) -> None:
        self.tell(events.HungUp(id(connection)))

    async def backup(self) -> bytes:
        await self._settled()
        return await asyncio.to_thread(backup.encode, self._journal.store_records())

    async def answer(self, connection: Connection, request: StoreRequest) -> None:
        if isinstance(request, m.Attach):
            await self._serve_worker(connection)
        elif isinstance(request, m.Backup):
            data = memoryview(await self.backup())
            connection.send(m.Data(len(data)))
            for start in range(0, len(data), PIECE):
                await connection.send_data(data[start : start + PIECE])
        else:
            await _send_in_pages(connection, await self._reply(connection, request))

    async def _reply(self, connection: Connection, request: m.Request) -> m.Message:
        try:
            reply, commands = self._catalog.answer(request, id(connection), time.monotonic())
            self._queue(commands)
        except Exception as error:
            self._hub.halt(error)
        await self._settled()  # a mere look, too, must not show what a crash could undo
        return reply

    async def _settled(self) -> None:
        if self._flushed:
            await asyncio.shield(self._flushed)
        if self._hub.halted.done():
            raise Disconnected("The coordinator is stopping.")

    async def _serve_worker(self, connection: Connection) -> None:
        connection.send(m.Attached(self.cluster, self._timeout))
        page = inventory = await connection.receive(m.Inventory, max(self._timeout, limits.ERRAND_WAIT))
        while page.more:
            page = await connection.receive(m.Inventory)
            inventory.chunks.update(page.chunks)
        worker = inventory.peer.id
        while self._flushed:  # orders that were meant for an earlier session must not reach this one
            await self._settled()
        if earlier := self._sessions.get(worker):
            earlier.abort()
        self._sessions[worker] = connection
        try:
            self.tell(events.Joined(inventory))
            while True:
                report = await connection.receive(m.Report, self._timeout)
                if self._sessions.get(worker) is not connection:
                    return
                if isinstance(report, m.Space):
                    connection.send(m.Ok())
                self.tell(events.Reported(worker, report))
        finally:
            if self._sessions.get(worker) is connection:
                del self._sessions[worker]
                self.tell(events.Lost(worker))

    def _queue(self, commands: list[events.Command]) -> None:
        """Commands that arise together share one commit."""
        self._pending += commands
        if commands and not self._flushed:
            loop = asyncio.get_running_loop()
            self._flushed = loop.create_future()
            loop.call_soon(self._flush, self._flushed)

    def _flush(self, flushed: asyncio.Future[None]) -> None:
        commands, self._pending, self._flushed = self._pending, [], None
        flushed.set_result(None)
        if self._hub.halted.done():
            return
        try:
            if writes := [command for command in commands if isinstance(command, Save | Erase)]:
                self._journal.write_store(writes)
                self._journal.commit()
                self.changes += any(isinstance(w, Save) and not isinstance(w.record, Member) for w in writes)
            for command in commands:
                self._carry_out(command)
        except Exception as error:
            self._hub.halt(error)

    def _carry_out(self, command: events.Command) -> None:
        match command:
            case events.Send(worker, order) if connection := self._sessions.get(worker):
                connection.send(order)
            case events.ExpectClient(client):
                self._hub.tell(ClientExpected(client))
            case events.Note(text):
                log.info("%s", text)

    def _load(self, restore: Path | None) -> list[Record]:
        records = list(self._journal.store_records())
        if restore:
            if any(isinstance(record, File) for record in records):
                raise UsageError(
                    f"Cannot restore {restore}: this coordinator's store already holds files.",
                    "Leave out --restore, or give an empty --state-dir.",
                )
            old, records = records, backup.read(restore)
            self._journal.write_store([*(Erase(record.id) for record in old), *map(Save, records)])
            files = sum(isinstance(record, File) for record in records)
            log.info("Restored the names of %s files from %s.", f"{files:,}", restore)
        if not any(isinstance(record, Cluster) for record in records):
            records.append(Cluster(new_id()))
            self._journal.write_store([Save(records[-1])])
        self._journal.commit()
        return records


async def _send_in_pages(connection: Connection, reply: m.Message) -> None:
    if isinstance(reply, m.Entries):
        entries = reply.entries
        for start in range(0, len(entries) or 1, limits.PAGE):
            end = start + limits.PAGE
            connection.send(
                msgspec.structs.replace(reply, entries=entries[start:end], more=end < len(entries))
            )
            await connection.drain()
    else:
        connection.send(reply)
