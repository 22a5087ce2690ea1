"""The coordinator's side of the store: feeds events to the namespace manager, and runs its commands."""

import asyncio
import logging
import time
from pathlib import Path

import msgspec

from aiomr.coordinator.dispatcher import Dispatcher
from aiomr.dfs import limits
from aiomr.dfs import protocol as m
from aiomr.dfs.namespace import backup, events
from aiomr.dfs.namespace.manager import NamespaceManager
from aiomr.dfs.namespace.records import (
    ClusterRecord,
    EraseRecord,
    FileRecord,
    MemberRecord,
    NamespaceRecord,
    SaveRecord,
)
from aiomr.dfs.paths import new_id
from aiomr.errors import UsageError
from aiomr.net.connection import DATA_FRAME_SIZE, Connection, Disconnected
from aiomr.protocol.users import current_user
from aiomr.scheduler.events import ClientExpected

log = logging.getLogger("aiomr.coordinator")


class DfsOptions(msgspec.Struct, frozen=True):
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


class DfsService:
    def __init__(self, dispatcher: Dispatcher, options: DfsOptions, worker_timeout: float) -> None:
        self.changes = 0  # to the namespace, since the start
        self._dispatcher = dispatcher
        self._journal = dispatcher.journal
        self._sessions: dict[str, Connection] = {}  # of the chunk servers, by their ids
        self._inventories: dict[Connection, m.Inventory] = {}  # each session's, merged into its first page
        self._pending: list[events.DfsCommand] = []
        self._flushed: asyncio.Future[None] | None = None
        records = self._load(options.restore)
        self.cluster = next(record.id for record in records if isinstance(record, ClusterRecord))
        self._namespace = NamespaceManager(
            records, options.replicas, options.chunk_size, worker_timeout, current_user().name
        )
        dispatcher.on_lease_end = lambda client: self.tell(events.ClientExpired(client))

    def health(self) -> m.Health:
        return self._namespace.health()

    def tick(self) -> None:
        self.tell(events.DfsTick())

    def tell(self, event: events.DfsEvent) -> None:
        if not self._dispatcher.halted.done():
            try:
                self._queue(self._namespace.handle(event, time.monotonic()))
            except Exception as error:
                self._dispatcher.halt(error)

    def disconnected(self, connection: Connection) -> None:
        if worker := self._chunk_server_at(connection):
            del self._sessions[worker]
            self.tell(events.ChunkServerLost(worker))
        self._inventories.pop(connection, None)
        self.tell(events.ClientDisconnected(id(connection)))

    async def receive(self, connection: Connection, message: m.ChunkServerMessage) -> None:
        """Take a message about chunks from a worker's session."""
        if isinstance(message, m.Inventory):
            await self._receive_inventory(connection, message)
        elif worker := self._chunk_server_at(connection):
            self.tell(events.ChunkServerReported(worker, message))

    async def backup(self) -> bytes:
        await self._wait_for_commit()
        return await asyncio.to_thread(backup.encode, self._journal.store_records())

    async def answer(self, connection: Connection, message: m.DfsRequest) -> None:
        reply = await self._reply(connection, message)
        if isinstance(message.request, m.Backup) and isinstance(reply, m.Ok):
            data = memoryview(await self.backup())
            connection.send(m.Data(len(data)))
            for start in range(0, len(data), DATA_FRAME_SIZE):
                await connection.send_data(data[start : start + DATA_FRAME_SIZE])
        else:
            await _send_in_pages(connection, reply)

    async def _reply(self, connection: Connection, message: m.DfsRequest) -> m.DfsMessage:
        try:
            reply, commands = self._namespace.answer(
                message.request, message.user, id(connection), time.monotonic()
            )
            self._queue(commands)
        except Exception as error:
            self._dispatcher.halt(error)
        await self._wait_for_commit()  # even a read must not show what a crash could undo
        return reply

    async def _wait_for_commit(self) -> None:
        if self._flushed:
            await asyncio.shield(self._flushed)
        if self._dispatcher.halted.done():
            raise Disconnected("The coordinator is stopping.")

    async def _receive_inventory(self, connection: Connection, page: m.Inventory) -> None:
        inventory = self._inventories.setdefault(connection, page)
        inventory.chunks.update(page.chunks)
        if page.more:
            return
        while self._flushed:  # orders that were meant for an earlier session must not reach this one
            await self._wait_for_commit()
        if earlier := self._sessions.get(inventory.peer.id):
            earlier.abort()
        self._sessions[inventory.peer.id] = connection
        self.tell(events.ChunkServerJoined(inventory))
        self._inventories[connection] = msgspec.structs.replace(inventory, chunks={})

    def _chunk_server_at(self, connection: Connection) -> str | None:
        """The id of the chunk server whose current session this is."""
        inventory = self._inventories.get(connection)
        return (
            inventory.peer.id if inventory and self._sessions.get(inventory.peer.id) is connection else None
        )

    def _queue(self, commands: list[events.DfsCommand]) -> None:
        """Commands that arise together share one commit."""
        self._pending += commands
        if commands and not self._flushed:
            loop = asyncio.get_running_loop()
            self._flushed = loop.create_future()
            loop.call_soon(self._flush, self._flushed)

    def _flush(self, flushed: asyncio.Future[None]) -> None:
        commands, self._pending, self._flushed = self._pending, [], None
        flushed.set_result(None)
        if self._dispatcher.halted.done():
            return
        try:
            if writes := [command for command in commands if isinstance(command, SaveRecord | EraseRecord)]:
                self._journal.write_store(writes)
                self._journal.commit()
                self.changes += any(
                    isinstance(w, SaveRecord) and not isinstance(w.record, MemberRecord) for w in writes
                )
            for command in commands:
                self._execute(command)
        except Exception as error:
            self._dispatcher.halt(error)

    def _execute(self, command: events.DfsCommand) -> None:
        match command:
            case events.Send(worker, order) if connection := self._sessions.get(worker):
                connection.send(order)
            case events.ExpectClient(client):
                self._dispatcher.tell(ClientExpected(client))
            case events.DfsNote(text):
                log.info("%s", text)

    def _load(self, restore: Path | None) -> list[NamespaceRecord]:
        records = list(self._journal.store_records())
        if restore:
            if any(isinstance(record, FileRecord) for record in records):
                raise UsageError(
                    f"Cannot restore {restore}: this coordinator's store already holds files.",
                    "Leave out --restore, or give an empty --state-dir.",
                )
            old, records = records, backup.restored(backup.read(restore), new_id())
            self._journal.write_store(
                [*(EraseRecord(record.id) for record in old), *map(SaveRecord, records)]
            )
            files = sum(isinstance(record, FileRecord) for record in records)
            log.info("Restored the names of %s files from %s.", f"{files:,}", restore)
        if not any(isinstance(record, ClusterRecord) for record in records):
            records.append(ClusterRecord(new_id()))
            self._journal.write_store([SaveRecord(records[-1])])
        self._journal.commit()
        return records


async def _send_in_pages(connection: Connection, reply: m.DfsMessage) -> None:
    if isinstance(reply, m.Listing):
        entries = reply.entries
        for start in range(0, len(entries) or 1, limits.PAGE):
            end = start + limits.PAGE
            connection.send(m.Listing(entries[start:end], reply.refusals[start:end], end < len(entries)))
            await connection.drain()
    else:
        connection.send(reply)
