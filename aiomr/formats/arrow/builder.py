"""Builds Arrow tables, a batch at a time, from pairs, from Rows and from the records of runs."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import length_hint
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import types

from aiomr.formats.arrow.array_shapes import has_kernels
from aiomr.formats.arrow.from_python import from_buffers
from aiomr.formats.arrow.named_rows import NamedPairs, NamedTable, copy_of
from aiomr.formats.arrow.shapes import NULLS, Float32, Shape, field_names
from aiomr.formats.arrow.tables import (
    Column,
    TableShape,
    as_field,
    as_fixed,
    conformed,
    naming_column,
    shape_of_column,
    unified,
)
from aiomr.formats.arrow.to_python import to_python
from aiomr.formats.arrow_values import MapItems
from aiomr.formats.tables import OBJECT_SIZE, RowMaker, is_rich
from aiomr.formats.values import IMMUTABLE, MAX_NESTING, normalize, too_deep
from aiomr.job import Pair
from aiomr.runs import Columns
from aiomr.units import KiB, MiB

BATCH = 32 * MiB

_ARRAY_SIZE = KiB  # besides its values
_ROWS_WORTH_A_BATCH = 1 << 15  # a shorter table is copied, and waits for more


class TableBatch(NamedTuple):
    table: Any
    size: int  # in memory
    is_last: bool
    keys: Column  # if the builder keeps them


class _Segment(NamedTuple):
    """Neighbouring rows that came in one form."""

    rows: int
    columns: dict[str, Column]


class TableBuilder:
    """`shape` is that of all the rows so far. Records may also be put straight in `columns`."""

    def __init__(
        self,
        keys: bool = True,
        columns: Sequence[str] | None = None,
        fixed: dict[str, Any] | None = None,
        hints: Mapping[str, Any] = {},
        keeps_keys: bool = False,
    ) -> None:
        """`hints` are the fields of the job's inputs, by name."""
        self._maker = _CopyingRowMaker(keys, columns)
        self._fixed = fixed or {}
        self._hints = hints
        self._declared: dict[str, Any] = {}
        self._segments: list[_Segment] = []
        self._keys: Column = []
        self._tables: list[NamedTable] = []  # all of one form, and not yet a segment
        self._rows = self._size = 0  # of both of those
        self.columns = Columns(self._maker, keeps_keys)
        self.shape = TableShape(
            dict.fromkeys([*(columns or ()), *self._fixed] or hints, Shape()), self._fixed
        )

    @property
    def size(self) -> int:
        return self._size + self.columns.size

    def take(self, pairs: Iterator[Pair], size: int = BATCH, rows: int = sys.maxsize) -> TableBatch:
        """The next rows, up to about this size and number. Finish with the batch before taking another."""
        while True:
            stop = self.columns.take(pairs, rows - self._rows, max(size - self._size, 0))
            if stop is None or stop is StopIteration:
                return self.finish(stop is StopIteration)
            if self.add(stop) or self.size >= size or self._rows + self.columns.rows >= rows:
                return self.finish(False)

    def add(self, part: NamedTable | NamedPairs) -> bool:
        """True if it has not been copied, and so the batch must be finished before the job goes on."""
        if isinstance(part, NamedPairs):
            self._end_tables()
            sources: dict[str, str | None] = {name: name for name in part.declared.names}
            for names in dict.fromkeys(item[0] for item in part.items):
                sources |= self._maker.sources(names) if names and names.value is not None else {}
            self._declare(part.declared, sources)
            for names, key, value in part.named_pairs():
                self.columns.add(names, key, value)
            return False
        self._end_columns()
        if self._tables and not self._tables[0].is_like(part):
            self._end_tables()
        is_long = len(part) >= _ROWS_WORTH_A_BATCH
        self._tables.append(part if is_long else copy_of(part))
        self._rows += len(part)
        self._size += part.size + _ARRAY_SIZE * part.table.num_columns
        return is_long

    def finish(self, is_last: bool = True) -> TableBatch:
        size, segments = self.size, self._shaped_segments(False)
        schema = self.shape.partial_schema(self._hints)
        tables = []
        for rows, columns in [segment for segment in segments if segment.rows] or [_Segment(0, {})]:
            arrays = [self._array(columns.pop(field.name, None), rows, field) for field in schema]
            tables.append(pa.Table.from_arrays(arrays, schema=schema))
        return TableBatch(pa.concat_tables(tables), size, is_last, self._keys)

    def discard(self) -> None:
        """Keep only the shape of the rows so far, in which even a table with no rows has its columns."""
        self._shaped_segments(True)

    def _shaped_segments(self, counts_empty: bool) -> list[_Segment]:
        self._end_tables()
        self._end_columns()
        segments, self._segments, self._rows, self._size = self._segments, [], 0, 0
        self._declared = unified(self.shape.declared, self._declared.values())
        for rows, columns in segments:
            with naming_column(None):
                names = field_names([self._maker.layout.key_names(), columns])
            shapes = {name: self._shape_of(name, columns.get(name, [None])) for name in names}
            own = TableShape(
                shapes, self._fixed, self._maker.layout, counts_empty or rows > 0, self._declared
            )
            self.shape = self.shape.merged(own)
        return segments

    def _end_columns(self) -> None:
        if not self.columns.rows:
            return
        self._end_tables()
        self._size += self.columns.size
        rows, columns, keys = self.columns.finish()
        self._rows += rows
        self._size += _ARRAY_SIZE * len(columns)
        self._keys = keys and from_buffers(keys, rows)
        self._segments.append(
            _Segment(rows, {name: from_buffers(own, rows) for name, own in columns.items()})
        )

    def _end_tables(self) -> None:
        if not self._tables:
            return
        first, table = self._tables[0], pa.concat_tables([part.table for part in self._tables])
        self._tables = []
        sources = self._maker.sources(first.names)
        self._declare(first.declared, sources)
        columns = {}
        for name, own in sources.items():
            with naming_column(name):
                columns[name] = pa.nulls(len(table)) if own is None else self._column_of(table[own])
        self._segments.append(_Segment(len(table), columns))

    def _declare(self, schema: Any, sources: Mapping[str, str | None]) -> None:
        fields = {field.name: field for field in schema}
        declared = (fields[own].with_name(name) for name, own in sources.items() if own in fields)
        self._declared = unified(self._declared, declared)

    def _column_of(self, chunks: Any) -> Column:
        """A dictionary is decoded, since it may hold values that no row has."""
        arrays = [
            c.dictionary_decode() if types.is_dictionary(c.type) else c for c in chunks.chunks if len(c)
        ]
        if arrays and has_kernels(arrays[0].type):
            return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
        values = (value for array in arrays for value in to_python(array))
        return [value if type(value) in IMMUTABLE else self._maker.captured(value) for value in values]

    def _shape_of(self, name: str, column: Column) -> Shape:
        if name in self._fixed:
            return NULLS
        with naming_column(name):
            hint = self._declared.get(name, self._hints.get(name))
            return shape_of_column(column, None if hint is None else hint.type)

    def _array(self, column: Column | None, rows: int, field: Any) -> Any:
        with naming_column(field.name):
            if column is None:
                return as_field(pa.nulls(rows), field)
            return as_fixed(column, field.type) if field.name in self._fixed else as_field(column, field)


