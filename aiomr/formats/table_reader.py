"""An input as Arrow tables: what `map_table` is given, and what `to_arrow` joins."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from aiomr.formats.arrow.builder import TableBuilder, array_of
from aiomr.formats.arrow.from_python import from_buffers
from aiomr.formats.arrow.input_types import hints_of
from aiomr.formats.arrow.tables import naming_column, rewording
from aiomr.formats.base import InputFormat, derives_from, is_built_in, is_columnar
from aiomr.formats.parquet_reader import MAX_TABLE, read_batches
from aiomr.formats.partitions import folder_values
from aiomr.formats.record_reader import wanted_folder_columns
from aiomr.formats.records import keeping_rows
from aiomr.job import Pair
from aiomr.runs import Buffers
from aiomr.storage.hive import FolderColumn

FOLDER_TYPES = {"int32": pa.int32(), "int": pa.int64(), "str": pa.string(), "date": pa.date32()}

Positions = Sequence[Any] | None  # of a table's rows in their file: a range, a list or an array


def reading_batches(format: InputFormat, rows: int) -> InputFormat:
    """A format for `tables_of`, whose records are many rows each if the file holds columns."""
    reader = getattr(format.read, "__module__", None)
    if reader not in ("aiomr.formats.parquet", "aiomr.formats.frames"):
        return keeping_rows(format)
    changed: Any = copy.copy(format)
    if reader == "aiomr.formats.frames":
        vars(changed)["read"] = partial(changed.read_batches, size=rows)
    else:
        vars(changed)["read"] = partial(read_batches, columns=changed.columns, size=rows)
    return changed  # type: ignore[no-any-return]


def builder_for(format: InputFormat, input_types: bytes, keeps_keys: bool = False) -> TableBuilder:
    """Where a key is only a position in a file, it gets no column. `input_types` are all the inputs'."""
    if derives_from(format, "Lines"):
        return TableBuilder(False, ["line"], {"line": pa.string()}, keeps_keys=keeps_keys)
    if derives_from(format, "CSV", "JSONLines"):
        return TableBuilder(False, keeps_keys=keeps_keys)
    if (own := getattr(format, "_row_types", None)) is not None:  # rows that `check` has sampled
        return TableBuilder(False, hints=hints_of(own))
    has_keys = not is_columnar(format)
    return TableBuilder(has_keys, hints=hints_of(input_types), keeps_keys=keeps_keys and not has_keys)


def tables_of(
    records: Iterable[Pair],
    format: InputFormat,
    folder: Sequence[FolderColumn],
    input_types: bytes,
    rows: int,
) -> Iterator[tuple[Positions, Any]]:
    """`records` were read by `reading_batches(format, rows)`. No table is empty, or over the limits."""
    with rewording("map_table cannot be given", "Mend the input, or use map, which takes any values."):
        for positions, table in _tables(iter(records), format, folder, input_types, rows):
            yield from _within_limits(positions, table, rows)


def _tables(
    records: Any, format: InputFormat, folder: Sequence[FolderColumn], input_types: bytes, rows: int
) -> Iterator[tuple[Positions, Any]]:
    if is_built_in(format, "Lines") and hasattr(records, "gather"):
        yield from _gathered_lines(records, rows)
        return
    head = list(islice(records, 1))
    records, is_last = chain(head, records), not head
    if head and isinstance(head[0][1], pa.RecordBatch) and is_columnar(format):
        folder = wanted_folder_columns(format, folder)
        yield from (
            (range(first, first + len(batch)), with_folder(batch, folder)) for first, batch in records
        )
        return
    while not is_last:
        table, _, is_last, keys = builder_for(format, input_types, True).take(records, MAX_TABLE, rows)
        yield keys if len(keys) else None, table


def _gathered_lines(scanner: Any, rows: int) -> Iterator[tuple[Positions, Any]]:
    """The compiled scanner makes no object for a line."""
    while True:
        with naming_column("line"):
            offsets, ends, text = scanner.gather(rows, MAX_TABLE)
        if not (count := len(offsets) // 8):
            return
        lines = from_buffers(Buffers("str", 0, [None, ends, text]), count).cast(pa.string())
        yield from_buffers(Buffers("int", 0, [None, offsets]), count), pa.table({"line": lines})


def with_folder(table: Any, folder: Sequence[FolderColumn]) -> Any:
    """A table of the file's own columns, which win, and those of its folders."""
    fields, columns = list(table.schema), table.columns
    for column, value in zip(folder, folder_values(folder).values(), strict=True):
        if column.name not in table.schema.names:
            kind = FOLDER_TYPES.get(column.type)
            scalar = array_of(column.name, [value])[0] if kind is None else pa.scalar(value, kind)
            fields.append(pa.field(column.name, scalar.type))
            columns.append(pa.repeat(scalar, len(table)))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _within_limits(positions: Positions, table: Any, rows: int) -> Iterator[tuple[Positions, Any]]:
    if len(table) > rows:
        parts = [slice(at, at + rows) for at in range(0, len(table), rows)]
    elif len(table) > 1 and table.nbytes > MAX_TABLE:
        parts = [slice(len(table) // 2), slice(len(table) // 2, None)]
    else:
        yield from [(positions, table)] if len(table) else ()
        return
    for part in parts:
        yield from _within_limits(None if positions is None else positions[part], table[part], rows)
