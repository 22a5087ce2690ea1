"""The chunk format: a header, then blocks of data, each followed by its checksum. See docs/store.md.

The writer computes the checksums. They are sent and stored with the data, and the reader verifies them.
"""

import struct
from collections.abc import Iterator

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from aiomr.units import KiB

FORMAT = 1
HEADER = b"aiomrchk" + struct.pack(">II", FORMAT, 0)
BLOCK = 64 * KiB  # of data; only a chunk's last block may be shorter
CHECKSUM = 8
STRIDE = BLOCK + CHECKSUM
BATCH = 16  # blocks that are moved at a time

Buffer = bytes | bytearray | memoryview


class CorruptChunk(Exception):
    """These are not the bytes that were written."""


def block_count(size: int) -> int:
    return -(-size // BLOCK)


def stored_size(size: int) -> int:
    """The size of a chunk's blocks, with their checksums."""
    return size + CHECKSUM * block_count(size)


def data_size(file_size: int) -> int:
    stored = max(file_size - len(HEADER), 0)
    return max(stored - CHECKSUM * -(-stored // STRIDE), 0)


def offset_of(block: int) -> int:
    return len(HEADER) + block * STRIDE


def span(size: int, first: int, count: int) -> int:
    """The stored length of up to `count` blocks from `first` on."""
    return max(min(count * STRIDE, stored_size(size) - first * STRIDE), 0)


def add_checksums(chunk: str, data: Buffer) -> Iterator[bytes]:
    """A whole chunk's blocks, a batch at a time."""
    view, blocks = memoryview(data), block_count(len(data))
    for first in range(0, blocks, BATCH):
        pieces: list[Buffer] = []
        for index in range(first, min(first + BATCH, blocks)):
            block = view[index * BLOCK : (index + 1) * BLOCK]
            pieces += block, xxh3_64_digest(block, _seed(chunk, len(data), index))
        yield b"".join(pieces)


def verify_blocks(chunk: str, size: int, first: int, count: int, stored: Buffer) -> list[memoryview]:
    """The data of up to `count` blocks from `first` on, in a chunk of `size` bytes. Raises CorruptChunk."""
    if len(stored) != span(size, first, count):
        raise CorruptChunk("it has the wrong length")
    view, blocks = memoryview(stored), []
    for index, start in enumerate(range(0, len(view), STRIDE), first):
        stored = view[start : start + STRIDE]
        blocks.append(stored[:-CHECKSUM])
        if xxh3_64_digest(blocks[-1], _seed(chunk, size, index)) != stored[-CHECKSUM:]:
            raise CorruptChunk(f"block {index} fails its checksum")
    return blocks


def _seed(chunk: str, size: int, index: int) -> int:
    """Ties a block to its place, so that a misplaced block or a shortened chunk is caught too."""
    return xxh3_64_intdigest(f"{chunk} {size} {index}".encode())
