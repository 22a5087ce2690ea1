"""A column's shape: all that its type depends on, summarised so that the shapes of parts can be merged.

The merged shape is the shape of all the values together, so a job's schema does not depend on its splits.
"""

import struct
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import msgspec
import pyarrow as pa
from pyarrow import types

from aiomr.formats.arrow.to_python import NANOSECONDS, is_list
from aiomr.formats.arrow_values import MapItems, extra_nanoseconds, nanoseconds_of
from aiomr.formats.values import describe

MAX_FIELDS = 10_000  # of a table or a struct
MAX_CATEGORIES = 1 << 16  # past this, a column's distinct values are not kept

_EPOCHS = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)


class Float32(float):
    """Marks a value that NumPy held in 32 bits or fewer."""

    __slots__ = ()


_KINDS: dict[type, str] = {  # a subclass comes before its base
    bool: "bool",
    int: "number",
    float: "number",
    Decimal: "number",
    str: "str",
    bytes: "bytes",
    UUID: "UUID",
    datetime: "datetime",
    date: "date",
    time: "time",
    timedelta: "timedelta",
    MapItems: "map",
    list: "list",
    dict: "dict",
}


class Misfit(Exception):
    """No one type holds these values. The arguments are the problem, and perhaps a hint."""


class Shape(msgspec.Struct, frozen=True):
    kind: str = "null"
    has_nulls: bool = False
    range: tuple[int, int] | None = None  # of the ints, of the times in nanoseconds, or of the lengths
    float_bits: int = 0  # that the floats need; 0 if there are none
    has_doubles: bool = False  # floats that are no Float32
    decimal: tuple[int, int] | None = None  # the most digits before and after the point
    unit: int = NANOSECONDS["s"]  # the coarsest that holds the times
    zone: str = ""
    categories: frozenset[Any] | None = frozenset()  # kept only where the input had a dictionary type
    fields: dict[str, "Shape"] = {}  # of a dict; or "item"; or "key" and "value"


NULLS = Shape(has_nulls=True)


def shape_of(values: Sequence[Any], hint: Any) -> Shape:
    """`hint` is the type that the column had in the input, or None."""
    classes = set(map(type, values))
    if has_nulls := type(None) in classes:
        classes.remove(type(None))
        values = [value for value in values if value is not None]
    if not values:
        return Shape(has_nulls=has_nulls)
    plain = storage_of(hint)
    kind = _kind_of(values, classes, plain)
    details = _DETAILS[kind](values, classes, plain) if kind in _DETAILS else {}
    if kind in ("str", "bytes"):
        details["categories"] = _capped(frozenset(values)) if counts_categories(hint) else None
    return Shape(kind, has_nulls, **details)


def counts_categories(hint: Any) -> bool:
    """Whether a column's type depends on which distinct values it has."""
    return isinstance(hint, pa.DictionaryType) and (hint.ordered or hint.index_type.bit_width <= 16)


def merged(one: Shape, other: Shape) -> Shape:
    has_nulls = one.has_nulls or other.has_nulls
    if "null" in (one.kind, other.kind):
        return msgspec.structs.replace(other if one.kind == "null" else one, has_nulls=has_nulls)
    if one.kind != other.kind:
        raise _mixture([one.kind, other.kind])
    if bool(one.zone) != bool(other.zone):
        raise _mixture(["datetime with a time zone", "datetime without"])
    both_counted = one.categories is not None and other.categories is not None
    return Shape(
        one.kind,
        has_nulls,
        _either(one.range, other.range, lambda a, b: (min(a[0], b[0]), max(a[1], b[1]))),
        max(one.float_bits, other.float_bits),
        one.has_doubles or other.has_doubles,
        _either(one.decimal, other.decimal, lambda a, b: (max(a[0], b[0]), max(a[1], b[1]))),
        min(one.unit, other.unit),
        one.zone if one.zone == other.zone else "UTC",
        _capped(one.categories | other.categories) if both_counted else None,  # type: ignore[operator]
        {
            name: merged(one.fields.get(name, NULLS), other.fields.get(name, NULLS))
            for name in field_names([one.fields, other.fields])
        },
    )


