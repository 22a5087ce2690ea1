"""Arrow arrays to Python values, and tables to dicts."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import islice, pairwise
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from aiomr.formats.arrow_values import Duration, MapItems, Time, Timestamp
from aiomr.runs import TAKES_ARROW, numbered_dicts, to_objects

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}  # in each unit

_EPOCH = datetime(1970, 1, 1)
_FIRST_DAY, _DAYS = (datetime.min - _EPOCH).days, (datetime.max - datetime.min).days + 1
_DAY = 86_400 * 10**9
# For each type that the compiled code reads, the one that it is cast to first.
_CELL_TYPES = {
    **{kind: kind for kind in (pa.null(), pa.bool_(), pa.date32(), pa.float64())},
    **{kind: kind for kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())},
    **{pa.type_for_alias(f"{sign}int{bits}"): pa.int64() for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{pa.timestamp(unit): pa.timestamp("us") for unit in ("s", "ms", "us")},
    pa.float32(): pa.float64(),
}
_OFFSET = re.compile(r"([-+])(\d\d):?(\d\d)")


class Unrepresentable(Exception):
    """A column holds a value that Python has no object for."""

    def __init__(self, column: str, error: Exception) -> None:
        super().__init__(f"the column {column!r} holds a value that Python cannot represent ({error})")


def numbered_rows(batch: Any, first: int, coarse: Any = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """The rows of a record batch. `coarse` has its INT96 columns again, in microseconds."""
    names = batch.schema.names
    again = dict(zip(coarse.schema.names, coarse.columns, strict=True)) if coarse else {}
    columns = [
        cells_of(name, array, again.get(name)) for name, array in zip(names, batch.columns, strict=True)
    ]
    return numbered_dicts(names, columns, batch.num_rows, first)


def cells_of(name: str, array: Any, coarse: Any = None) -> Any:
    """An array that the compiled code can read in place, or else a list. Raises Unrepresentable."""
    try:
        cells = _in_place(array) if TAKES_ARROW else None
        return to_python(array, coarse) if cells is None else cells
    except (OverflowError, ValueError, ZoneInfoNotFoundError) as error:
        raise Unrepresentable(name, error) from None


def objects_of(name: str, array: Any) -> list[Any]:
    """Like `to_python`, and faster. Raises Unrepresentable."""
    cells = cells_of(name, array)
    return cells if type(cells) is list else to_objects(cells, len(array))


def _in_place(array: Any) -> Any:
    kind = array.type.value_type if types.is_dictionary(array.type) else array.type
    if isinstance(kind, pa.BaseExtensionType) or (cell_type := _CELL_TYPES.get(kind)) is None:
        return None
    array = array if array.type == kind else array.dictionary_decode()
    if types.is_temporal(kind) and not _has_python_dates(array):
        return None
    try:
        array.validate(full=True)
        return array if kind == cell_type else array.cast(cell_type)
    except pa.ArrowInvalid:  # such as a uint64 past 2**63
        return None


def _has_python_dates(array: Any) -> bool:
    unit = NANOSECONDS[array.type.unit] if types.is_timestamp(array.type) else _DAY
    counts = (extreme.value for extreme in pc.min_max(array).values() if extreme.is_valid)
    return all(0 <= count * unit // _DAY - _FIRST_DAY < _DAYS for count in counts)


def to_python(array: Any, coarse: Any = None) -> list[Any]:
    """`coarse` is the same array in microseconds, which tells how often its nanoseconds have overflowed."""
    kind = array.type
    if not _needs_conversion(kind):
        values: list[Any] = array.to_pylist()
        return values

    def inner(extract: Callable[[Any], Any]) -> list[Any]:
        return to_python(extract(array), None if coarse is None else extract(coarse))

    if isinstance(kind, pa.BaseExtensionType):
        return inner(lambda array: array.storage)
    if types.is_dictionary(kind):
        return inner(lambda array: array.dictionary_decode())
    if types.is_map(kind):
        keys, items = (inner(lambda array, at=at: _items(array).field(at)) for at in (0, 1))  # type: ignore[misc]
        return _grouped(array, zip(keys, items, strict=True), MapItems)
    if types.is_struct(kind):
        fields = [inner(lambda array, at=at: array.flatten()[at]) for at in range(kind.num_fields)]  # type: ignore[misc]
        names = [field.name for field in kind]
        rows = zip(array.is_valid().to_pylist(), *fields, strict=True)
        return [dict(zip(names, row, strict=True)) if is_valid else None for is_valid, *row in rows]
    if is_list(kind):
        return _grouped(array, iter(inner(_items)), list)
    if types.is_float16(kind):
        return to_python(array.cast(pa.float32()))
    return _times(array, coarse)


def is_list(kind: Any) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    ) and not types.is_map(kind)


def _needs_conversion(kind: Any) -> bool:
    """Whether `to_pylist` would lose something, or give objects that depend on what is installed."""
    if isinstance(kind, pa.BaseExtensionType):
        return _needs_conversion(kind.storage_type)
    if types.is_dictionary(kind) or is_list(kind):
        return _needs_conversion(kind.value_type)
    if types.is_struct(kind):
        return any(_needs_conversion(field.type) for field in kind)
    if types.is_map(kind) or types.is_float16(kind):
        return True
    return getattr(kind, "unit", None) == "ns" or bool(getattr(kind, "tz", None))


def _items(array: Any) -> Any:
    """The items of all its lists. Unlike `flatten`, it has those behind a null, and so copies nothing."""
    if types.is_fixed_size_list(array.type):
        return array.values.slice(array.offset * array.type.list_size, len(array) * array.type.list_size)
    if isinstance(array.type, pa.ListViewType | pa.LargeListViewType):
        return array.flatten()
    return (
        array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()] if len(array) else array.values[:0]
    )


def _grouped(array: Any, items: Iterator[Any], collect: Callable[[Any], Any]) -> list[Any]:
    if types.is_fixed_size_list(array.type):
        lengths = [array.type.list_size] * len(array)
    elif isinstance(array.type, pa.ListViewType | pa.LargeListViewType):
        lengths = array.value_lengths().fill_null(0).to_pylist()
    else:
        lengths = [end - start for start, end in pairwise(array.offsets.to_pylist())] if len(array) else []
    groups = [collect(islice(items, length)) for length in lengths]
    if not array.null_count:
        return groups
    return [
        group if is_valid else None
        for group, is_valid in zip(groups, array.is_valid().to_pylist(), strict=True)
    ]


def _times(array: Any, coarse: Any) -> list[Any]:
    kind = array.type
    counts = array.view(pa.int64()).to_pylist()
    if coarse is not None and coarse.type != kind:
        pairs = zip(counts, coarse.view(pa.int64()).to_pylist(), strict=True)
        counts = [None if ns is None else us * 1000 + (ns - us * 1000) % 2**64 for ns, us in pairs]
    convert: Callable[[int], Any]
    if types.is_timestamp(kind):
        convert = _timestamps(kind)
    else:
        convert = Duration.of if types.is_duration(kind) else Time.of
    return [None if count is None else convert(count) for count in counts]


def _timestamps(kind: Any) -> Callable[[int], datetime]:
    zone = _zone(kind.tz) if kind.tz else None
    epoch, scale = _EPOCH.replace(tzinfo=zone and UTC), NANOSECONDS[kind.unit]

    def convert(count: int) -> datetime:
        microseconds, rest = divmod(count * scale, 1000)
        plain = epoch + timedelta(0, 0, microseconds)
        plain = plain.astimezone(zone) if zone else plain
        return Timestamp.of(plain, rest) if scale == 1 else plain

    return convert


def _zone(name: str) -> tzinfo:
    if offset := _OFFSET.fullmatch(name):
        sign = -1 if offset[1] == "-" else 1
        return timezone(sign * timedelta(hours=int(offset[2]), minutes=int(offset[3])))
    return UTC if name == "UTC" else ZoneInfo(name)
