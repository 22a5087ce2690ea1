"""The shape of an Arrow array, found by Arrow's kernels with no Python object for a row."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from pyarrow import types

from aiomr.formats.arrow.shapes import (
    MAX_CATEGORIES,
    Shape,
    counts_categories,
    inner_hints,
    shape_of,
    storage_of,
)
from aiomr.formats.arrow.to_python import NANOSECONDS, to_python

TEXT, BINARY = (pa.string(), pa.large_string()), (pa.binary(), pa.large_binary())
FLOATS = pa.float32(), pa.float64()

_SCALARS = frozenset({pa.null(), pa.bool_(), pa.date32(), *TEXT, *BINARY, *FLOATS})


def has_kernels(kind: Any) -> bool:
    """Whether `shape_of_array` takes this type. Any other goes by way of Python's objects."""
    if isinstance(kind, pa.BaseExtensionType):
        return False
    if type(kind) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType):
        return has_kernels(kind.value_type)
    if types.is_struct(kind):
        return 0 < len({f.name for f in kind}) == len(kind) and all(has_kernels(f.type) for f in kind)
    if isinstance(kind, pa.Decimal128Type | pa.Decimal256Type):
        return bool(0 <= kind.scale <= kind.precision)
    return kind in _SCALARS or types.is_integer(kind) or types.is_timestamp(kind) or types.is_duration(kind)


def shape_of_array(array: Any, hint: Any) -> Shape:
    """Like `shape_of` its values."""
    has_nulls = array.null_count > 0
    if array.null_count == len(array):
        return Shape(has_nulls=has_nulls)
    return replace(_shape_of_values(array, hint), has_nulls=has_nulls)


def _shape_of_values(array: Any, hint: Any) -> Shape:
    kind, plain = array.type, storage_of(hint)
    if types.is_nested(kind):
        return _nested(array.drop_null() if array.null_count else array, plain)
    if kind in TEXT or kind in BINARY:
        distinct = array.unique().drop_null() if counts_categories(hint) else None
        few = distinct is not None and len(distinct) <= MAX_CATEGORIES
        shape = Shape("str", categories=frozenset(to_python(distinct)) if few else None)
        return shape if kind in TEXT else replace(shape, kind="bytes", range=_range(pc.binary_length(array)))
    if kind in FLOATS:
        return _floats(array, plain)
    if hasattr(kind, "unit"):
        return _times(array)
    if types.is_integer(kind) or types.is_decimal(kind):
        return shape_of(_range(array), None)
    return Shape("bool" if kind == pa.bool_() else "date")


def _range(array: Any) -> tuple[Any, Any]:
    extremes = pc.min_max(array)
    return extremes["min"].as_py(), extremes["max"].as_py()


def _floats(array: Any, hint: Any) -> Shape:
    if hint is not None and types.is_floating(hint) and hint.bit_width < array.type.bit_width:
        return shape_of(to_python(array.drop_null()), hint)
    return Shape("number", float_bits=array.type.bit_width, has_doubles=array.type == pa.float64())


def _times(array: Any) -> Shape:
    kind, counts = array.type, array.view(pa.int64())
    low, high = (count * NANOSECONDS[kind.unit] for count in _range(counts))
    shape = Shape("timedelta", range=(low, high), unit=_coarsest_unit(counts.view(pa.duration(kind.unit))))
    if types.is_duration(kind):
        return shape
    epoch = to_python(pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(bytes(8))]))
    return replace(shape, kind="datetime", zone=shape_of(epoch, None).zone)


def _coarsest_unit(durations: Any) -> int:
    for unit in NANOSECONDS:
        with suppress(pa.ArrowInvalid):
            durations.cast(pa.duration(unit))
            break
    return NANOSECONDS[unit]


def _nested(array: Any, hint: Any) -> Shape:
    hints = {name: field.type for name, field in inner_hints(hint).items()}
    if types.is_struct(array.type):
        children = zip(array.type, array.flatten(), strict=True)
        return Shape("dict", fields={f.name: shape_of_array(c, hints.get(f.name)) for f, c in children})
    item = shape_of_array(array.flatten(), hints.get("item"))
    return Shape("list", range=_range(pc.list_value_length(array)), fields={"item": item})
