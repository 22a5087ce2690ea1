"""A reducer's groups as tables: those that `reduce_table` is given, and the results of a fold over Rows."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from aiomr.folds import Fold, Identity
from aiomr.formats.arrow.builder import TableBuilder
from aiomr.formats.arrow.from_python import from_buffers
from aiomr.formats.arrow.input_types import hints_of
from aiomr.formats.arrow.named_rows import NamedPairs, NamedTable
from aiomr.formats.arrow.to_python import objects_of
from aiomr.formats.parquet_reader import MAX_TABLE
from aiomr.formats.tables import RowMaker, size_of
from aiomr.runs import ColumnNames, Columns, Groups, NamedPair
from aiomr.tasks.shuffle_schema import for_reduce_table, job_shape
from aiomr.tasks.spec import JobSpec
from aiomr.units import GiB, MiB

MIN_GROUP_LIMIT = 16 * MiB
MAX_GROUP_LIMIT = 2 * GiB - 2 * MAX_TABLE  # an Arrow string column holds 2 GiB

_FOLDED_ROWS = 1 << 18
_FOLDED_SIZE = 32 * MiB
_PAIRS_SIZE = 4 * MiB


def tables_of_groups(groups: Groups, schemas: list[bytes], spec: JobSpec, rows: int) -> Iterator[Any]:
    builder = TableBuilder(hints=hints_of(spec.input_types))
    limit = min(max(2 * spec.budget, MIN_GROUP_LIMIT), MAX_GROUP_LIMIT)
    with for_reduce_table():
        builder.shape = job_shape(schemas)
        while True:
            groups.fill(builder.columns, rows, min(MAX_TABLE, limit // 4), limit)
            if not builder.columns.rows:
                return
            yield builder.finish().table


def folded_parts(
    groups: Groups, schemas: list[bytes], fold: Fold, group_by: int | None
) -> Iterator[NamedTable | NamedPairs]:
    """As tables for as long as the results all have one set of names, and from then on as pairs."""
    declared = pa.schema(job_shape(schemas).declared.values())
    columns = Columns(RowMaker(True, None))
    held: list[NamedPair] = []
    size, is_first = 0, True
    for item in groups.named_pairs(fold, columns, _FOLDED_ROWS, _FOLDED_SIZE):
        if item is not None:
            names = _result_names(item[0], item[2], fold, group_by)
            if is_first and names and names.key and names.value is not None and not group_by:
                columns.names = None if _repeats_key(names) else names
            is_first = False
            if names is not None and names == columns.names:
                columns.add(*item)
                if columns.rows < _FOLDED_ROWS and columns.size <= _FOLDED_SIZE:
                    continue
                item = None
        if columns.rows:
            yield _part_of(columns, declared)
        if item is not None:
            columns.names = None
            held.append((names, item[1], item[2]))
            if (size := size + size_of(item[1:])) > _PAIRS_SIZE:
                yield NamedPairs(held, declared, size)
                held, size = [], 0
    if columns.rows:
        yield _part_of(columns, declared)
    elif is_first:
        yield NamedTable(
            ColumnNames(None, tuple(declared.names), True), pa.Table.from_batches([], declared), declared
        )
    else:
        yield NamedPairs(held, declared, size)


def _result_names(
    names: ColumnNames | None, value: Any, fold: Fold, group_by: int | None
) -> ColumnNames | None:
    """None if one name would have to stand for both a key and a total."""
    if names is None:
        return None
    names = names.fitted(value)[0]
    names = names._replace(key=names.key[:group_by]) if type(names.key) is tuple else names
    return None if fold is not Identity and _repeats_key(names) else names


def _repeats_key(names: ColumnNames) -> bool:
    return not set(names.key_columns).isdisjoint(names.value_columns)


def _part_of(columns: Columns, declared: Any) -> NamedTable | NamedPairs:
    """Empties the columns. If one holds objects, no table would give them back as they are."""
    names, size = columns.names, columns.size
    assert names
    rows, gathered, _ = columns.finish()
    arrays = {name: from_buffers(gathered[name], rows) for name in names.columns}
    if not any(type(array) is list for array in arrays.values()):
        return NamedTable(names, pa.table(arrays), declared)
    lists = {
        name: array if type(array) is list else objects_of(name, array) for name, array in arrays.items()
    }
    width, is_tuple = len(names.key_columns), type(names.key) is tuple
    items: list[NamedPair] = [
        (names, row[:width] if is_tuple else row[0], names.value_of(row[width:]))
        for row in zip(*lists.values(), strict=True)
    ]
    return NamedPairs(items, declared, size)
