"""The records of one file that one call of a map hook is given."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from aiomr.formats import InputFormat
from aiomr.formats.base import derives_from, is_columnar
from aiomr.formats.record_reader import keys_are_offsets, keys_are_positions
from aiomr.job import Pair
from aiomr.storage.hive import FolderColumn
from aiomr.tasks.failures import brief
from aiomr.tasks.hook_results import as_pair


class Source(NamedTuple):
    """One piece of a split."""

    file: str
    input_name: str | None
    format: InputFormat
    records: Iterable[Pair]
    folder_columns: tuple[FolderColumn, ...] = ()
    limit: int | None = None  # on its records, for `--sample`
    origin: int | None = None  # if its keys are offsets: where its file's byte 0 would lie in the split


@dataclass(slots=True)
class Batch:
    source: Source
    first: int  # the number of its first record in the task, from 1
    data: Any  # a list of pairs, or a table
    keys: Any  # of its records, which the hook cannot change; of a table, perhaps None

    def __len__(self) -> int:
        return len(self.data)

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + len(self))

    def bytes_before(self) -> int | None:
        """How much of the split lies before it, if its keys tell."""
        return None if self.source.origin is None else self.source.origin + int(self._key(0))

    def halves(self) -> list["Batch"]:
        return [self.part(0, len(self) // 2), self.part(len(self) // 2, len(self))]

    def part(self, start: int, stop: int) -> "Batch":
        keys = None if self.keys is None else self.keys[start:stop]
        return Batch(self.source, self.first + start, self.data[start:stop], keys)

    def first_record(self) -> tuple[int | None, Any]:
        """Its position in the file, if its key is one, and its value."""
        key = self._key(0)
        position = key if keys_are_positions(self.source.format) and type(key) is int else None
        if type(self.data) is list:
            return position, self.data[0][1]
        row = first_row(self.data)
        return position, row["line"] if derives_from(self.source.format, "Lines") else row

    def describe(self) -> str:
        file, format = self.source.file, self.source.format
        first, last, value = self._key(0), self._key(len(self) - 1), brief(self.first_record()[1])
        if len(self) == 1 and keys_are_offsets(format, file):
            return f"{file} at offset {first}, with the record {value}"
        if self.keys is None:
            rows = "the row" if len(self) == 1 else f"{len(self):,} rows that begin with"
            return f"{file}, with {rows} {value}"
        if len(self) == 1:
            return f"{file}, with the key {brief(first)} and the value {value}"
        unit = "row" if is_columnar(format) else "offset"
        unit = unit if keys_are_positions(format) else "the key"
        return f"{file}, with the {len(self):,} records from {unit} {brief(first)} to {unit} {brief(last)}"

    def _key(self, index: int) -> Any:
        key = None if self.keys is None else self.keys[index]
        return key.as_py() if type(key).__module__ == "pyarrow.lib" else key  # type: ignore[union-attr]


def record_batches(sources: Iterable[Source], size: int) -> Iterator[Batch]:
    first = 1
    for source in sources:
        records = iter(source.records)
        while pairs := [as_pair(record, "The input format") for record in islice(records, size)]:
            yield Batch(source, first, pairs, [key for key, _ in pairs])
            first += len(pairs)


def table_batches(sources: Iterable[Source], size: int, input_types: bytes) -> Iterator[Batch]:
    """The records of the sources were read by `reading_batches`."""
    from aiomr.formats.table_reader import tables_of

    first = 1
    for source in sources:
        left = source.limit
        for positions, table in tables_of(
            source.records, source.format, source.folder_columns, input_types, size
        ):
            batch = Batch(source, first, table, positions)
            if left is not None:
                batch, left = batch.part(0, left), max(left - len(batch), 0)
            yield batch
            first += len(batch)
            if left == 0:
                break


def first_row(table: Any) -> dict[str, Any]:
    """For a message, and so even a value that Python cannot represent has some form."""
    from aiomr.formats.arrow.to_python import Unrepresentable, objects_of

    row = {}
    for name, column in zip(table.column_names, table[:1].columns, strict=True):
        try:
            row[name] = objects_of(name, column.combine_chunks())[0]
        except Unrepresentable:
            row[name] = f"<{column.type}>"
    return row
