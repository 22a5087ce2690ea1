"""Write pairs as rows of UTF-8 text. The twin of `_rows.pyx`. Each write holds whole rows."""

from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, NamedTuple

from aiomr.formats.fields import encode, line, tsv_field
from aiomr.formats.values import flatten, to_json
from aiomr.job import Pair


class Dialect(NamedTuple):
    """`cell` must write numbers as TSV does, and keep text that starts alphanumeric and has no `special`."""

    delimiter: str
    special: str
    cell: Callable[[Any], str]


class CSVLayout(NamedTuple):
    """A dict that has just the `entries`, in order, becomes the key's fields and then its values."""

    row_of: Callable[[Any, Any], list[Any]]
    key_fields: int = 0
    entries: tuple[Any, ...] | None = None


def write_tsv(file: BinaryIO, pairs: Iterable[Pair], errors: str) -> None:
    for key, value in pairs:
        file.write(b"\t".join(tsv_field(field, errors) for field in flatten(key) + flatten(value)) + b"\n")


def write_lines(file: BinaryIO, pairs: Iterable[Pair], errors: str) -> None:
    for _, value in pairs:
        file.write(line(value, errors) + b"\n")


def write_json(file: BinaryIO, pairs: Iterable[Pair], keys: bool) -> None:
    for key, value in pairs:
        text = b'{"key":%b,"value":%b}' % (to_json(key), to_json(value)) if keys else to_json(value)
        file.write(text + b"\n")


def write_csv(
    file: BinaryIO, pairs: Iterable[Pair], dialect: Dialect, layout: CSVLayout, errors: str
) -> None:
    for key, value in pairs:
        cells = [encode(dialect.cell(field), errors) for field in layout.row_of(key, value)]
        mark = (
            b"" if any(cells) else b'""'
        )  # which tells a record of empty fields from a spreadsheet's empty row
        file.write(mark + dialect.delimiter.encode().join(cells) + b"\r\n")
