"""Python values to an Arrow array of a type that is known to hold them."""

from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import accumulate, chain
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyarrow import types

from aiomr.formats.arrow.shapes import in_nanoseconds, pairs_of
from aiomr.formats.arrow.to_python import NANOSECONDS, is_list
from aiomr.runs import Buffers

_BUFFER_TYPES = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "str": pa.large_string(),
    "bytes": pa.large_binary(),
}


def from_buffers(column: Buffers | list[Any], rows: int) -> Any:
    """One of the columns of `Columns.finish` as an array, with no copy. A list stays a list."""
    if not isinstance(column, Buffers):
        return column
    buffers = [None if data is None else pa.py_buffer(data) for data in column.buffers]
    return pa.Array.from_buffers(_BUFFER_TYPES[column.kind], rows, buffers, column.null_count)


def from_python(values: Sequence[Any], kind: Any) -> Any:
    if isinstance(kind, pa.BaseExtensionType):
        stored = [value.bytes if isinstance(value, UUID) else value for value in values]
        return pa.ExtensionArray.from_storage(kind, from_python(stored, kind.storage_type))
    if types.is_dictionary(kind):
        return from_python(values, kind.value_type).dictionary_encode().cast(kind)
    if types.is_nested(kind):
        return _nested(values, kind)
    is_plain = (
        types.is_timestamp(kind) and not kind.tz and {datetime, type(None)}.issuperset(map(type, values))
    )
    if hasattr(kind, "unit") and not is_plain:
        unit = NANOSECONDS[kind.unit]
        counts = _each(lambda value: in_nanoseconds(value) // unit, values)
        return pa.array(counts, pa.int64() if kind.bit_width == 64 else pa.int32()).view(kind)
    if types.is_float16(kind):
        return from_python(values, pa.float32()).cast(kind)
    for is_kind, plain in (types.is_integer, int), (types.is_floating, float), (types.is_decimal, Decimal):
        if is_kind(kind) and not {plain, type(None)}.issuperset(map(type, values)):
            values = _each(plain, values)
    return pa.array(values, kind)


def _each(convert: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in values]


def _nested(values: Sequence[Any], kind: Any) -> Any:
    is_null = [value is None for value in values]
    mask = pa.array(is_null, pa.bool_()) if any(is_null) else None
    if types.is_struct(kind):
        rows = [value if type(value) is dict else dict(value or ()) for value in values]
        children = [_child([row.get(field.name) for row in rows], field, mask) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    if isinstance(kind, pa.FixedSizeListType):
        items = chain.from_iterable([None] * kind.list_size if value is None else value for value in values)
        return pa.FixedSizeListArray.from_arrays(
            _child(list(items), kind.value_field, mask), type=kind, mask=mask
        )
    groups = [() if value is None else pairs_of(value) for value in values]
    is_large = isinstance(kind, pa.LargeListType)
    offsets = pa.array(accumulate(map(len, groups), initial=0), pa.int64() if is_large else pa.int32())
    flat = list(chain.from_iterable(groups))
    if is_list(kind):
        lists = pa.LargeListArray if is_large else pa.ListArray
        return lists.from_arrays(offsets, from_python(flat, kind.value_type), type=kind, mask=mask)
    keys = from_python([pair[0] for pair in flat], kind.key_type)
    return pa.MapArray.from_arrays(
        offsets, keys, from_python([pair[1] for pair in flat], kind.item_type), type=kind, mask=mask
    )


def _child(values: list[Any], field: Any, mask: Any) -> Any:
    """Where the parent is null, a field that may not be null needs some value."""
    if mask is not None and not field.nullable:
        filler = next((value for value in values if value is not None), None)
        values = [filler if value is None else value for value in values]
    return from_python(values, field.type)
