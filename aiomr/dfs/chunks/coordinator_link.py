"""A worker's part in the store: it reports its chunks, runs the coordinator's orders, and scrubs."""

import asyncio
import itertools
import logging
import random
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from aiomr.dfs import protocol as m
from aiomr.dfs.chunks.directory import ChunkDirectory, require_known_format
from aiomr.dfs.chunks.server import ChunkServer
from aiomr.dfs.limits import PAGE
from aiomr.machine import is_out_of_files
from aiomr.net.background import BackgroundTasks, ThrottledLog, restarting
from aiomr.net.cluster_key import Key
from aiomr.net.connection import Connection, Disconnected
from aiomr.net.disk import off_loop
from aiomr.net.pool import ConnectionPool
from aiomr.protocol.messages import Welcome
from aiomr.units import MiB, plural

REOPEN_DELAY = 1.0  # after the chunks' directory has failed
LEAVE_TIMEOUT = 5.0  # seconds that a draining worker waits for a coordinator that is away
PIPELINES = 4096  # to one peer. A low bound could deadlock pipelines that cross.
LISTING_RATE = 1000  # chunks a second, on average, in looking for deleted files
SCRUB_RATE = 8 * MiB  # a second
SCRUB_SEEK = MiB  # the cost of seeking to a chunk, as bytes read
SCRUB_DELAY = 60.0
SCRUB_INTERVAL = 24 * 3600.0  # between the starts of two passes, at least

log = logging.getLogger("aiomr.worker")


