"""Turn whatever may serve as a key into one of the exact types that are encoded."""

import sys
from datetime import UTC, date, datetime
from typing import Any

from aiomr.errors import DataError
from aiomr.job import Desc

_KEY_TYPES = "Keys are None, bool, int, float, str, bytes, date, datetime, and tuples of these."
_REMEDIES = {
    "list": "Use tuple(x).",
    "ndarray": "Use tuple(x.tolist()).",
    "dict": "Use tuple(sorted(x.items())).",
    "set": "Use tuple(sorted(x)).",
    "frozenset": "Use tuple(sorted(x)).",
    "bytearray": "Use bytes(x).",
    "memoryview": "Use bytes(x).",
    "Enum": "Use x.name or x.value.",
    "Decimal": "Use str(x), float(x), or an int of its smallest unit.",
    "timedelta": "Use x.total_seconds().",
    "PurePath": "Use str(x).",
    "UUID": "Use str(x) or x.bytes.",
}


def normalize(key: Any) -> Any:
    """The exact builtin that a subclass or a NumPy scalar stands for, with an aware datetime in UTC."""
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int):
        return int.__int__(key)
    if isinstance(key, float):
        return float.__float__(key)
    if isinstance(key, bytes):
        return bytes.__bytes__(key)
    if isinstance(key, tuple):
        return tuple(tuple.__iter__(key))
    if isinstance(key, datetime):
        return _normalize_datetime(key)
    if isinstance(key, date):
        return date(key.year, key.month, key.day)
    if isinstance(key, Desc):
        return Desc(key.value)
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(key, numpy.generic):
        return _normalize_numpy(key)
    raise _refusal(key)


def _normalize_datetime(key: datetime) -> datetime:
    if key != key or getattr(key, "nanosecond", 0) != 0:  # pandas has NaT, and finer times.
        raise _not_a_datetime(key)
    naive = datetime(key.year, key.month, key.day, key.hour, key.minute, key.second, key.microsecond)
    offset = key.utcoffset()
    try:
        return naive if offset is None else (naive - offset).replace(tzinfo=UTC)
    except OverflowError:
        raise _not_a_datetime(key) from None


def _normalize_numpy(key: Any) -> Any:
    kind = key.dtype.kind
    if kind in "biu" or (kind == "f" and (float(key) == key or key != key)):
        return float(key) if kind == "f" else key.item()
    if kind != "M":
        raise _refusal(key)
    for candidate in (key, key.astype("datetime64[us]")):
        if isinstance(candidate.item(), date) and candidate == key:
            return candidate.item()
    raise _not_a_datetime(key)


def _not_a_datetime(key: Any) -> DataError:
    return DataError(
        f"{key!r:.80} cannot be a key, or part of one: no datetime holds it exactly.",
        "Round it to microseconds or use an int, and use None for a missing time.",
    )


def _refusal(key: Any) -> DataError:
    remedy = next((_REMEDIES[t.__name__] for t in type(key).__mro__ if t.__name__ in _REMEDIES), "")
    return DataError(
        f"A {type(key).__name__} cannot be a key, or part of one: {key!r:.80}",
        f"{remedy} {_KEY_TYPES}".strip(),
    )