def field_names(rows: Iterable[Iterable[str]]) -> list[str]:
    """In order of first appearance."""
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    if len(names) > MAX_FIELDS:
        raise Misfit(
            f"its dicts have more than {MAX_FIELDS:,} different keys",
            "If the keys are data, write the dict as a map, with types={NAME: pyarrow.map_(...)}.",
        )
    return names


def storage_of(hint: Any) -> Any:
    """The type without its dictionary or extension."""
    if isinstance(hint, pa.BaseExtensionType):
        return storage_of(hint.storage_type)
    return storage_of(hint.value_type) if isinstance(hint, pa.DictionaryType) else hint


def inner_hints(hint: Any) -> dict[str, Any]:
    """The fields of a nested type, under the names that a shape gives them."""
    if isinstance(hint, pa.MapType):
        return {"key": hint.key_field, "value": hint.item_field}
    if isinstance(hint, pa.StructType):
        return {field.name: field for field in hint}
    return {"item": hint.value_field} if is_list(hint) else {}


def in_nanoseconds(value: Any) -> int:
    """A datetime since the epoch, a time since midnight, or a timedelta."""
    if isinstance(value, timedelta):
        return nanoseconds_of(value)
    if isinstance(value, time):
        seconds = (value.hour * 60 + value.minute) * 60 + value.second
        return (seconds * 10**6 + value.microsecond) * 1000 + extra_nanoseconds(value)
    since: Any = datetime.__sub__(value, _EPOCHS[value.tzinfo is not None])
    return nanoseconds_of(since) + extra_nanoseconds(value)


def pairs_of(value: Any) -> Any:
    return value.items() if isinstance(value, dict) else value


def _kind_of(values: Sequence[Any], classes: set[type], hint: Any) -> str:
    kinds = set()
    for found in classes:
        if not (kind := next((kind for base, kind in _KINDS.items() if issubclass(found, base)), None)):
            raise Misfit(
                f"it holds {describe(next(value for value in values if type(value) is found))}",
                "Yield numbers, text, bytes, dates, lists and dicts, or set output_format = Records().",
            )
        kinds.add(kind)
    if kinds <= {"map", "dict", "list"} and _are_maps(values, kinds, hint):
        return "map"
    if len(kinds) > 1:
        rarest = Counter(map(type, values)).most_common()[-1][0]
        example = describe(next(value for value in values if type(value) is rarest))
        raise _mixture((found.__name__ for found in classes), f", such as {example}")
    return kinds.pop()


def _are_maps(values: Sequence[Any], kinds: set[str], hint: Any) -> bool:
    if "map" in kinds or isinstance(hint, pa.MapType):
        items = chain.from_iterable(value for value in values if type(value) is list)
        return all(isinstance(item, list | tuple) and len(item) == 2 for item in items)
    return kinds == {"dict"} and not {str}.issuperset(map(type, chain.from_iterable(values)))


def _numbers(values: Sequence[Any], classes: set[type], hint: Any) -> dict[str, Any]:
    def of(base: type) -> Sequence[Any]:
        matching = {found for found in classes if issubclass(found, base)}
        return (
            values if matching == classes else [v for v in values if type(v) in matching] if matching else ()
        )

    details: dict[str, Any] = {}
    if ints := of(int):
        details["range"] = min(ints), max(ints)
    if floats := of(float):
        narrow = hint is not None and types.is_floating(hint) and hint.bit_width < 64
        details["has_doubles"] = float in classes
        details["float_bits"] = 64 if float in classes else 32
        if narrow and _survive(floats, "e" if hint.bit_width == 16 else "f"):
            details["float_bits"] = hint.bit_width
    if decimals := of(Decimal):
        details["decimal"] = _digits(decimals, getattr(hint, "scale", None))
    return details


def _survive(floats: Sequence[float], code: str) -> bool:
    """Whether the floats are the same, bit for bit, after being stored in this `struct` format."""
    narrow, wide = (struct.Struct(f"<{len(floats)}{letter}") for letter in (code, "d"))
    try:
        return wide.pack(*narrow.unpack(narrow.pack(*floats))) == wide.pack(*floats)
    except OverflowError:
        return False


