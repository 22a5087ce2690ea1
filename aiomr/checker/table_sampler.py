"""Samples the rows of the tables that `map_table` would be given, and notes their types."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from aiomr.formats import InputFormat
from aiomr.formats.arrow.input_types import encode_types, fields_of
from aiomr.formats.arrow.to_python import numbered_rows
from aiomr.formats.table_reader import reading_batches, tables_of
from aiomr.job import Pair
from aiomr.storage import File

_ROWS = 256


class TableSampler:
    def __init__(self, input_types: bytes) -> None:
        self._input_types = input_types
        self._fields: dict[str, dict[Any, None]] = defaultdict(dict)  # by the file's URL

    def rows(
        self, read: Callable[[InputFormat], Iterable[Pair]], format: InputFormat, file: File
    ) -> Iterator[Pair]:
        records = read(reading_batches(format, _ROWS))
        for _, table in tables_of(records, format, file.folder_columns, self._input_types, _ROWS):
            self._fields[file.url] |= dict.fromkeys(fields_of(table))
            for batch in table.to_batches():
                yield from ((None, row) for _, row in numbered_rows(batch, 0))

    def row_types(self, file: File) -> bytes:
        return encode_types(self._fields[file.url])
