"""Converting a job's objects to the plain values, text and JSON that an output holds."""

import math
import sys
from datetime import date, time
from functools import cache
from typing import Any

from aiomr.errors import DataError
from aiomr.job import Desc

_SCALARS = {bool, int, float, str, bytes}
PLAIN = {type(None), *_SCALARS, tuple, list, dict}
_SUBCLASSED: dict[type, Any] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    bytearray: bytes,
    tuple: tuple,
    list: list,
    dict: dict,
}

MAX_NESTING = 100


def normalize(value: Any) -> Any:
    """What a `Desc`, a NumPy value or an instance of a subclass counts as. Anything else is itself."""
    if type(value) in PLAIN:
        return value
    if isinstance(value, Desc):
        return normalize(value.value)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        if value.dtype.kind == "M" and numpy.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
            value = value.astype("datetime64[us]")  # finer units would come back as a bare int
        return value if value.dtype.kind == "m" else value.tolist()
    for base, convert in _SUBCLASSED.items():
        if isinstance(value, base):
            return convert(value)
    return value


def flatten(value: Any, depth: int = 0) -> list[Any]:
    """The plain fields of a key or a value. Tuples are opened; None as a whole has no fields."""
    if type(value) in _SCALARS:
        return [value]
    if type(value) is tuple and _SCALARS.issuperset(map(type, value)) and depth < MAX_NESTING:
        return list(value)
    value = normalize(value)
    if type(value) is not tuple:
        return [] if value is None and depth == 0 else [value]
    if depth >= MAX_NESTING:
        raise too_deep()
    return [field for item in value for field in flatten(item, depth + 1)]


def scalar_text(value: Any) -> str | None:
    """The text of a plain number or date, and None for anything else."""
    if isinstance(value, int | float):
        try:
            return repr(value)
        except ValueError:  # more digits than repr will write
            from decimal import Decimal

            return str(Decimal(value))
    return value.isoformat() if isinstance(value, date | time) else None


def to_json(value: Any) -> bytes:
    """Compact JSON on one line. NaN and the infinities are spelled as Python's json module does."""
    encode, decode = _json_codec()
    try:
        try:
            text: bytes = encode(value)
            if text.find(b"null") < 0 or decode(text) == value:  # msgspec writes NaN as null
                return text
        except ValueError:  # a lone surrogate, or an array that == cannot judge
            pass
        import msgspec

        return bytes(encode(_spell_out(msgspec.to_builtins(value, enc_hook=_json_stand_in))))
    except (TypeError, ValueError, RecursionError) as error:
        raise DataError(
            f"Cannot write {describe(value)} as JSON: {str(error).rstrip('.')}.",
            "Use dicts with str keys, lists, str and numbers, or set output_format = Records().",
        ) from None


@cache
def _json_codec() -> tuple[Any, Any]:
    import msgspec

    return msgspec.json.Encoder(enc_hook=_json_stand_in).encode, msgspec.json.Decoder().decode


def _json_stand_in(value: Any) -> Any:
    if (stand_in := normalize(value)) is not value:
        return stand_in
    if isinstance(value, date | time):
        return value.isoformat()
    raise TypeError(f"JSON has no {type(value).__name__}")


def _spell_out(value: Any) -> Any:
    """Put ready-made JSON in place of what msgspec cannot write: NaN, infinities and lone surrogates."""
    kind = type(value)
    if kind is dict:
        return {key: _spell_out(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return [_spell_out(item) for item in value]
    if (kind is float and not math.isfinite(value)) or (kind is str and _has_surrogate(value)):
        import json

        import msgspec

        return msgspec.Raw(json.dumps(value))
    return value


def _has_surrogate(text: str) -> bool:
    return not text.isascii() and text.encode(errors="ignore") != text.encode(errors="replace")


def describe(value: Any) -> str:
    import reprlib

    try:
        return f"the {type(value).__name__} {reprlib.repr(value)}"
    except ValueError:
        return f"a very large {type(value).__name__}"


def refused(value: Any, format_name: str, use: str) -> DataError:
    return DataError(
        f"{format_name} cannot write {describe(value)}.",
        f"Yield {use}, or set output_format = Records(), which takes any value.",
    )


def too_deep() -> DataError:
    return DataError(f"Cannot write tuples nested more than {MAX_NESTING} deep.", "Yield a flatter tuple.")
