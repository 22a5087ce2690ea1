"""The two forms in which many pairs travel at once, as `(ROWS, part)`, with named and typed columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from operator import itemgetter
from typing import Any

import pyarrow as pa

from aiomr.errors import DataError
from aiomr.formats.arrow.to_python import Unrepresentable, cells_of, objects_of
from aiomr.job import Pair
from aiomr.runs import ColumnNames, NamedPair, NamedRows, Partitioning, numbered_dicts

_ROWS_AS_CELLS = 1 << 15
_ROWS_AS_OBJECTS = 1 << 12


@dataclass(frozen=True, eq=False)
class NamedTable(NamedRows):
    """`declared` is the schema that the columns had in `Rows`, which they keep where their values allow."""

    names: ColumnNames
    table: Any
    declared: Any

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __reduce__(self) -> tuple[Any, ...]:
        """Arrow's own pickle of a slice would hold all the rows behind it."""
        return restored, (self.stored(),)

    @property
    def size(self) -> int:
        return int(self.table.nbytes)

    def is_like(self, other: "NamedTable") -> bool:
        return bool(
            self.names == other.names
            and self.table.schema.equals(other.table.schema)
            and self.declared.equals(other.declared, check_metadata=True)
        )

    def sliced(self, rows: range) -> "NamedTable":
        return replace(self, table=self.table.slice(rows.start, len(rows)))

    def stored(self) -> tuple[Any, ...]:
        """Plain values, for `restored`. `Records` files hold them."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return self.declared.serialize().to_pybytes(), tuple(self.names), sink.getvalue().to_pybytes()

    def keys_at(self, rows: Sequence[int]) -> list[Any]:
        if not self.names.key_columns:
            return [self.names.key] * len(rows)
        chosen = self.table.select(list(set(self.names.key_columns))).take(pa.array(rows, pa.int64()))
        return [key for batch in chosen.to_batches() for key in _selected(batch, self.names.key)]

    def pairs(self) -> Iterator[Pair]:
        key, value, is_dict = self.names
        for batch in self.table.to_batches(_ROWS_AS_OBJECTS):
            if is_dict:
                columns = _converted(batch, self.names.value_columns, cells_of)
                values: Any = map(itemgetter(1), numbered_dicts(value or (), columns, batch.num_rows, 0))
            else:
                values = _selected(batch, value)
            yield from zip(_selected(batch, key), values, strict=True)

    def named_pairs(self) -> Iterator[NamedPair]:
        return ((self.names, key, value) for key, value in self.pairs())

    def check(self, partitioning: Partitioning) -> None:
        """Refuse what the shuffle would refuse in every one of its pairs."""
        key = self.names.key
        if len(self) and partitioning.least_fields > (len(key) if type(key) is tuple else 0):
            raise partitioning.too_few_fields(next(self.pairs())[0])
        if len(self) and partitioning.sort_values and self.names.is_dict:
            raise DataError(
                "sort_values cannot sort dicts, which are the values of a Rows with no value=.",
                "List the columns in the order in which to sort them: Rows(..., value=[...]).",
            )

    def columns(self) -> Iterator[tuple[int, list[Any], list[Any]]]:
        """For the compiled buffer, some rows at a time: their number, and the cells of keys and values."""
        names = self.names
        for batch in self.table.to_batches(_ROWS_AS_CELLS):
            cells = dict(zip(names.columns, _converted(batch, names.columns, cells_of), strict=True))
            keys = [pa.nulls(len(batch))] if names.key is None else [cells[n] for n in names.key_columns]
            yield len(batch), keys, [cells[name] for name in names.value_columns]


@dataclass(frozen=True, eq=False)
class NamedPairs(NamedRows):
    """Pairs that no table may hold exactly, such as sums past 64 bits. Nothing else refers to them."""

    items: list[NamedPair]
    declared: Any
    size: int

    def __len__(self) -> int:
        return len(self.items)

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, (self.stored(),)

    def sliced(self, rows: range) -> "NamedPairs":
        size = self.size * len(rows) // max(len(self), 1)
        return NamedPairs(self.items[rows.start : rows.stop], self.declared, size)

    def stored(self) -> tuple[Any, ...]:
        numbers = {names: number for number, names in enumerate({item[0]: None for item in self.items})}
        items = [(numbers[names], key, value) for names, key, value in self.items]
        return self.declared.serialize().to_pybytes(), [n and tuple(n) for n in numbers], items, self.size

    def pairs(self) -> Iterator[Pair]:
        return map(itemgetter(1, 2), self.items)

    def named_pairs(self) -> Iterator[NamedPair]:
        return iter(self.items)


def declaration(fields: Iterable[Any]) -> NamedPairs:
    """Gives types to the plain pairs that follow it."""
    return NamedPairs([], pa.schema(fields), 0)


def restored(stored: tuple[Any, ...]) -> NamedTable | NamedPairs:
    schema, names, rows, *size = stored
    declared = pa.ipc.read_schema(pa.py_buffer(schema))
    if not size:
        return NamedTable(ColumnNames(*names), pa.ipc.open_stream(rows).read_all(), declared)
    listed = [own and ColumnNames(*own) for own in names]
    return NamedPairs([(listed[number], key, value) for number, key, value in rows], declared, *size)


def copy_of(part: NamedTable) -> NamedTable:
    """An array may share its memory with one of NumPy's, which the job is free to change."""
    return replace(part, table=pa.ipc.open_stream(part.stored()[2]).read_all())


def _selected(batch: Any, selection: str | tuple[str, ...] | None) -> Any:
    if isinstance(selection, str):
        return _converted(batch, [selection], objects_of)[0]
    if not selection:
        return repeat(selection, batch.num_rows)
    return zip(*_converted(batch, selection, objects_of), strict=True)


def _converted(batch: Any, names: Sequence[str], convert: Any) -> list[Any]:
    try:
        return [convert(name, batch.column(name)) for name in names]
    except Unrepresentable as problem:
        raise DataError(
            f"In Rows, {problem}.",
            "Python's dates lie in the years 1 to 9999, and its text is valid Unicode. Cast the column to "
            "integers or to binary.",
        ) from None