def _digits(decimals: Sequence[Decimal], input_scale: int | None) -> tuple[int, int]:
    """Zeros at the end count, unless they lie past the scale of the input's column."""
    before = after = 0
    for value in decimals:
        _, digits, exponent = value.as_tuple()
        if not isinstance(exponent, int):
            raise Misfit(f"it holds {describe(value)}", "A decimal column has no such value. Yield None.")
        if input_scale is not None and -exponent > input_scale and not any(digits[exponent + input_scale :]):
            after = max(after, input_scale)
        else:
            after = max(after, -exponent)
        before = max(before, len(digits) + exponent if value else 0)
    return before, after


def _times(values: Sequence[Any], classes: set[type], hint: Any) -> dict[str, Any]:
    zones = {} if isinstance(values[0], timedelta) else {id(value.tzinfo): value.tzinfo for value in values}
    names = {"" if zone is None else _zone_name(zone) for zone in zones.values()} or {""}
    if isinstance(values[0], time) and names != {""}:
        raise Misfit("it holds a time of day with a time zone", "Yield a datetime, or a time without one.")
    if "" in names and len(names) > 1:
        raise _mixture(["datetime with a time zone", "datetime without"])
    if classes == {datetime} and zones.keys() <= {id(None), id(UTC)}:  # the usual case, done faster
        counts = [in_nanoseconds(min(values)), in_nanoseconds(max(values))]
        finest = [fraction * 1000 for fraction in {value.microsecond for value in values}]
    else:
        finest = counts = list(map(in_nanoseconds, values))
    unit = next(unit for unit in NANOSECONDS.values() if not any(count % unit for count in finest))
    return {
        "range": (min(counts), max(counts)),
        "unit": unit,
        "zone": "UTC" if len(names) > 1 else min(names),
    }


def _zone_name(zone: Any) -> str:
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # of zoneinfo and of pytz
        return str(name)
    offset = zone.utcoffset(None)
    if not offset or offset % timedelta(minutes=1):
        return "UTC"
    hours, minutes = divmod(abs(offset) // timedelta(minutes=1), 60)
    return f"{'-' if offset < timedelta() else '+'}{hours:02d}:{minutes:02d}"


def _lengths(values: Sequence[Any], classes: set[type], hint: Any) -> dict[str, Any]:
    return {"range": (min(map(len, values)), max(map(len, values)))}


def _nested(columns: dict[str, Sequence[Any]], hint: Any) -> dict[str, Any]:
    hints = {name: field.type for name, field in inner_hints(hint).items()}
    return {"fields": {name: shape_of(column, hints.get(name)) for name, column in columns.items()}}


def _lists(values: Sequence[Any], classes: set[type], hint: Any) -> dict[str, Any]:
    return _lengths(values, classes, hint) | _nested({"item": list(chain.from_iterable(values))}, hint)


def _dicts(values: Sequence[Any], classes: set[type], hint: Any) -> dict[str, Any]:
    return _nested({name: [value.get(name) for value in values] for name in field_names(values)}, hint)


def _maps(values: Sequence[Any], classes: set[type], hint: Any) -> dict[str, Any]:
    pairs = list(chain.from_iterable(map(pairs_of, values)))
    return _nested({"key": [pair[0] for pair in pairs], "value": [pair[1] for pair in pairs]}, hint)


_DETAILS: dict[str, Callable[[Sequence[Any], set[type], Any], dict[str, Any]]] = {
    "number": _numbers,
    "bytes": _lengths,
    "datetime": _times,
    "time": _times,
    "timedelta": _times,
    "list": _lists,
    "dict": _dicts,
    "map": _maps,
}


def _either(one: Any, other: Any, both: Callable[[Any, Any], Any]) -> Any:
    return both(one, other) if one and other else one or other


def _capped(categories: frozenset[Any]) -> frozenset[Any] | None:
    return categories if len(categories) <= MAX_CATEGORIES else None


def _mixture(kinds: Iterable[str], example: str = "") -> Misfit:
    return Misfit(f"it mixes {' and '.join(sorted(kinds))}{example}")
