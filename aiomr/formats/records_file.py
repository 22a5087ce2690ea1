"""The layout of a Records file. docs/formats.md describes the bytes.

Each block's checksum is seeded with its offset, so it is valid only in its own place. Every split reads
the trailer and the index first, so every split notices a file that is cut short.
"""

import io
import struct
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, BinaryIO

from aiomr.errors import DataError
from aiomr.formats.base import place
from aiomr.job import Pair
from aiomr.runs import VALUE_FORMAT, BlockWriter, ClassTable, Corrupt, read_block
from aiomr.twins import compiled

if TYPE_CHECKING or not (compiled("aiomr.formats._batches") and compiled("aiomr.runs._values")):
    from aiomr.formats.batches import pack, unpack
else:
    from aiomr.formats._batches import pack, unpack

VERSION = 1

_MAGIC = b"\x89aiomr\r\n"
_HEADER = struct.Struct("<8sHH")  # the magic, VERSION, the value encoding's version
_TRAILER = struct.Struct("<Q8s")  # the index's offset, the magic
_COUNT = struct.Struct("<I")
_PAIRS, _INDEX = range(2)


def write_blocks(file: BinaryIO, pairs: Iterator[Pair]) -> None:
    file.write(_HEADER.pack(_MAGIC, VERSION, VALUE_FORMAT))
    blocks, classes = BlockWriter(file.write), ClassTable()
    offsets = []
    while payload := pack(pairs, classes):
        blocks.seed = _HEADER.size + blocks.written
        offsets.append(blocks.seed)
        blocks.add(payload, _PAIRS)
    blocks.seed = index_offset = _HEADER.size + blocks.written
    index = struct.pack(f"<I{len(offsets)}Q", len(offsets), *offsets)
    blocks.add(index + (classes.export() if len(classes) else b""), _INDEX)
    file.write(_TRAILER.pack(index_offset, _MAGIC))


def read_blocks(file: BinaryIO, start: int, end: int) -> Iterator[list[Pair]]:
    """A block belongs to the split that holds its first byte."""
    index_offset, index_end = _find_index(file)
    index = _read_block(file, index_offset, index_end, _INDEX)
    [count] = _COUNT.unpack_from(index)
    offsets = struct.unpack_from(f"<{count}Q", index, _COUNT.size)
    classes = ClassTable()
    if exported := index[_COUNT.size + 8 * count :]:
        classes.adopt(exported)
    ours = slice(bisect_left(offsets, start), bisect_left(offsets, end) + 1)
    for offset, block_end in pairwise([*offsets, index_offset][ours]):
        payload = _read_block(file, offset, block_end, _PAIRS)
        try:
            pairs = unpack(payload, classes)
        except MemoryError:
            raise
        except Exception as error:  # unpickling runs users' code
            raise DataError(
                f"{place(file, offset)}: a stored pair cannot be rebuilt: {type(error).__name__}: {error}",
                "The modules that define its objects must be importable here, as they were for the writer.",
            ) from error
        yield pairs


def _find_index(file: BinaryIO) -> tuple[int, int]:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    header = file.read(_HEADER.size)
    if not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise DataError(
            f"{place(file, 0)}: this is not a Records file; it starts with {header!r}.",
            "Read it with the format in which it was written, such as Lines() or TSV().",
        )
    if size < _HEADER.size + _TRAILER.size:
        raise _damaged(file, size, "The file is cut short.")
    _, *versions = _HEADER.unpack(header)
    if versions != [VERSION, VALUE_FORMAT]:
        raise DataError(
            f"{place(file, len(_MAGIC))}: this is Records version {versions[0]}.{versions[1]}; this aiomr "
            f"reads {VERSION}.{VALUE_FORMAT}.",
            "Upgrade aiomr to the release that wrote it.",
        )
    index_end = file.seek(size - _TRAILER.size)
    index_offset, magic = _TRAILER.unpack(file.read(_TRAILER.size))
    if magic != _MAGIC or not _HEADER.size <= index_offset < index_end:
        raise _damaged(file, size, "The file is cut short, or something was added to its end.")
    return index_offset, index_end


def _read_block(file: BinaryIO, offset: int, end: int, kind: int) -> bytes:
    file.seek(offset)
    try:
        block = read_block(file.read, end - offset, seed=offset)
    except Corrupt as error:
        raise _damaged(file, offset, error.message) from None
    if block.kind != kind or offset + block.stored_size != end:
        raise _damaged(file, offset, "A block is out of place, as when files have been joined.")
    return block.payload


def _damaged(file: BinaryIO, offset: int, problem: str) -> DataError:
    return DataError(
        f"{place(file, offset)}: damaged Records file. {problem}",
        "Copy the file again, or run the job that wrote it again.",
    )
