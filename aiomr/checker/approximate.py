"""Approximate equality of arbitrary values, which tolerates rounding in floats."""

import math
import re
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from fractions import Fraction
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

_MAX_DEPTH = 50  # anything nested deeper is ignored, which also ends a cycle
_DECIMAL_IN_TEXT = re.compile(r"(?<![\d.])(-?\d+(?:\.\d+(?:e[-+]?\d+)?|e-\d+))(?![\d.])")

# The relative error that rounding may cause over a long sum, by the float's size in bytes.
_TOLERANCE = {8: 1e-9, 4: 1e-4, 2: 1e-2}


class Number(NamedTuple):
    value: Any
    tolerance: float  # 0 if it is exact


class Flat(NamedTuple):
    """A value split into its numbers and a `shape`, a string that encodes everything else in it."""

    shape: str
    numbers: tuple[Number, ...] = ()


def flatten(value: Any) -> Flat:
    return _Flattener().flatten(value)


def approximately_equal(a: Flat, b: Flat, scale: float = 0.0) -> bool:
    """`scale` is the magnitude of the input floats, whose rounding error remains even if they cancel out."""
    return a.shape == b.shape and all(_close(x, y, scale) for x, y in zip(a.numbers, b.numbers, strict=True))


def _close(a: Number, b: Number, scale: float) -> bool:
    tolerance = max(a.tolerance, b.tolerance)
    if a.value == b.value or not tolerance:
        return bool(a.value == b.value)
    try:
        return math.isclose(a.value, b.value, rel_tol=tolerance, abs_tol=scale * tolerance / 1000)
    except OverflowError:
        return False


class _Flattener:
    def __init__(self) -> None:
        self._ancestors: list[int] = []  # the ids of the containers that enclose the current value

    def flatten(self, value: Any) -> Flat:
        if id(value) in self._ancestors or len(self._ancestors) > _MAX_DEPTH:
            return Flat("...")
        self._ancestors.append(id(value))
        flat = _scalar(value) or self._compound(value)
        self._ancestors.pop()
        return flat

    def _compound(self, value: Any) -> Flat:
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            return self._from_numpy(value)
        if isinstance(value, complex):
            return self._joined("complex", (value.real, value.imag))
        if isinstance(value, Mapping):
            return self._joined("dict", value.items(), in_any_order=True)
        if isinstance(value, Set):
            return self._joined("set", value, in_any_order=True)
        if isinstance(value, tuple | list):
            return self._joined("tuple" if isinstance(value, tuple) else "list", value)
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            return Flat(value.__qualname__)
        return self._joined(type(value).__qualname__, _state(value))

    def _from_numpy(self, value: Any) -> Flat:
        if (plain := value.tolist()) is value or type(plain) is type(value):  # a long double
            plain = complex(value)
        shape, numbers = self.flatten(plain)
        if value.dtype.kind in "fc":
            size = value.dtype.itemsize // (2 if value.dtype.kind == "c" else 1)
            numbers = tuple(Number(number.value, _TOLERANCE[min(size, 8)]) for number in numbers)
        return Flat(shape, numbers)

    def _joined(self, kind: str, items: Iterable[Any], in_any_order: bool = False) -> Flat:
        flats = [self.flatten(item) for item in items]
        if in_any_order:
            flats.sort()
        return Flat(
            f"{kind}({','.join(flat.shape for flat in flats)})",
            tuple(number for flat in flats for number in flat.numbers),
        )


def _scalar(value: Any) -> Flat | None:
    if isinstance(value, str):
        pieces = _DECIMAL_IN_TEXT.split(value)  # a job may format its own lines
        return Flat(repr(pieces[::2]), tuple(Number(float(text), _TOLERANCE[8]) for text in pieces[1::2]))
    if isinstance(value, int | Fraction):
        return Flat("#", (Number(value, 0.0),))
    if isinstance(value, float):
        return Flat("#", (Number(value, _TOLERANCE[8]),)) if math.isfinite(value) else Flat(str(value))
    if isinstance(value, Decimal):
        return _scalar(float(value)) if not value.is_snan() else Flat("snan")
    if value is None or isinstance(value, bytes | bytearray | memoryview):
        return Flat(repr(value and bytes(value)))
    return None


def _state(value: Any) -> list[Any]:
    """What pickle would keep of an object, which may have no `==` of its own."""
    try:
        reduced = value.__reduce_ex__(4)
    except TypeError:  # only cloudpickle knows how
        return [repr(value)]
    if isinstance(reduced, str):
        return [reduced]
    return [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])]
