"""Reading a stored file. Every block is verified, and a corrupt or unreachable replica is skipped."""

import errno
import os
import random
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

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


class Chunk(NamedTuple):
    id: str
    start: int  # the file's offset of its first byte
    size: int
    valid_end: int  # the offset at which the next chunk takes over
    holders: list[m.Peer]


def chunks_of(layout: list[m.Extent], peers: list[m.Peer]) -> Iterator[Chunk]:
    for extent in layout:
        for index, places in enumerate(extent.holders, extent.first):
            start = extent.start + index * extent.chunk_size
            end = min(start + extent.chunk_size, extent.end)
            holders = [peers[place] for place in places]
            yield Chunk(chunk_id(extent.id, index), start, end - start, min(end, extent.valid_end), holders)


class DfsReader(Seekable):
    """Reads the first `size` bytes, whatever is appended or merged meanwhile.

    It reads further ahead while reading is sequential, and starts small again after a seek.
    """

    def __init__(self, client: DfsClient, url: str, file: str, size: int) -> None:
        super().__init__(url, size)
        self._client = client
        self._file = file
        self._blocks: list[memoryview] = []  # from the position on, in reverse
        self._ahead = 1
        self._chunks: list[Chunk] = []  # those that were last located
        self._located_from = 0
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
        wait, faults = Backoff(self._client), dict[str, str]()
        chunk = self._located() or self._locate()
        while True:
            while chunk.holders:
                try:
                    self._blocks = self._read_blocks(chunk, wanted)[::-1]
                    return
                except (CorruptChunk, Unreachable, OSError) as error:
                    peer = chunk.holders.pop(0)
                    faults[peer.name] = getattr(error, "strerror", None) or str(error)
                    self._report_failure(peer, chunk.id, error)
            tried, chunk = chunk.id, self._locate()
            if chunk.id != tried:  # it has been merged
                faults.clear()
                continue
            problem = f"no live worker has a good copy of the chunk at byte {chunk.start:,}"
            if not (chunk.holders or self._awaiting) or not wait.again(f"{problem} of {self.name}"):
                reasons = "".join(f"; on {name}, {fault}" for name, fault in faults.items())
                raise OSError(errno.EIO, f"{problem.capitalize()}{reasons}", self.name)

    def _read_blocks(self, chunk: Chunk, wanted: int) -> list[memoryview]:
        """From the position on, from the chunk's first holder."""
        first, skip = divmod(self._position - chunk.start, BLOCK)
        left = skip + min(chunk.valid_end, self._size) - self._position  # from the first block's start
        count = min(max(self._ahead, chunk_format.block_count(skip + wanted)), REMOTE_BLOCKS)
        self._ahead = 4 * count
        count = min(count, chunk_format.block_count(left))
        blocks = self._read_replica(chunk.holders[0], chunk.id, chunk.size, first, count)
        blocks[-1] = blocks[-1][: left - BLOCK * (len(blocks) - 1)]
        blocks[0] = blocks[0][skip:]
        return blocks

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
        for located in self._chunks:
            located.holders.sort(key=self._rank)

    def _located(self) -> Chunk | None:
        """The chunk that holds the position, if it is known."""
        index = bisect_right(self._chunks, self._position, key=lambda chunk: chunk.valid_end)
        is_known = self._position >= self._located_from and index < len(self._chunks)
        return self._chunks[index] if is_known else None

    def _locate(self) -> Chunk:
        located = self._client.locate([self._file], self._position, LOCATE_BATCH)
        [layout] = located.layouts
        if not layout:
            raise OSError(errno.ENOENT, "The file has been removed or replaced", self.name)
        self._chunks, self._awaiting = list(chunks_of(layout, located.peers)), located.awaiting
        self._located_from = self._chunks[0].start
        spread = random.Random()  # not the module's, whose sequence a job may have seeded
        for chunk in self._chunks:
            spread.shuffle(chunk.holders)
            chunk.holders.sort(key=self._rank)
        return self._chunks[0]

    def _rank(self, peer: m.Peer) -> tuple[bool, bool]:
        failed = self._client.failed_at.get(peer.id)
        return (
            peer.name != self._client.worker,
            failed is not None and time.monotonic() - failed < AVOID_SECONDS,
        )
