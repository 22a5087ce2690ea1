"""Reading a stored file. Every block is verified, and a corrupt or unreachable replica is skipped."""

import errno
import os
import random
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from aiomr.dfs import protocol as m
from aiomr.dfs.chunks import format as chunk_format
from aiomr.dfs.chunks.format import BLOCK, CorruptChunk
from aiomr.dfs.client.client import Backoff, DfsClient
from aiomr.dfs.client.connection import Unreachable
from aiomr.dfs.client.seekable import Seekable
from aiomr.dfs.limits import READ_TIMEOUT
from aiomr.dfs.paths import chunk_id
from aiomr.net.address import Address

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

LOCATE_BATCH = 64  # chunks located in one request
LOCAL_BLOCKS, REMOTE_BLOCKS = 16, 64  # the most that one read fetches
AVOID_SECONDS = 60.0  # seconds for which a worker that did not answer is the last choice


class DfsReader(Seekable):
    """Reads further ahead while reading is sequential, and starts small again after a seek."""

    def __init__(self, client: DfsClient, url: str, file: str, size: int) -> None:
        super().__init__(url, size)
        self._client = client
        self._file = file
        self._blocks: list[memoryview] = []  # from the position on, in reverse
        self._ahead = 1
        self._chunk_size = 0
        self._holders: dict[int, list[m.Peer]] = {}
        self._awaiting = False

    def _drop_read_ahead(self) -> None:
        self._blocks, self._ahead = [], 1

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        view, filled = memoryview(buffer).cast("B"), 0
        if view and not self._blocks and self._position < self._size:
            self._fetch(len(view))
        while self._blocks and filled < len(view):
            block = self._blocks.pop()
            if len(block) > (room := len(view) - filled):
                self._blocks.append(block[room:])
                block = block[:room]
            view[filled : filled + len(block)] = block
            filled += len(block)
        self._position += filled
        return filled

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(REMOTE_BLOCKS * BLOCK), b""))

    def _fetch(self, wanted: int) -> None:
        if not self._chunk_size:
            self._locate(0)
        index, offset = divmod(self._position, self._chunk_size)
        first, skip = divmod(offset, BLOCK)
        count = min(max(self._ahead, chunk_format.block_count(skip + wanted)), REMOTE_BLOCKS)
        self._ahead = 4 * count
        blocks = self._read_any_replica(index, first, count)
        blocks[0] = blocks[0][skip:]
        self._blocks = blocks[::-1]

    def _read_any_replica(self, index: int, first: int, count: int) -> list[memoryview]:
        chunk = chunk_id(self._file, index)
        size = min(self._chunk_size, self._size - index * self._chunk_size)
        wait, faults = Backoff(self._client), dict[str, str]()
        if index not in self._holders:
            self._locate(index)
        while True:
            holders = self._holders[index]
            while holders:
                try:
                    return self._read_replica(holders[0], chunk, size, first, count)
                except (CorruptChunk, Unreachable, OSError) as error:
                    peer = holders.pop(0)
                    faults[peer.name] = getattr(error, "strerror", None) or str(error)
                    self._report_failure(peer, chunk, error)
            self._locate(index)
            problem = f"no live worker has a good copy of chunk {index}"
            worth_retrying = self._holders[index] or self._awaiting
            if not worth_retrying or not wait.again(f"{problem} of {self.name}"):
                tried = "".join(f"; on {name}, {fault}" for name, fault in faults.items())
                raise OSError(errno.EIO, f"{problem.capitalize()}{tried}", self.name)

    def _read_replica(self, peer: m.Peer, chunk: str, size: int, first: int, count: int) -> list[memoryview]:
        stored: chunk_format.Buffer
        if peer.name == self._client.worker:
            few = min(count, LOCAL_BLOCKS)
            with suppress(OSError), open(os.path.join(peer.directory, chunk), "rb", buffering=0) as file:
                stored = os.pread(
                    file.fileno(), chunk_format.span(size, first, few), chunk_format.offset_of(first)
                )
                return chunk_format.verify_blocks(chunk, size, first, few, stored)
        with self._client.connections.borrow(Address.parse(peer.address)) as connection:
            stored = connection.receive_data(
                connection.ask(m.ReadChunk(chunk, first, count), m.Data, READ_TIMEOUT).size
            )
        return chunk_format.verify_blocks(chunk, size, first, count, stored)

    def _report_failure(self, peer: m.Peer, chunk: str, error: Exception) -> None:
        if isinstance(error, Unreachable):
            self._client.failed_at[peer.id] = time.monotonic()
        elif isinstance(error, CorruptChunk):
            with (
                suppress(Unreachable, OSError),
                self._client.connections.borrow(Address.parse(peer.address)) as connection,
            ):
                connection.ask(m.ReportBadChunk(chunk), m.Ok, READ_TIMEOUT)
        for holders in self._holders.values():
            holders.sort(key=self._rank)

    def _locate(self, first: int) -> None:
        located = self._client.locate([self._file], first, LOCATE_BATCH)
        [layout] = located.layouts
        if layout is None:
            raise OSError(errno.ENOENT, "The file has been removed or replaced", self.name)
        self._chunk_size, self._awaiting = layout.chunk_size, located.awaiting
        spread = random.Random()  # not the module's, whose sequence a job may have seeded
        self._holders = {
            index: sorted((located.peers[p] for p in spread.sample(places, len(places))), key=self._rank)
            for index, places in enumerate(layout.holders, first)
        }

    def _rank(self, peer: m.Peer) -> tuple[bool, bool]:
        failed = self._client.failed_at.get(peer.id)
        return (
            peer.name != self._client.worker,
            failed is not None and time.monotonic() - failed < AVOID_SECONDS,
        )
