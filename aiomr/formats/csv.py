"""CSV, as spreadsheets and databases save it."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, NamedTuple

from aiomr.errors import DataError, UsageError
from aiomr.formats.base import place
from aiomr.formats.csv_header import DELIMITERS, NUMBER, SEP_LINE, find_header, trimmed
from aiomr.formats.csv_rows import RowParser, row_start
from aiomr.formats.encoding import TextFormat, decoding_error
from aiomr.formats.rows import CSVLayout, Dialect
from aiomr.formats.streams import bad_record_handler, skip_or_raise
from aiomr.formats.tables import Header, Table, check_columns, repeated
from aiomr.formats.text import read_lines, write_csv
from aiomr.formats.values import flatten, refused, scalar_text, to_json
from aiomr.job import Pair
from aiomr.units import MiB, plural

_SAMPLE_LINES = 200
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


class _Layout(NamedTuple):
    delimiter: str
    spaced: bool  # whether a space follows each delimiter
    names: list[str]
    first_row: int  # the offset of the header, if there is one


@dataclass(frozen=True, kw_only=True, repr=False)
class CSV(TextFormat):
    """Reads (byte offset, dict by header). Writes a row a pair, under a header when values are dicts.

    `delimiter` is found from the header unless given. `columns` names the columns of an input that has
    no header, or those of the output's values. `skip_lines` says how many lines stand above the table.
    `pad_rows` fills short rows with empty strings. `keys=False` writes values alone.
    `escape_formulas` writes ' before text that a spreadsheet would run. `escape` is the character that
    stands before a quote inside a quoted field, as the backslash does in Spark's files.
    """

    delimiter: str | None = None
    columns: Sequence[str] | None = None
    skip_lines: int | None = None
    pad_rows: bool = False
    keys: bool = True
    escape_formulas: bool = True
    escape: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_flags("pad_rows", "keys", "escape_formulas")
        object.__setattr__(self, "columns", check_columns(self.columns))
        if self.delimiter is not None and not _is_delimiter(self.delimiter):
            raise UsageError(
                f"{self.delimiter!r} cannot be a CSV delimiter.",
                "Give one ASCII character: no letter, quote, line ending or part of a number.",
            )
        if self.escape is not None and (not _is_delimiter(self.escape) or self.escape in DELIMITERS + " "):
            raise UsageError(f"{self.escape!r} cannot be a CSV escape.", r'Give one character, usually "\\".')
        if self.skip_lines is not None and (type(self.skip_lines) is not int or self.skip_lines < 0):
            raise UsageError(
                f"skip_lines cannot be {self.skip_lines!r}.", "Give a number of lines, from 0 up."
            )

    @property
    def splittable(self) -> bool:  # type: ignore[override]
        # A dropped byte or an escape changes what follows a quote.
        return super().splittable and self.errors != "ignore" and not self.escape

    @property
    def extension(self) -> str:  # type: ignore[override]
        return ".tsv" if self.delimiter == "\t" else ".csv"

    def read(self, file: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        skip = bad_record_handler(file)
        file, end, encoding, errors = self._source(file, end)
        if (
            checks_text := bool(skip) and errors == "strict"
        ):  # a row at a time, so that it can be skipped whole
            errors = "surrogateescape"
        if not (layout := self._layout(file, encoding, errors)):
            return
        delimiter, spaced, names, first_row = layout
        if checks_text and (error := decoding_error(file, first_row, delimiter.join(names), encoding)):
            raise error
        position = row_start(file, first_row, start, delimiter)
        lines = read_lines(file, position, sys.maxsize, encoding, errors, True)
        start = max(start, first_row if self.columns else first_row + 1)
        width = len(names)
        header = names if width > 1 and not self.columns else None

        def reject(offset: int, error: DataError, text: str) -> None:
            if offset >= start or not skip:
                skip_or_raise(skip, offset, error, text.rstrip("\r\n").encode(encoding, errors))

        rows = RowParser(file, lines, end, delimiter, spaced, self.escape, reject)
        for offset, cells in rows:
            if offset < start:
                continue
            try:
                if len(cells) != width or not cells[0].strip():
                    if not trimmed(cells) and not (
                        len(cells) == width and _is_blank_record(rows.text, width)
                    ):
                        continue
                    cells = self._fit(file, offset, cells, layout)
                if header and cells[-1] == header[-1] and [cells[0].lstrip("\ufeff"), *cells[1:]] == header:
                    raise _repeated_header(file, offset)
                if checks_text and (error := decoding_error(file, offset, rows.text, encoding)):
                    raise error
            except DataError as error:
                reject(offset, error, rows.text)
                continue
            yield offset, dict(zip(names, cells))  # noqa: B905 (the keyword costs a tenth of the time)

    def _layout(self, file: BinaryIO, encoding: str, errors: str) -> _Layout | None:
        """Every split works this out from the same first lines. None if the file has no rows."""
        delimiters, skipped, sample = self._sample(read_lines(file, 0, sys.maxsize, encoding, errors, True))
        if not sample:
            return None
        skip_titles = self.skip_lines is None and not self.columns
        delimiter, offset = find_header(file, sample, skipped, delimiters, skip_titles, self.escape)
        if self.columns:
            return _Layout(delimiter, False, list(self.columns), offset)
        first_line = dict(sample)[offset]
        spaced = delimiter != " " and 0 < first_line.count(delimiter + " ") == first_line.count(delimiter)
        lines = read_lines(file, offset, sys.maxsize, encoding, errors, True)
        _, cells = next(iter(RowParser(file, lines, sys.maxsize, delimiter, spaced, self.escape)))
        names = [cell.strip() for cell in trimmed(cells)]
        if (name := repeated(names)) is not None:
            raise DataError(
                f"{place(file, offset)}: the header has two columns named {name!r}: {names!r:.200}.",
                "Rename one, or give names of your own with CSV(columns=[...], skip_lines=1). If the header "
                "has two rows, CSV(skip_lines=1) takes the second.",
            )
        return _Layout(delimiter, spaced, names, offset)

    def _rows_end(self, before: BinaryIO, after: BinaryIO, line_end: int) -> int:
        """For a file that has grown: later lines may close a quoted field, or change the guessed layout."""
        encoding = self._source(after, line_end)[2]
        errors = "surrogateescape" if self.errors == "strict" else self.errors
        old, new = (self._layout(file, encoding, errors) for file in (before, after))
        if not new or old != new:
            return 0
        return row_start(after, new.first_row, line_end, new.delimiter)

    def _sample(self, lines: Iterator[tuple[int, str]]) -> tuple[str, int, list[tuple[int, str]]]:
        """The possible delimiters, how many lines certainly precede the table, and the lines after them."""
        delimiters, skipped = self.delimiter or DELIMITERS, 0
        sample: list[tuple[int, str]] = []
        for offset, line in lines:
            if offset == 0 and (declared := SEP_LINE.fullmatch(line)) and _is_delimiter(declared[1]):
                delimiters, skipped = self.delimiter or declared[1], 1
            elif not sample and (skipped < (self.skip_lines or 0) or _is_empty(line, delimiters)):
                skipped += 1
            else:
                sample.append((offset, line))
                if len(sample) == _SAMPLE_LINES or offset - sample[0][0] > MiB:
                    break
        return delimiters, skipped, sample

    def _fit(self, file: BinaryIO, offset: int, cells: list[str], layout: _Layout) -> list[str]:
        width = len(layout.names)
        if len(cells) < width and self.pad_rows:
            return cells + [""] * (width - len(cells))
        if len(trimmed(cells)) <= width <= len(cells):
            return cells[:width]
        if len(cells) < width:
            hint = "Remove it if it is a note or cut short. CSV(pad_rows=True) reads missing fields as empty."
        else:
            hint = (
                f"Quote fields that hold {layout.delimiter!r}, and name every column. If the header or the "
                "delimiter is not the one shown, use CSV(skip_lines=...) or CSV(delimiter=...)."
            )
        raise DataError(
            f"{place(file, offset)}: the row {cells!r:.120} has {plural(len(cells), 'field')}, but the "
            f"header {layout.names!r:.120} has {width}.",
            hint,
        )

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        self._write(file, pairs, None)

    def _write(self, file: BinaryIO, pairs: Iterable[Pair], header: Header | None) -> Header | None:
        """Returns the header, if there is one, for the next file."""
        table = Table(pairs, self.keys, self.columns, header)
        has_header = table.of_dicts or self.columns
        dialect = self._dialect()
        file, errors = self._sink(file)
        if not has_header:
            write_csv(
                file,
                table.pairs,
                dialect,
                CSVLayout(lambda *pair: flatten(pair[0]) + flatten(pair[1])),
                errors,
            )
            return None
        write_csv(file, [(None, None)], dialect, CSVLayout(lambda *_: table.names), errors)
        layout = CSVLayout(table.row_of, len(table.header.keys), tuple(table.header.values))
        write_csv(file, table.pairs, dialect, layout, errors)
        return table.header

    def _dialect(self) -> Dialect:
        delimiter = self.delimiter or ","
        special = '"\r\n' + DELIMITERS + delimiter
        needs_quotes = re.compile(f"[{re.escape(special)}]").search

        def cell(value: Any) -> str:
            text = self._text(value)
            if not needs_quotes(text) and text[:1] != " ":
                return text
            if escape := self.escape:
                return '"' + text.replace(escape, 2 * escape).replace('"', escape + '"') + '"'
            return '"' + text.replace('"', '""') + '"'

        return Dialect(delimiter, special, cell)

    def _reading_back(self) -> "CSV":
        """For what this format wrote under a header."""
        return replace(self, delimiter=self.delimiter or ",", columns=None, skip_lines=0)

    def _text(self, value: Any) -> str:
        if type(value) is str:
            is_formula = self.escape_formulas and _FORMULA.match(value) and not NUMBER.fullmatch(value)
            return "'" + value if is_formula else value
        if value is None:
            return ""
        if isinstance(value, list | dict | tuple):
            return to_json(value).decode()
        if text := scalar_text(value):
            return text
        raise refused(value, "CSV", "a str, number, date, tuple, list or dict")


def _repeated_header(file: BinaryIO, offset: int) -> DataError:
    return DataError(
        f"{place(file, offset)}: this row repeats the header, as when files have been joined.",
        "Give the files as separate inputs. If it is data, use CSV(columns=[...], skip_lines=1).",
    )


def _is_blank_record(row: str, width: int) -> bool:
    """Quotes show that a blank was meant, except in a row of several fields that all have them."""
    return '"' in row and (width == 1 or row.count('""') < width)


def _is_empty(line: str, delimiters: str) -> bool:
    return not line.replace('""', "").strip(delimiters + " \t\r\n")


def _is_delimiter(text: Any) -> bool:
    return (
        isinstance(text, str)
        and len(text) == 1
        and text.isascii()
        and not text.isalnum()
        and text not in '"\r\n.+-'
    )
