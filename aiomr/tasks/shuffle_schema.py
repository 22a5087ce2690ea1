"""What each map task tells every reducer of its columns, so that all of them see one schema."""

import pickle
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any

from msgspec.structs import replace

from aiomr.formats.arrow.builder import TableBuilder
from aiomr.formats.arrow.input_types import hints_of
from aiomr.formats.arrow.tables import TableShape, rewording, unified
from aiomr.job import Pair
from aiomr.runs import ROWS, decode_key, encode_key
from aiomr.units import MiB

_HELD = 8 * MiB  # of rows whose shape is yet to be taken
_PAIRS_BETWEEN_CHECKS = 64


class ShuffleSchema:
    def __init__(self, input_types: bytes, sort_values: bool) -> None:
        self._builder = TableBuilder(hints=hints_of(input_types))
        self._builder.shape = TableShape()
        self._sort_values = sort_values

    def declaring(self, parts: Iterable[Pair]) -> Iterator[Pair]:
        """Note only the types of these `(ROWS, part)`, as they pass."""
        builder = self._builder
        for pair in parts:
            builder.shape = replace(builder.shape, declared=unified(builder.shape.declared, pair[1].declared))
            yield pair

    def noting(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Note the shape of every column, as the pairs pass."""
        builder, add = self._builder, self._builder.columns.add
        with for_reduce_table():
            for number, pair in enumerate(pairs):
                key, value = pair
                if key is ROWS:
                    is_due = builder.add(value) or builder.size > _HELD
                else:
                    add(None, _as_key(key), _as_key(value) if self._sort_values else value)
                    is_due = number % _PAIRS_BETWEEN_CHECKS == 0 and builder.size > _HELD
                if is_due:
                    builder.discard()
                yield pair
            builder.discard()

    def encode(self) -> bytes:
        return zlib.compress(pickle.dumps(self._builder.shape))


def job_shape(schemas: Iterable[bytes]) -> TableShape:
    shapes: list[TableShape] = [pickle.loads(zlib.decompress(schema)) for schema in schemas]
    declared: dict[str, Any] = reduce(unified, (shape.declared.values() for shape in shapes), {})
    return replace(reduce(TableShape.merged, shapes, TableShape()), declared=declared)


def for_reduce_table() -> AbstractContextManager[None]:
    return rewording(
        "reduce_table cannot be given",
        "Cast the column to one type in the map, give the inputs' columns different names, or use reduce.",
    )


def _as_key(key: Any) -> Any:
    """As a reducer will see it."""
    return key if type(key) is str or type(key) is int else decode_key(*encode_key(key))