class _CopyingRowMaker(RowMaker):
    def captured(self, field: Any, depth: int = 0) -> Any:
        """A plain copy, since the job may change the original afterwards."""
        if depth > MAX_NESTING:
            raise too_deep()
        if is_rich(field) and type(field) is not MapItems:
            self.captured_size += OBJECT_SIZE * field.size
            return _as_float32(field.tolist())
        plain = field if type(field) is MapItems else normalize(field)
        if isinstance(plain, dict):
            keys, items = (self.captured(list(part), depth) for part in (plain, plain.values()))
            return dict(zip(map(_hashable, keys), items, strict=True))
        if not isinstance(plain, list | tuple | set | frozenset):
            return plain
        self.captured_size += OBJECT_SIZE * len(plain) + sum(map(length_hint, plain))
        if not IMMUTABLE.issuperset(map(type, plain)):
            plain = [item if type(item) in IMMUTABLE else self.captured(item, depth + 1) for item in plain]
        return MapItems(plain) if type(field) is MapItems else list(plain)


def array_of(name: str, values: Iterable[Any]) -> Any:
    """In the type that Parquet output would give a column of this name."""
    rows = ((None, {name: value}) for value in values)
    return TableBuilder(False, [name]).take(rows, sys.maxsize).table[name].chunk(0)


def whole_table(pairs: Iterable[Pair], builder: TableBuilder, hints: Mapping[str, Any]) -> Any:
    iterator = iter(pairs)
    batches = [builder.take(iterator)]
    while not batches[-1].is_last:
        batches.append(builder.take(iterator))
    schema = builder.shape.schema(hints)
    filled = [batch.table for batch in batches if batch.table.num_rows] or [batches[-1].table]
    return pa.concat_tables([conformed(table, schema) for table in filled])


def _as_float32(value: Any) -> Any:
    if type(value) is not list:
        return value if value is None else Float32(value)
    return list(map(_as_float32, value))


def _hashable(key: Any) -> Any:
    return tuple(key) if type(key) is list else key
