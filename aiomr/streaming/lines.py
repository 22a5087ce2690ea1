"""Lines as Hadoop reads them, a block at a time: bytes that end at LF, CRLF or CR."""

import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from aiomr.errors import DataError
from aiomr.formats import InputFormat, OutputFormat
from aiomr.formats.base import MAX_RECORD, name_of
from aiomr.formats.text import read_lines
from aiomr.job import Pair
from aiomr.twins import compiled
from aiomr.units import KiB, MiB

if TYPE_CHECKING or not compiled("aiomr.streaming._protocol"):
    from aiomr.streaming.protocol import add_lines, java_hash, rejoin_lines, split_lines
else:
    from aiomr.streaming._protocol import add_lines, java_hash, rejoin_lines, split_lines

__all__ = ["BLOCK", "LineBlocks", "WholeLines", "add_lines", "java_hash", "rejoin_lines", "split_lines"]

BLOCK = 64 * KiB


class WholeLines:
    """Turns bytes that arrive in any portions into blocks: whole lines, each ending in LF."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._unfinished = bytearray()
        self._after_cr = False

    def add(self, data: bytes) -> bytes:
        """The lines that `data` completes. No data means the end, which completes the last one."""
        if not data and self._unfinished:
            data = b"\n"
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = data.rfind(b"\n") + 1
        if len(self._unfinished) + (data.index(b"\n") if end else len(data)) > MAX_RECORD:
            raise DataError(
                f"{self._source} has a line over the limit of {MAX_RECORD // MiB} MiB.",
                "A streaming job's records are lines. End each one with a newline.",
            )
        if not end:
            self._unfinished += data
            return b""
        block = b"".join((self._unfinished, memoryview(data)[:end]))
        self._unfinished = bytearray(data[end:])
        return block


class LineBlocks(InputFormat, OutputFormat):
    """Values are blocks. Each piece of input begins with an empty one, so that an empty piece is seen."""

    splittable = True
    _sequential = True  # so a compressed file need not be spooled

    def read(self, file: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        yield None, b""
        start, end = _next_line(file, start), _next_line(file, end)
        if start >= end:
            return
        file.seek(start)
        if start == 0:
            start = file.seek(len(BOM_UTF8) if file.read(len(BOM_UTF8)) == BOM_UTF8 else 0)
        lines = WholeLines(name_of(file))
        while data := file.read(min(BLOCK, end - start)):
            start += len(data)
            if block := lines.add(data):
                yield None, block
        if block := lines.add(b""):
            yield None, block

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        for _, block in pairs:
            file.write(block)


def _next_line(file: BinaryIO, offset: int) -> int:
    """Where the first line at or after `offset` begins; sys.maxsize if there is none."""
    if offset in (0, sys.maxsize):
        return offset
    return next((at for at, _ in read_lines(file, offset, sys.maxsize, "latin-1", "strict")), sys.maxsize)
