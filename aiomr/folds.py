"""Ready-made combiners and reducers.

Each is associative (apart from float rounding): folding consecutive slices of a key's values, and then those
results, equals folding all the values at once. So it does not matter how often a combiner runs.
"""

import copy
import sys
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from aiomr.errors import DataError, UsageError

_SUM_HINT = "Sum adds numbers, tuples of them field by field, and dicts of them key by key."
_NULL_HINT = "A fold does not pass over None. Leave such values out, or fill them in, as with fill_null(0)."
_OPERAND_ERRORS = TypeError, ValueError, ArithmeticError, RecursionError
_DECIMAL_DIGITS = 100  # Python rounds to 28, and Arrow's decimals have up to 76
_PLAINLY_ORDERED = frozenset({int, str, bytes})
_WIDE_TYPES = {"b": "int64", "i": "int64", "u": "int64", "f": "float64", "c": "complex128"}  # by dtype.kind


class Fold:
    """A callable `(key, values) -> pairs` that the engine recognises and may replace with a fast path."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, key: Any, values: Iterable[Any]) -> Iterable[tuple[Any, Any]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.__name__

    def __reduce__(self) -> Any:
        return self.__name__


class _Total(Fold):
    """Folds a key's values into one, a value at a time."""

    def __call__(self, key: Any, values: Iterable[Any]) -> Iterable[tuple[Any, Any]]:
        rest, step = iter(values), self._step
        for first in rest:
            total = self._start(key, first)
            for value in rest:
                total = step(key, total, value)
            return [(key, total)]
        return []

    def _start(self, key: Any, value: Any) -> Any:
        return value

    def _step(self, key: Any, total: Any, value: Any) -> Any:
        raise NotImplementedError


class _Identity(Fold):
    """Passes every pair on."""

    def __call__(self, key: Any, values: Iterable[Any]) -> Iterable[tuple[Any, Any]]:
        return ((key, value) for value in values)


class _Sum(_Total):
    """Adds in input order. A tuple or dict in the result has the type of the first one at that position."""

    def _start(self, key: Any, value: Any) -> Any:
        try:
            return _initial_total(value)
        except _OPERAND_ERRORS as error:
            raise _cannot_add(key, value, error) from None

    def _step(self, key: Any, total: Any, value: Any) -> Any:
        try:
            return _add(total, value)
        except _OPERAND_ERRORS as error:
            raise _cannot_add(key, value, error) from None


def _cannot_add(key: Any, value: Any, error: Exception) -> DataError:
    return DataError(
        f"Sum cannot add {value!r:.80} under the key {key!r:.80}: {error}.",
        _NULL_HINT if "NoneType" in str(error) else _SUM_HINT,
    )


def _initial_total(value: Any) -> Any:
    """`value` as the start of a total: checked, with bools as ints, and sharing no dict with the user."""
    if type(value) is int or type(value) is float:
        return value
    if isinstance(value, tuple):
        return _tuple_like(value, [_initial_total(field) for field in value])
    if isinstance(value, dict):
        total = copy.copy(value)
        for name, item in value.items():
            total[name] = _initial_total(item)
        return total
    if isinstance(value, Sequence | Set) or not hasattr(value, "__add__"):
        raise TypeError(f"{type(value).__name__} is not a number")
    return int(value) if type(value) is bool else _widened(value)


def _widened(value: Any) -> Any:
    """NumPy adds in the operands' own type, so uint8 wraps at 256, and float16 stops counting at 2,048."""
    dtype: Any = getattr(value, "dtype", None)
    if (kind := getattr(dtype, "kind", None)) not in _WIDE_TYPES or not hasattr(value, "astype"):
        return value
    if getattr(dtype, "itemsize", 1) >= (16 if kind == "c" else 8):
        return value
    is_nullable = hasattr(dtype, "na_value")  # pandas spells these types with a capital.
    return value.astype(_WIDE_TYPES[kind].title() if is_nullable else _WIDE_TYPES[kind])


