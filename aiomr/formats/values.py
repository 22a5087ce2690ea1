"""Converting a job's objects to the plain values, text and JSON that an output holds."""

import math
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Any

from aiomr.errors import DataError
from aiomr.job import Desc

_SCALARS = {bool, int, float, str, bytes}
PLAIN = {type(None), *_SCALARS, tuple, list, dict}
IMMUTABLE = {type(None), *_SCALARS, date, datetime}
_PANDAS_NULLS = "NaTType", "NAType"
_MAX_PLAIN_EXPONENT = 100  # past this, a Decimal is written with its exponent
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
        return _numpy_times(numpy, value) if value.dtype.kind in "Mm" else value.tolist()
    if type(value).__name__ in _PANDAS_NULLS and type(value).__module__.startswith("pandas"):
        return None
    for base, convert in _SUBCLASSED.items():
        if isinstance(value, base):
            return convert(value)
    return value


def _numpy_times(numpy: Any, value: Any) -> Any:
    """NumPy gives a bare int for a time in a unit that Python's classes lack."""
    if value.ndim:
        return [_numpy_times(numpy, item) for item in value]
    if type(plain := value.tolist()) is not int:
        return plain
    from aiomr.formats.arrow_values import Duration, Timestamp

    if numpy.datetime_data(value.dtype)[0] not in ("ns", "ps", "fs", "as"):
        return value  # too far off, or in months or years, and so refused
    since = Duration.of(value.astype(f"{value.dtype.kind}8[ns]").tolist())
    return since if value.dtype.kind == "m" else Timestamp(1970, 1, 1) + since


def flatten(value: Any, depth: int = 0, keep: Callable[[Any], bool] | None = None) -> list[Any]:
    """The fields of a key or a value, plain unless they are to be kept as they are.

    Tuples are opened; None as a whole has no fields.
    """
    if type(value) in _SCALARS:
        return [value]
    if type(value) is tuple and _SCALARS.issuperset(map(type, value)) and depth < MAX_NESTING:
        return list(value)
    value = value if keep and keep(value) else normalize(value)
    if type(value) is not tuple:
        return [] if value is None and depth == 0 else [value]
    if depth >= MAX_NESTING:
        raise too_deep()
    return [field for item in value for field in flatten(item, depth + 1, keep)]


def scalar_text(value: Any) -> str | None:
    """The exact text of a plain number, time or UUID, and None for anything else."""
    if isinstance(value, int | float):
        try:
            return repr(value)
        except ValueError:  # more digits than repr will write
            from decimal import Decimal

            return str(Decimal(value))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return _iso_duration(value)
    decimal, uuid = sys.modules.get("decimal"), sys.modules.get("uuid")
    if decimal and isinstance(value, decimal.Decimal):
        return format(value, "f") if abs(value.adjusted()) <= _MAX_PLAIN_EXPONENT else str(value)
    return str(value) if uuid and isinstance(value, uuid.UUID) else None


def _iso_duration(value: timedelta) -> str:
    """In days and seconds, as JSON Lines has it."""
    from aiomr.formats.arrow_values import nanoseconds_of

    total = nanoseconds_of(value)
    seconds, fraction = divmod(abs(total), 10**9)
    days, seconds = divmod(seconds, 86400)
    rest = f"T{seconds}{f'.{fraction:09d}'.rstrip('0').rstrip('.')}S" if seconds or fraction else ""
    return f"{'-' * (total < 0)}P{f'{days}D' if days or not rest else ''}{rest}"


def to_json(value: Any) -> bytes:
    """Compact JSON on one line. NaN and the infinities are spelled as Python's json module does."""
    encode, decode = json_codec()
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
def json_codec() -> tuple[Any, Any]:
    import msgspec

    return msgspec.json.Encoder(enc_hook=_json_stand_in).encode, msgspec.json.Decoder().decode


def _json_stand_in(value: Any) -> Any:
    if (stand_in := normalize(value)) is not value:
        return stand_in
    if isinstance(value, date | time | timedelta):
        return scalar_text(value)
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
