"""A worker's chunk server: it receives and forwards writes, serves reads, and looks after its chunks."""

import asyncio
import errno
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from aiomr.dfs import protocol as m
from aiomr.dfs.chunks import directory as chunk_directory
from aiomr.dfs.chunks import format as chunk_format
from aiomr.dfs.chunks.directory import ChunkDirectory
from aiomr.dfs.chunks.format import CorruptChunk
from aiomr.dfs.limits import PAGE, READ_TIMEOUT, RESERVE, WRITE_TIMEOUT
from aiomr.dfs.paths import is_temporary
from aiomr.errors import ClusterError
from aiomr.net.address import Address
from aiomr.net.connection import Connection
from aiomr.net.disk import off_loop
from aiomr.net.pool import ConnectionPool
from aiomr.units import plural

MAX_BLOCKS = 64  # in one read

_Consumer = Callable[[AsyncIterator[bytes]], Awaitable[None]]  # of a chunk's stored blocks, in batches

log = logging.getLogger("aiomr.worker")


class ChunkServer:
    """Each change to the disk's index is reported at once, so reports are in the order of the changes."""

    def __init__(
        self,
        disk: ChunkDirectory,
        peer: m.Peer,
        pool: ConnectionPool,
        report: Callable[[m.ChunkReport], None],
    ) -> None:
        self.disk = disk
        self.peer = peer
        self.leaving = False
        self._pool = pool
        self._report = report

    def retire(self) -> None:
        """Another directory has taken this one's place. Writes that are under way fail, unreported."""
        self.leaving, self._report = True, lambda report: None

    async def answer(self, connection: Connection, request: m.ChunkRequest) -> None:
        match request:
            case m.WriteChunk():
                connection.send(await self._write(connection, request))
            case m.ReadChunk():
                await self._read(connection, request)
            case m.ReportBadChunk(chunk):
                await self.verify(chunk)
                connection.send(m.Ok())
            case m.Scrub():
                for chunk, size in list(self.disk.chunks.items()):
                    bad = not isinstance(await self.verify(chunk), m.ChunkStored | m.Dropped)
                    connection.send(m.Scrubbed(size, int(bad), more=True))
                    await connection.drain()
                connection.send(m.Scrubbed(0, 0, more=False))

    async def verify(self, chunk: str) -> m.ChunkReport:
        """Check a whole chunk. A damaged or missing one is also reported to the coordinator."""
        path, outcome = self.disk.path(chunk), None
        if chunk in self.disk.chunks:
            size, before = self.disk.chunks[chunk], _inode(path)
            try:
                await off_loop(chunk_directory.verify)(path, chunk, size)
            except (CorruptChunk, OSError) as error:
                outcome = error
            if _inode(path) != before:  # it was replaced or deleted meanwhile
                return await self.verify(chunk)
        if chunk not in self.disk.chunks:
            return m.Damaged(chunk) if chunk in self.disk.damaged else m.Dropped([chunk])
        if outcome is None:
            return m.ChunkStored(chunk, size)
        log.warning("Cannot use the chunk %s: %s.", path, _describe(outcome))
        report: m.ChunkReport
        if isinstance(outcome, CorruptChunk):
            self.disk.quarantine(chunk)
            report = m.Damaged(chunk)
        elif isinstance(outcome, FileNotFoundError):
            self.disk.trash(chunk)
            report = m.Dropped([chunk])
        else:
            return m.CopyFailed(chunk, _describe(outcome))
        self._report(report)
        return report

    async def drop_missing(self) -> None:
        """Find the chunks whose files have been deleted from outside, and report their loss."""
        disk = self.disk
        if not disk.chunks:
            return
        suspects = sorted(await off_loop(chunk_directory.missing)(disk.directory, list(disk.chunks)))
        lost = 0
        for start in range(0, len(suspects), PAGE):
            # The index may have changed during the listing.
            page = [
                c for c in suspects[start : start + PAGE] if c in disk.chunks and not _inode(disk.path(c))
            ]
            if page:
                self.delete(page)
                lost += len(page)
            await asyncio.sleep(0)
        if lost:
            log.warning("%s lost %s, deleted from outside.", disk.directory, plural(lost, "chunk"))

    async def copy(self, order: m.Copy) -> None:
        try:
            await self._fetch(order, partial(self._store, order.chunk, order.size))
        except ClusterError as error:
            self._report(m.CopyFailed(order.chunk, error.message))

    async def merge(self, order: m.Merge) -> None:
        data = bytearray()

        async def gather(part: m.Copy, batches: AsyncIterator[bytes]) -> None:
            stored = b"".join([batch async for batch in batches])
            count = chunk_format.block_count(part.size)
            for block in chunk_format.verify_blocks(part.chunk, part.size, 0, count, stored):
                data.extend(block)

        async def merged() -> AsyncIterator[bytes]:
            for batch in chunk_format.add_checksums(order.chunk, data):
                yield batch

        try:
            for part in order.parts:
                await self._fetch(part, partial(gather, part))
            await self._store(order.chunk, len(data), merged())
        except (ClusterError, OSError) as error:
            self._report(m.CopyFailed(order.chunk, _describe(error)))

    def delete(self, deleted: list[str]) -> list[Path]:
        """Returns the files that are left to unlink."""
        trashed = [trash for chunk in deleted for trash in self.disk.trash(chunk)]
        self._report(m.Dropped(deleted))
        return trashed

    async def _read(self, connection: Connection, request: m.ReadChunk) -> None:
        chunk, count = request.chunk, min(request.count, MAX_BLOCKS)
        try:
            if chunk not in self.disk.chunks:
                raise FileNotFoundError(errno.ENOENT, "there is no good copy")
            size = chunk_format.span(self.disk.chunks[chunk], request.first, count)
            data = await off_loop(chunk_directory.read_blocks)(self.disk.path(chunk), request.first, size)
        except OSError as error:
            await self.verify(chunk)
            connection.send(m.Error("EIO", _describe(error)))
            return
        connection.send(m.Data(len(data)))
        await connection.send_data(data)

    async def _write(self, upstream: Connection, request: m.WriteChunk) -> m.Written:
        """Whatever fails here or further down, the rest of the pipeline carries on."""
        async with AsyncExitStack() as stack:
            relay = _Relay(request)
            await relay.open(self._pool, stack)

            async def forwarded() -> AsyncIterator[bytes]:
                async for batch in _batches(upstream, chunk_format.stored_size(request.size), WRITE_TIMEOUT):
                    await relay.send(batch)
                    yield batch

            batches, fault = forwarded(), None
            try:
                await self._store(request.chunk, request.size, batches)
            except (CorruptChunk, OSError) as error:
                fault = f"{self.peer.name} cannot write to {self.disk.directory}: {_describe(error)}"
                fault = m.NO_ROOM if isinstance(error, _NoRoom) else fault
                async for _ in batches:
                    pass
            written = await relay.outcome()
        if fault:
            written.refused[self.peer.id] = fault
        else:
            written.stored.append(self.peer.id)
        return written

    async def _fetch(self, order: m.Copy, consume: _Consumer) -> None:
        """Give `consume` the chunk from each source in turn, until it succeeds. Raises `ClusterError`."""
        faults = []
        for source in order.sources:
            try:
                return await self._fetch_from(source, order.chunk, order.size, consume)
            except (ClusterError, CorruptChunk, OSError) as error:
                faults.append(f"from {source.name}, {_describe(error)}")
        raise ClusterError("; ".join(faults))

    async def _fetch_from(self, source: m.Peer, chunk: str, size: int, consume: _Consumer) -> None:
        async def fetched(connection: Connection) -> AsyncIterator[bytes]:
            for first in range(0, chunk_format.block_count(size), MAX_BLOCKS):
                reply = await connection.ask(
                    m.ReadChunk(chunk, first, MAX_BLOCKS), m.Data | m.Error, READ_TIMEOUT
                )
                if isinstance(reply, m.Error):
                    raise ClusterError(reply.text)
                for batch in [batch async for batch in _batches(connection, reply.size, READ_TIMEOUT)]:
                    yield batch

        async with self._pool.borrow(Address.parse(source.address)) as connection:
            try:
                await consume(fetched(connection))
            except CorruptChunk:
                await connection.ask(m.ReportBadChunk(chunk), m.Ok)
                raise

    async def _store(self, chunk: str, size: int, batches: AsyncIterator[bytes]) -> None:
        self.disk.prepare()
        if self.disk.space().free < size + RESERVE:  # the coordinator's figure may be a moment old
            raise _NoRoom(errno.ENOSPC, m.NO_ROOM)
        durable = not is_temporary(chunk)
        with self.disk.draft() as draft:
            await chunk_directory.receive(draft, chunk, size, batches, durable)
            if self.leaving:
                raise OSError(errno.ESHUTDOWN, "it is draining")
            self.disk.commit(draft, chunk, size)
        if durable:
            await off_loop(self.disk.make_durable)()
        if chunk in self.disk.chunks:
            self._report(m.ChunkStored(chunk, size))
        if self.leaving:  # it may have been released meanwhile, so this replica must not be counted on
            raise OSError(errno.ESHUTDOWN, "it is draining")