def _add(total: Any, value: Any) -> Any:
    if type(value) is type(total) and (type(value) is int or type(value) is float):
        return total + value
    if isinstance(total, dict) and isinstance(value, dict):
        for name, item in value.items():
            if name not in total:
                total[name] = item if type(item) is int else _initial_total(item)
            elif type(item) is int and type(total[name]) is int:
                total[name] += item
            else:
                total[name] = _add(total[name], item)
        return total
    if isinstance(total, tuple) and isinstance(value, tuple):
        if len(total) != len(value):
            raise ValueError(f"one tuple has {len(total)} fields and another has {len(value)}")
        return _tuple_like(total, list(map(_add, total, value)))
    if isinstance(total, tuple | dict) or isinstance(value, tuple | dict):
        raise TypeError(f"{type(value).__name__} does not go with the {type(total).__name__} before it")
    value = _initial_total(value)
    if (numpy := sys.modules.get("numpy")) and _is_integer(numpy, total) and _is_integer(numpy, value):
        return _add_integers(numpy, total, value)
    if (decimal := sys.modules.get("decimal")) and decimal.Decimal in (type(total), type(value)):
        with decimal.localcontext(prec=max(decimal.getcontext().prec, _DECIMAL_DIGITS)):
            return total + value
    return total + value


def _is_integer(numpy: Any, value: Any) -> bool:
    return type(value) is int or (
        isinstance(value, numpy.ndarray | numpy.integer) and value.dtype.kind in "iu"
    )


def _add_integers(numpy: Any, a: Any, b: Any) -> Any:
    """NumPy's own sum where that is exact. Past 64 bits it is an int, or an array of them."""
    if isinstance(a, numpy.ndarray) or isinstance(b, numpy.ndarray):
        with suppress(OverflowError):
            total = a + b
            if total.dtype.kind in "iu" and not ((total < a) != (b < 0)).any():
                return total
        return numpy.add(a, b, dtype=object)
    total = int(a) + int(b)
    model = b if type(a) is int else a
    least = 0 if isinstance(model, numpy.unsignedinteger) else -(2**63)
    return type(model)(total) if least <= total < least + 2**64 else total


def _tuple_like(model: tuple[Any, ...], fields: list[Any]) -> tuple[Any, ...]:
    is_named = type(model) is not tuple and hasattr(model, "_fields")
    return tuple.__new__(type(model), fields) if is_named else tuple(fields)


class _Extreme(_Total):
    """The first of the least or greatest values. As in keys, NaN is greater than every number."""

    def __init__(self, name: str, sign: int) -> None:
        super().__init__(name)
        self._sign = sign

    def _step(self, key: Any, total: Any, value: Any) -> Any:
        try:
            return value if _compare(value, total) == self._sign else total
        except _OPERAND_ERRORS:
            raise DataError(
                f"{self} cannot compare {value!r:.80} with {total!r:.80} under the key {key!r:.80}.",
                _NULL_HINT
                if value is None or total is None
                else "Yield values that have an order, such as numbers, strings or tuples of them.",
            ) from None


def _compare(a: Any, b: Any) -> int:
    """-1, 0 or 1. Values with no order between them are an error, or the answer would depend on grouping."""
    if type(a) in _PLAINLY_ORDERED and type(a) is type(b):
        return int(a > b) - int(a < b)
    if type(a) is type(b) and getattr(type(a), "__lt__", None) in (tuple.__lt__, list.__lt__):
        return _compare_fields(a, b)
    if isinstance(a, datetime) and isinstance(b, datetime) and a.tzinfo and a.tzinfo is b.tzinfo:
        # Python compares the clocks of one zone, which repeat an hour when they go back.
        a, b = (a, b) if a.utcoffset() == b.utcoffset() else (a.astimezone(UTC), b.astimezone(UTC))
    if type(a) is not type(b) and (numpy := sys.modules.get("numpy")):
        # It would round 2049 to a float16 before comparing it with one.
        a, b = (x.item() if isinstance(x, numpy.number) and x.dtype.kind in "iuf" else x for x in (a, b))
    try:
        if a < b:
            return -1
        if b < a:
            return 1
    except (TypeError, ArithmeticError):
        pass  # They may still be equal (two Nones), or NaN (comparing a Decimal NaN raises).
    if a == b:
        return 0
    if any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list)):
        return _compare_fields(a, b)
    if a != a or b != b:
        return bool(a != a) - bool(b != b)
    raise TypeError


