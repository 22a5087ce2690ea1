"""Parse CSV lines into rows, and find a place in a file where a row certainly begins."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from aiomr.errors import DataError
from aiomr.formats.base import MAX_RECORD, place, too_large
from aiomr.formats.text import read_lines
from aiomr.units import KiB, MiB

# How far from a row's start its last line may begin. `row_start` relies on `parse_rows` enforcing it.
MAX_ROW_SPAN = 16 * MiB

_TO_CLOSING_QUOTE = re.compile(r'(?:[^"]++|"")*+"')
_QUOTING_HINT = (
    'A quoted field ends with " just before the delimiter or the end of the line, and a quote inside it '
    'is written "". If this file does not quote that way, read it with Lines() or TSV().'
)


def parse_rows(
    file: BinaryIO, lines: Iterable[tuple[int, str]], end: int, delimiter: str, spaced: bool
) -> Iterator[tuple[int, list[str]]]:
    """The offset and cells of each row that begins before `end`. `lines` keep their endings."""
    row_offset = -1
    line = ""

    def feed() -> Iterator[str]:
        nonlocal row_offset, line
        for offset, line in lines:
            if row_offset < 0:
                if offset >= end:
                    return
                row_offset = offset
            elif offset - row_offset > MAX_ROW_SPAN:
                raise too_large(
                    file, row_offset, "row", MAX_ROW_SPAN, f"Is a quote left open? {_QUOTING_HINT}"
                )
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD + MAX_ROW_SPAN))
    try:
        for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=spaced, strict=True):
            yield row_offset, cells
            row_offset = -1
    except csv.Error as error:
        problem = "a quote is never closed" if "end of data" in str(error) else f"{error}, in {line!r:.120}"
        raise DataError(
            f"{place(file, row_offset)}: bad quoting in this row: {problem}.", _QUOTING_HINT
        ) from None


def row_start(file: BinaryIO, first_row: int, start: int, delimiter: str) -> int:
    """A position at or before `start`, such that the first line from there on begins a row.

    A line begins either a row or in the middle of a quoted field. Step back until the second is
    impossible, if need be all the way to `first_row`.
    """
    step = 0
    while (position := start - step) > first_row:
        if not _may_be_inside_quotes(file, position, delimiter):
            return position
        step = max(2 * step, KiB)
    return first_row


def _may_be_inside_quotes(file: BinaryIO, position: int, delimiter: str) -> bool:
    """False if a field that was open here would be malformed, so that the split holding its row fails."""
    if not _has_quote(file, position):
        return False
    for _, line in read_lines(file, position, position + MAX_ROW_SPAN + 1, "latin-1", "strict"):
        if '"' in line and (closed := _TO_CLOSING_QUOTE.match(line)):
            return line[closed.end() : closed.end() + 1] in ("", delimiter)
    return False


def _has_quote(file: BinaryIO, position: int) -> bool:
    """Look quickly through every line that a row open at `position` could reach."""
    offset = file.seek(position)
    while (block := file.read(64 * KiB)) and b'"' not in block:
        if offset > position + MAX_ROW_SPAN and (b"\n" in block or b"\r" in block):
            return False
        offset += len(block)
    return bool(block)