class CoordinatorLink:
    def __init__(self, key: Key, root: Path) -> None:
        require_known_format(root)
        self._root = root
        self._pool = ConnectionPool(key, PIPELINES)
        self._background = BackgroundTasks()
        self._orders = BackgroundTasks()  # which end with the session that gave them
        self._chunks: ChunkServer | None = None
        self._connection: Connection | None = None
        self._has_failed = False  # the directory must then be read again
        self._log = ThrottledLog(log)
        self._leaving = False
        self._release: m.Release | None = None
        self._changed = asyncio.Event()  # set when the connection changes or the release arrives

    async def run_session(self, connection: Connection, peer: m.Peer, welcome: Welcome) -> None:
        """Take part in one session until cancelled. If the chunks' directory fails, end the session."""
        assert welcome.cluster
        chunks = await self._join(connection, peer, welcome.cluster)
        self._connection = connection
        self._changed.set()
        try:
            await restarting(partial(self._watch_disk, chunks, welcome.heartbeat_interval), "the store")
            self._has_failed = True
            connection.close()  # the next session finds out what is left
        finally:
            self._connection = None
            self._changed.set()
            await self._orders.stop()

    async def execute(self, order: m.ChunkOrder) -> None:
        chunks = self._chunks
        assert chunks, "orders come only after an inventory"
        match order:
            case m.Copy():
                self._orders.start(chunks.copy(order))
            case m.Merge():
                self._orders.start(chunks.merge(order))
            case m.Verify(chunk):
                self._orders.start(self._verify(chunks, chunk))
            case m.Delete(deleted):
                self._background.start(off_loop(_unlink)(chunks.delete(deleted)))
                await asyncio.sleep(0)
            case m.Release():
                self._release = order
                self._changed.set()

    async def answer(self, connection: Connection, request: m.ChunkRequest) -> None:
        if self._chunks is None:
            raise Disconnected("This worker has not yet joined the store.")
        await self._chunks.answer(connection, request)

    async def leave(self) -> None:
        """Take no more chunks, and wait until none of them is a last replica, or none can be handed over."""
        self._leaving = True
        if self._chunks is None:
            return
        self._chunks.leaving = True
        self._report(m.Leave())
        if self._chunks.disk.chunks:
            log.info("Waiting until other workers have verified a copy of each of this one's chunks.")
        while self._chunks.disk.chunks and self._release is None:
            self._changed.clear()
            try:
                await asyncio.wait_for(self._changed.wait(), None if self._connection else LEAVE_TIMEOUT)
            except TimeoutError:
                log.warning("The coordinator is away, so no chunk was handed over. Keep %s.", self._root)
                return
        if self._release and self._release.stranded:
            log.warning(
                "No other worker is left to take %s. Keep %s, and start a worker there to read them.",
                *(plural(self._release.stranded, "chunk"), self._root.parent),
            )

    async def close(self) -> None:
        await self._orders.stop()
        await self._background.stop()
        self._pool.close()

    async def _watch_disk(self, chunks: ChunkServer, interval: float) -> None:
        """Report free space and deleted files, and return if the directory fails."""
        listed = time.monotonic()
        while True:
            await asyncio.sleep(interval)
            try:
                self._report(chunks.disk.space())
                if chunks.disk.chunks and time.monotonic() - listed > len(chunks.disk.chunks) / LISTING_RATE:
                    listed = time.monotonic()
                    await chunks.drop_missing()
            except OSError as error:
                self._warn(error)
                if not is_out_of_files(error):
                    return

    def _warn(self, error: Exception) -> None:
        if isinstance(error, OSError):
            self._log.warning(error.errno, f"Cannot keep chunks in {self._root}: {error.strerror}.")
        else:
            self._log.warning(type(error), f"Cannot keep chunks in {self._root}: {error!r}.", error)

    def _report(self, report: m.ChunkReport) -> None:
        """Between sessions a report is dropped, since the next session starts with an inventory."""
        if self._connection:
            self._connection.send(report)

    async def _join(self, connection: Connection, peer: m.Peer, cluster: str) -> ChunkServer:
        """Send the inventory. While the directory cannot be read, the worker only runs tasks."""
        while True:
            try:
                chunks = await self._open(peer, cluster)
                self._send_inventory(connection, chunks)
                return chunks
            except Exception as error:
                self._warn(error)
            await asyncio.sleep(REOPEN_DELAY)

    async def _open(self, peer: m.Peer, cluster: str) -> ChunkServer:
        if self._chunks is None or self._chunks.disk.cluster != cluster or self._has_failed:
            if self._chunks:
                self._chunks.retire()
            disk = await off_loop(ChunkDirectory)(self._root, cluster)
            if self._chunks is None:
                self._background.start(restarting(self._scrub_forever, "verifying chunks"))
            self._has_failed = False
            self._chunks = ChunkServer(disk, peer, self._pool, self._report)
        await self._chunks.drop_missing()
        self._chunks.peer = msgspec.structs.replace(peer, directory=str(self._chunks.disk.directory))
        self._chunks.leaving = self._leaving
        return self._chunks

    def _send_inventory(self, connection: Connection, chunks: ChunkServer) -> None:
        disk, space = chunks.disk, chunks.disk.space()
        held, damaged = iter(disk.chunks.items()), sorted(disk.damaged)
        for start in range(0, len(disk.chunks) or 1, PAGE):
            page, more = dict(itertools.islice(held, PAGE)), start + PAGE < len(disk.chunks)
            connection.send(
                m.Inventory(chunks.peer, space, page, [] if start else damaged, self._leaving, more)
            )

    async def _verify(self, chunks: ChunkServer, chunk: str) -> None:
        self._report(await chunks.verify(chunk))

    async def _scrub_forever(self) -> None:
        """In random order, so that a worker that is often restarted still gets to every chunk."""
        await asyncio.sleep(SCRUB_DELAY)
        while True:
            began = time.monotonic()
            held = list(self._chunks.disk.chunks.items()) if self._chunks else []
            for chunk, size in random.Random().sample(held, len(held)):
                assert self._chunks
                await self._chunks.verify(chunk)
                await asyncio.sleep((size + SCRUB_SEEK) / SCRUB_RATE)
            await asyncio.sleep(max(SCRUB_DELAY, began + SCRUB_INTERVAL - time.monotonic()))


def _unlink(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