def _compare_fields(a: Sequence[Any], b: Sequence[Any]) -> int:
    return next(filter(None, map(_compare, a, b)), 0) or _compare(len(a), len(b))


class Fields(_Total):
    """Folds each field in its own way: `Fields(n=Sum, most=Max)` for dicts, `Fields(Sum, Max)` for tuples."""

    def __init__(self, /, *folds: Fold, **named: Fold) -> None:
        given = folds or tuple(named.values())
        if bool(folds) == bool(named) or not all(isinstance(fold, _Total) for fold in given):
            raise UsageError(
                "Fields takes one of Sum, Min, Max or Fields for each field, either all by name or none.",
                "Write Fields(n=Sum, most=Max) for dicts, or Fields(Sum, Max) for tuples.",
            )
        shown = [*map(repr, folds), *(f"{name}={fold!r}" for name, fold in named.items())]
        super().__init__(f"Fields({', '.join(shown)})")
        self._folds: tuple[Any, ...] = folds
        self._named: dict[str, Any] = named

    def __reduce__(self) -> Any:
        return object.__new__, (type(self),), vars(self)

    def _start(self, key: Any, value: Any) -> Any:
        self._check(key, value)
        if self._folds:
            return _tuple_like(value, [f._start(key, x) for f, x in zip(self._folds, value, strict=True)])
        total = {}
        try:
            for name, field in value.items():
                total[name] = self._named[name]._start(key, field)
        except DataError as error:
            raise _in_field(name, error) from None
        return total

    def _step(self, key: Any, total: Any, value: Any) -> Any:
        self._check(key, value)
        if self._folds:
            fields = zip(self._folds, total, value, strict=True)
            return _tuple_like(total, [fold._step(key, so_far, field) for fold, so_far, field in fields])
        try:
            for name, fold in self._named.items():
                total[name] = fold._step(key, total[name], value[name])
        except DataError as error:
            raise _in_field(name, error) from None
        return total

    def _check(self, key: Any, value: Any) -> None:
        if self._folds:
            if isinstance(value, tuple) and len(value) == len(self._folds):
                return
            wanted = f"a tuple of {len(self._folds)}"
        elif isinstance(value, dict) and value.keys() == self._named.keys():
            return
        else:
            wanted = f"a dict of exactly {', '.join(self._named)}"
        raise DataError(
            f"{self} cannot fold {value!r:.80} under the key {key!r:.80}.", f"Make every value {wanted}."
        )


def _in_field(name: str, error: DataError) -> DataError:
    return DataError(f"In the field {name!r}: {error.message}", error.hint)


def field_folds(fold: Fold, fields: int | tuple[str, ...]) -> list[Fold] | None:
    """How it folds each field of a tuple of this length, or of a dict of these names. None if it does not."""
    if not isinstance(fold, Fields):
        return [Sum] * (fields if isinstance(fields, int) else len(fields)) if fold is Sum else None
    if isinstance(fields, int):
        return list(fold._folds) if fields == len(fold._folds) > 0 else None
    return [fold._named[name] for name in fields] if fold._named.keys() == set(fields) and fields else None


Identity: Fold = _Identity("Identity")
Sum: Fold = _Sum("Sum")
Min: Fold = _Extreme("Min", -1)
Max: Fold = _Extreme("Max", 1)
