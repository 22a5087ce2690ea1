"""The layout of a Records file. docs/formats.md describes the bytes.

Each block's checksum is seeded with its offset, so it is valid only in its own place. Every split reads
the trailer and the index first, so every split notices a file that is cut short.
"""

import io
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

from aiomr.errors import DataError
from aiomr.formats.base import in_pieces, place, share_of
from aiomr.job import Pair
from aiomr.runs import (
    ROWS,
    VALUE_FORMAT,
    BlockWriter,
    ClassTable,
    Corrupt,
    DataBlock,
    decode_value,
    encode_value,
    read_block,
)
from aiomr.twins import compiled
from aiomr.units import MiB
from aiomr.version import THIS_PYTHON

if TYPE_CHECKING or not (compiled("aiomr.formats._batches") and compiled("aiomr.runs._values")):
    from aiomr.formats.batches import pack, unpack
else:
    from aiomr.formats._batches import pack, unpack

VERSION = 2  # Version 1 has no blocks of Rows, and its index does not name the Python that wrote it.

_MAGIC = b"\x89aiomr\r\n"
_HEADER = struct.Struct("<8sHH")  # the magic, VERSION, the value encoding's version
_TRAILER = struct.Struct("<Q8s")  # the index's offset, the magic
_COUNT = struct.Struct("<I")
_OFFSET = struct.Struct("<Q")
_PYTHON = struct.Struct("8s")  # such as "3.11", padded with zeros
_PAIRS, _INDEX, _ROWS = range(3)  # the kinds of block
_ROWS_BLOCK = MiB


def write_blocks(file: BinaryIO, pairs: Iterator[Pair]) -> None:
    file.write(_HEADER.pack(_MAGIC, VERSION, VALUE_FORMAT))
    blocks, classes = BlockWriter(file.write), ClassTable()
    offsets = bytearray()
    for payload, kind in _payloads(pairs, classes):
        blocks.seed = _HEADER.size + blocks.written
        offsets += _OFFSET.pack(blocks.seed)
        blocks.add(payload, kind)
    blocks.seed = index_offset = _HEADER.size + blocks.written
    index = _COUNT.pack(len(offsets) // _OFFSET.size) + offsets + _PYTHON.pack(THIS_PYTHON.encode())
    blocks.add(index + (classes.export() if len(classes) else b""), _INDEX)
    file.write(_TRAILER.pack(index_offset, _MAGIC))


def _payloads(pairs: Iterator[Pair], classes: ClassTable) -> Iterator[tuple[bytes, int]]:
    while True:
        payload, rows = pack(pairs, classes)
        if payload:
            yield payload, _PAIRS
        elif rows is None:
            return
        for piece in () if rows is None else in_pieces(rows, _ROWS_BLOCK):
            yield encode_value(piece.stored(), classes), _ROWS


def read_blocks(file: BinaryIO, start: int, end: int, keeps_rows: bool = False) -> Iterator[Iterable[Pair]]:
    """With `keeps_rows`, pairs that were written as Rows come as `(ROWS, part)`."""
    version, index_offset, index_end = _find_index(file)
    index = _read_block(file, index_offset, index_end, _INDEX).payload
    [count] = _COUNT.unpack_from(index)
    classes = _class_table(index[_COUNT.size + _OFFSET.size * count :], version)

    def offset_of(block: int) -> int:
        at = _COUNT.size + _OFFSET.size * block
        return index_offset if block == count else int(_OFFSET.unpack_from(index, at)[0])

    first = max(bisect_right(range(count), start, key=offset_of) - 1, 0)
    for block in range(first, bisect_left(range(count), end, key=offset_of) if start < index_offset else 0):
        found = _read_block(file, offset_of(block), offset_of(block + 1), _PAIRS, _ROWS)
        try:
            pairs: Any = (unpack if found.kind == _PAIRS else _unpack_rows)(found.payload, classes)
        except MemoryError:
            raise
        except Exception as error:  # unpickling runs users' code
            raise _cannot_rebuild(place(file, offset_of(block)), error, classes.python) from error
        ours = share_of(len(pairs), offset_of(block), offset_of(block + 1), start, end)
        if found.kind == _PAIRS:
            yield pairs if len(ours) == len(pairs) else pairs[ours.start : ours.stop]
        else:
            yield [(ROWS, pairs.sliced(ours))] if keeps_rows else pairs.sliced(ours).pairs()


def _unpack_rows(payload: bytes, classes: ClassTable) -> Any:
    from aiomr.formats.arrow.named_rows import restored

    return restored(decode_value(payload, classes))


def _class_table(stored: bytes, version: int) -> ClassTable:
    """`stored` is what follows the offsets in the index."""
    size = _PYTHON.size if version > 1 else 0
    classes = ClassTable(stored[:size].rstrip(b"\0").decode())
    if exported := stored[size:]:
        classes.adopt(exported)
    return classes


def _cannot_rebuild(where: str, error: Exception, python: str) -> DataError:
    hint = "The modules that define its objects must be importable here, as they were for the writer."
    if not python:
        hint += f" This is Python {THIS_PYTHON}. If another version wrote the file, read it with that one."
    elif python != THIS_PYTHON:
        hint += f" This is Python {THIS_PYTHON}. Read the file with Python {python}, which wrote it."
    problem = error.message if isinstance(error, DataError) else f"{type(error).__name__}: {error}"
    return DataError(f"{where}: a stored pair cannot be rebuilt: {problem}", hint)


def _find_index(file: BinaryIO) -> tuple[int, int, int]:
    """The file's version, and where its index starts and ends."""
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
    _, version, value_format = _HEADER.unpack(header)
    if not 1 <= version <= VERSION or value_format != VALUE_FORMAT:
        raise DataError(
            f"{place(file, len(_MAGIC))}: this is Records version {version}.{value_format}; this aiomr "
            f"reads up to {VERSION}.{VALUE_FORMAT}.",
            "Upgrade aiomr to the release that wrote it.",
        )
    index_end = file.seek(size - _TRAILER.size)
    index_offset, magic = _TRAILER.unpack(file.read(_TRAILER.size))
    if magic != _MAGIC or not _HEADER.size <= index_offset < index_end:
        raise _damaged(file, size, "The file is cut short, or something was added to its end.")
    return version, index_offset, index_end


def _read_block(file: BinaryIO, offset: int, end: int, *kinds: int) -> DataBlock:
    file.seek(offset)
    try:
        block = read_block(file.read, end - offset, seed=offset)
    except Corrupt as error:
        raise _damaged(file, offset, error.message) from None
    if block.kind not in kinds or offset + block.stored_size != end:
        raise _damaged(file, offset, "A block is out of place, as when files have been joined.")
    return block


def _damaged(file: BinaryIO, offset: int, problem: str) -> DataError:
    return DataError(
        f"{place(file, offset)}: damaged Records file. {problem}",
        "Copy the file again, or run the job that wrote it again.",
    )
