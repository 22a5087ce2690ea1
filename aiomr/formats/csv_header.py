"""Find a CSV file's delimiter and header from its first lines."""

import re
from contextlib import suppress
from itertools import islice
from typing import BinaryIO, NamedTuple

from aiomr.errors import DataError
from aiomr.formats.base import place
from aiomr.formats.csv_rows import parse_rows

DELIMITERS = ",;\t|"
SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)

_SAMPLE_ROWS = 40

Row = tuple[int, list[str]]


class _Reading(NamedTuple):
    """The first rows as one delimiter would have them."""

    delimiter: str
    titles: list[Row]
    header: Row
    body: list[Row]

    @property
    def fit(self) -> float:
        """The share of the body that is as wide as the header."""
        width, named = len(self.header[1]), len(trimmed(self.header[1]))
        fitting = sum(len(trimmed(cells)) <= width and len(cells) >= named for _, cells in self.body)
        return fitting / len(self.body) if self.body else 1


def trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return cells[:count]


def find_header(
    file: BinaryIO, lines: list[tuple[int, str]], delimiters: str, skip_titles: bool
) -> tuple[str, int]:
    """The delimiter, and the offset of the header. The first of `lines` is not empty."""
    samples = {delimiter: _sample(file, lines, delimiter) for delimiter in delimiters}
    readings = [
        reading
        for delimiter, rows in samples.items()
        if (reading := _read(delimiter, rows, skip_titles)) and reading.fit >= 0.5
    ]
    if not readings:  # one column, or rows that will be refused by name when they are reached
        return max(delimiters, key=lambda d: len(samples[d][0][1]) if samples[d] else 0), lines[0][0]
    readings.sort(key=_rank)
    best = readings[0]
    if len(readings) > 1 and _rank(readings[1]) == _rank(best):
        raise DataError(
            f"{place(file, best.header[0])}: the delimiter could be {best.delimiter!r} or "
            f"{readings[1].delimiter!r}.",
            f"Say which, as in CSV(delimiter={best.delimiter!r}).",
        )
    if skip_titles:
        _refuse_doubtful(file, best, sum(offset < best.header[0] for offset, _ in lines))
    return best.delimiter, best.header[0]


def _rank(reading: _Reading) -> tuple[int, float]:
    return reading.header[0], -reading.fit


def _sample(file: BinaryIO, lines: list[tuple[int, str]], delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(DataError):  # the wrong delimiter, or the sample ends inside a row
        rows.extend(islice(parse_rows(file, lines, 1 << 62, delimiter, spaced=True), _SAMPLE_ROWS))
    return rows


def _read(delimiter: str, rows: list[Row], skip_titles: bool) -> _Reading | None:
    filled = [row for row in rows if trimmed(row[1])]
    at = _count_titles(rows, filled) if skip_titles else 0
    if at >= len(filled) or len(filled[at][1]) < 2:
        return None
    return _Reading(delimiter, filled[:at], filled[at], filled[at + 1 :])


def _count_titles(rows: list[Row], filled: list[Row]) -> int:
    """A title has one cell, or is narrower than the table and set off by `#` or by an empty row."""
    widths = [len(trimmed(cells)) for _, cells in filled]
    widest = max(widths, default=0)
    if widest < 2:
        return 0
    table = filled[widths.index(widest)][0]
    before = [cells for offset, cells in rows if offset < table]
    gap = table if before and not trimmed(before[-1]) and widths.index(widest) <= widths.count(widest) else 0
    return next(
        at
        for at, ((offset, cells), width) in enumerate(zip(filled, widths, strict=True))
        if width > 1 and not (width < widest and (offset < gap or cells[0].startswith("#")))
    )


def _refuse_doubtful(file: BinaryIO, reading: _Reading, line_count: int) -> None:
    offset, cells = reading.header
    numbers = [bool(NUMBER.fullmatch(cell.strip())) for cell in cells if cell.strip()]
    if reading.titles:
        bare = sum(len(title) == 1 for _, title in reading.titles)
        if any(numbers) or len(reading.body) < min(bare, 2) or (bare and reading.fit < 0.9):
            raise DataError(
                f"{place(file, offset)}: cannot tell whether {cells!r:.120} is the header, below a title, or a "
                f"row with more fields than the header {reading.titles[0][1]!r:.80}.",
                f"If it is the header, use CSV(skip_lines={line_count}). If not, quote the fields that hold "
                f"{reading.delimiter!r}, or name the delimiter with CSV(delimiter=...).",
            )
    elif all(numbers):
        raise DataError(
            f"{place(file, offset)}: the first row, {cells!r:.120}, is all numbers, so the header seems missing.",
            "Name the columns with CSV(columns=[...]), or confirm that this is the header with "
            "CSV(skip_lines=0).",
        )