class _NoRoom(OSError):
    """The chunk would eat into the disk's reserve."""


class _Relay:
    """Forwards a chunk to the rest of its write pipeline. Failures are recorded, never raised."""

    def __init__(self, request: m.WriteChunk) -> None:
        self._request = request
        self._timeout = WRITE_TIMEOUT * len(request.rest)
        self._connection: Connection | None = None
        self._written = m.Written([], {}, {})

    async def open(self, pool: ConnectionPool, stack: AsyncExitStack) -> None:
        if rest := self._request.rest:
            try:
                self._connection = await stack.enter_async_context(
                    pool.borrow(Address.parse(rest[0].address))
                )
                self._connection.send(m.WriteChunk(self._request.chunk, self._request.size, rest[1:]))
            except ClusterError as error:
                self._fail(error.message)

    async def send(self, batch: bytes) -> None:
        if self._connection:
            try:
                await self._connection.send_data(batch, self._timeout)
            except ClusterError as error:
                self._fail(error.message)

    async def outcome(self) -> m.Written:
        if self._connection:
            try:
                self._written = await self._connection.receive(m.Written, self._timeout)
                if self._request.rest[0].id not in (*self._written.stored, *self._written.refused):
                    self._fail("Another worker answers at its address.")
            except ClusterError as error:
                self._fail(error.message)
        return self._written

    def _fail(self, reason: str) -> None:
        if self._connection:
            self._connection.abort()
        self._connection, peer = None, self._request.rest[0]
        self._written.unreachable[peer.id] = f"{peer.name}: {reason}"


async def _batches(connection: Connection, size: int, timeout: float) -> AsyncIterator[bytes]:
    """The next `size` bytes of data, in whole batches of blocks."""
    pieces: list[memoryview] = []
    missing = whole = chunk_format.BATCH * chunk_format.STRIDE
    async for piece in connection.receive_data(size, timeout):
        while len(piece) >= missing:
            yield b"".join([*pieces, piece[:missing]])
            pieces, piece, missing = [], piece[missing:], whole
        pieces.append(piece)
        missing -= len(piece)
    if missing < whole:
        yield b"".join(pieces)


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ino
    return None


def _describe(error: Exception) -> str:
    if isinstance(error, ClusterError):
        return error.message.removesuffix(".")
    return (getattr(error, "strerror", None) or str(error)).lower()
