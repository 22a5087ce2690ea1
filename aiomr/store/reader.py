"""Reading a stored file. Every block is verified, and a bad or silent copy gives way to the next."""

import errno
import os
import random
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from aiomr.net.address import Address
from aiomr.store import chunks
from aiomr.store import messages as m
from aiomr.store.chunks import BLOCK, Corrupt
from aiomr.store.client import Client, Wait
from aiomr.store.limits import READ_TIMEOUT
from aiomr.store.line import Unreachable
from aiomr.store.names import chunk_id
from aiomr.store.seekable import Seekable

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

LOCATED = 64  # chunks asked about at a time
LOCAL_BLOCKS, REMOTE_BLOCKS = 16, 64  # the most that one read fetches
SHUN = 60.0  # seconds for which a worker that did not answer is the last choice


class Reader(Seekable):
    """Fetches more at a time while reading goes straight on, and starts small again after a seek."""

    def __init__(self, client: Client, url: str, file: str, size: int) -> None:
        super().__init__(url, size)
        self._client = client
        self._file = file
        self._blocks: list[memoryview] = []  # from the position on, in reverse
        self._ahead = 1
        self._chunk_size = 0
        self._holders: dict[int, list[m.Peer]] = {}
        self._awaiting = False

    def _forget_ahead(self) -> None:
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
        count = min(max(self._ahead, chunks.block_count(skip + wanted)), REMOTE_BLOCKS)
        self._ahead = 4 * count
        blocks = self._read_any_copy(index, first, count)
        blocks[0] = blocks[0][skip:]
        self._blocks = blocks[::-1]

    def _read_any_copy(self, index: int, first: int, count: int) -> list[memoryview]:
        chunk = chunk_id(self._file, index)
        size = min(self._chunk_size, self._size - index * self._chunk_size)
        wait, faults = Wait(self._client), dict[str, str]()
        if index not in self._holders:
            self._locate(index)
        while True:
            holders = self._holders[index]
            while holders:
                try:
                    return self._read_copy(holders[0], chunk, size, first, count)
                except (Corrupt, Unreachable, OSError) as error:
                    peer = holders.pop(0)
                    faults[peer.name] = getattr(error, "strerror", None) or str(error)
                    self._complain(peer, chunk, error)
            self._locate(index)
            problem = f"no live worker has a good copy of chunk {index}"
            hopeful = self._holders[index] or self._awaiting
            if not hopeful or not wait.again(f"{problem} of {self.name}"):
                tried = "".join(f"; on {name}, {fault}" for name, fault in faults.items())
                raise OSError(errno.EIO, f"{problem.capitalize()}{tried}", self.name)

    def _read_copy(self, peer: m.Peer, chunk: str, size: int, first: int, count: int) -> list[memoryview]:
        sealed: chunks.Buffer
        if peer.name == self._client.worker:
            few = min(count, LOCAL_BLOCKS)
            with suppress(OSError), open(os.path.join(peer.directory, chunk), "rb", buffering=0) as file:
                sealed = os.pread(file.fileno(), chunks.span(size, first, few), chunks.offset_of(first))
                return chunks.unseal(chunk, size, first, few, sealed)
        with self._client.lines.borrow(Address.parse(peer.address)) as line:
            sealed = line.receive_data(line.ask(m.ReadChunk(chunk, first, count), m.Data, READ_TIMEOUT).size)
        return chunks.unseal(chunk, size, first, count, sealed)

    def _complain(self, peer: m.Peer, chunk: str, error: Exception) -> None:
        if isinstance(error, Unreachable):
            self._client.shunned[peer.id] = time.monotonic()
        elif isinstance(error, Corrupt):
            with (
                suppress(Unreachable, OSError),
                self._client.lines.borrow(Address.parse(peer.address)) as line,
            ):
                line.ask(m.Suspect(chunk), m.Ok, READ_TIMEOUT)
        for holders in self._holders.values():
            holders.sort(key=self._rank)

    def _locate(self, first: int) -> None:
        located = self._client.locate([self._file], first, LOCATED)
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
        failed = self._client.shunned.get(peer.id)
        return peer.name != self._client.worker, failed is not None and time.monotonic() - failed < SHUN
