"""Read the lines of a split. The twin of `_scan.pyx`.

A line belongs to the split that holds its first byte. The first line's offset is 0, BOM or not.
"""

from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import BinaryIO

from aiomr.formats.base import MAX_RECORD
from aiomr.formats.encoding import line_too_long, undecodable


def read_lines(
    file: BinaryIO, start: int, end: int, encoding: str, errors: str, keep_ends: bool = False
) -> Iterator[tuple[int, str]]:
    """Each line's offset and text."""
    offset = file.seek(max(start - 1, 0))
    for whole in _raw_lines(file):
        if offset >= end:
            return
        line = whole.rstrip(b"\r\n")
        if offset >= start:
            if len(line) > MAX_RECORD:
                raise line_too_long(file, offset)
            if offset == 0 and encoding == "utf-8" and whole == BOM_UTF8:
                return
            mark = 3 if offset == 0 and encoding == "utf-8" and line.startswith(BOM_UTF8) else 0
            try:
                text = (whole if keep_ends else line)[mark:].decode(encoding, errors)
            except UnicodeDecodeError as error:
                raise undecodable(file, offset + mark, error, encoding) from None
            yield offset, text
        offset += len(whole)


def read_fields(
    file: BinaryIO, start: int, end: int, encoding: str, errors: str
) -> Iterator[tuple[str, str]]:
    """What stands before and after the first tab of each line that is not empty."""
    for _, line in read_lines(file, start, end, encoding, errors):
        if line:
            key, _, rest = line.partition("\t")
            yield key, rest


def _raw_lines(file: BinaryIO) -> Iterator[bytes]:
    """Lines with their endings, up to and including the beginning of one that is too long."""
    last = b""
    while len(last) <= MAX_RECORD + 2 and (block := file.read(4096 + min(len(last), MAX_RECORD // 8))):
        *lines, last = (last + block).splitlines(keepends=True)
        yield from lines
    if last:
        yield last
