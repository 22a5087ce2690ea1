"""Checksummed, compressed blocks.

Each checksum is seeded with the one before it, so a block is valid only in its own place.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

import lz4.block
import xxhash

from aiomr.runs.limits import MAX_VALUE_SIZE, Corrupt

BLOCK_SIZE = 1 << 16  # Writers end a block once it has this many bytes.
MAX_BLOCK_SIZE = MAX_VALUE_SIZE + (1 << 26)

_FIELDS = struct.Struct("<BII")  # kind, stored size, size
_HEADER = struct.Struct(f"<{_FIELDS.size}sQ")  # the fields, the checksum
_LZ4_MAX_RATIO = 255
_BLOCKS_BETWEEN_TRIES = 15


class DataBlock(NamedTuple):
    kind: int  # For the caller to define.
    payload: bytes
    checksum: int  # The next block's seed.
    stored_size: int  # With its header.


class BlockWriter:
    """Writes blocks through `write`. After one that LZ4 could not shrink, it does not try for a while."""

    def __init__(self, write: Callable[[bytes | memoryview], object]) -> None:
        self._write = write
        self._untried = 0
        self.seed = 0  # Set it to start a new chain.
        self.written = 0

    def add(self, payload: bytes | memoryview, kind: int = 0) -> None:
        if len(payload) > MAX_BLOCK_SIZE:
            raise ValueError("the block is too large")
        stored = self._compress(payload)
        fields = _FIELDS.pack(kind, len(stored), len(payload))
        self.seed = _checksum(fields, stored, self.seed)
        self._write(_HEADER.pack(fields, self.seed))
        self._write(stored)
        self.written += _HEADER.size + len(stored)

    def _compress(self, payload: bytes | memoryview) -> bytes | memoryview:
        if self._untried:
            self._untried -= 1
            return payload
        compressed: bytes = lz4.block.compress(payload, mode="fast", acceleration=4, store_size=False)
        if len(compressed) < len(payload) * 0.8:
            return compressed
        if len(payload) >= BLOCK_SIZE:
            self._untried = _BLOCKS_BETWEEN_TRIES
        return payload


def read_block(read: Callable[[int], bytes], available: int, seed: int = 0) -> DataBlock:
    """Read and check one block of at most `available` stored bytes. Raises Corrupt."""
    header = read(_HEADER.size)
    if len(header) != _HEADER.size:
        raise Corrupt("A block is cut short.")
    fields, checksum = _HEADER.unpack(header)
    kind, stored_size, size = _FIELDS.unpack(fields)
    if not stored_size <= size <= min(MAX_BLOCK_SIZE, stored_size * _LZ4_MAX_RATIO):
        raise Corrupt("A block's header is damaged.")
    if _HEADER.size + stored_size > available or len(stored := read(stored_size)) != stored_size:
        raise Corrupt("A block is cut short.")
    if _checksum(fields, stored, seed) != checksum:
        raise Corrupt("A block does not match its checksum.")
    payload = stored if stored_size == size else _decompress(stored, size)
    return DataBlock(kind, payload, checksum, _HEADER.size + stored_size)


def _decompress(stored: bytes, size: int) -> bytes:
    try:
        payload: bytes = lz4.block.decompress(stored, uncompressed_size=size)
    except lz4.block.LZ4BlockError:
        raise Corrupt("A block cannot be decompressed.") from None
    if len(payload) != size:
        raise Corrupt("A block has the wrong size.")
    return payload


def _checksum(fields: bytes, stored: bytes | memoryview, seed: int) -> int:
    return xxhash.xxh3_64_intdigest(stored, xxhash.xxh3_64_intdigest(fields, seed))
