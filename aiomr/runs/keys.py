"""The order-preserving encoding of keys. This is the readable twin of `_keys.pyx`.

A key is a row of tokens, each of which ends itself. Keys that are equal in Python have equal bytes; the
*marks* beside them say which numbers were floats or bools.
"""

import math
import struct
from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC, date, datetime
from typing import Any

from aiomr.errors import DataError
from aiomr.job import Desc
from aiomr.runs.limits import MAX_KEY_DEPTH, MAX_KEY_SIZE, Corrupt, key_too_deep, key_too_large
from aiomr.runs.normalize import normalize
from aiomr.runs.partitioning import Partitioning

END, NONE, ZERO, NAN, DATE, NAIVE, AWARE, BYTES, STR, TUPLE = 0, 1, 12, 23, 24, 25, 26, 27, 28, 29
LONG, INFINITE = 9, 10  # A number's tag is ZERO plus or minus one of these, or its width in bytes.
AS_INT, AS_FLOAT, AS_BOOL, AS_NEGATIVE_ZERO = range(4)

INVERT = bytes(range(255, -1, -1))
_UP = bytes((byte + 1) % 256 for byte in range(256))
_DOWN = bytes((byte - 1) % 256 for byte in range(256))
_DATE, _TIME = struct.Struct(">HBB"), struct.Struct(">HBBBBBI")
_FIXED_SIZES = {END: 0, NONE: 0, NAN: 0, TUPLE: 0, DATE: _DATE.size, NAIVE: _TIME.size, AWARE: _TIME.size}


def encode_key(key: Any) -> tuple[bytes, bytes]:
    """The key's comparable bytes, and its marks."""
    marks = bytearray()
    data = _encode(key, marks, 0)
    if len(data) > MAX_KEY_SIZE:
        raise key_too_large()
    return data, bytes(marks).rstrip(b"\0")


def _encode(key: Any, marks: bytearray, depth: int) -> bytes:
    if depth > MAX_KEY_DEPTH:
        raise key_too_deep()
    if key is not None and type(key) not in (bool, int, float, str, bytes, tuple):
        key = normalize(key)
    if isinstance(key, Desc):
        return _encode(key.value, marks, depth + 1).translate(INVERT)
    if isinstance(key, tuple):
        data = bytearray([TUPLE])
        for field in key:
            data += _encode(field, marks, depth + 1)
            if len(data) >= MAX_KEY_SIZE:
                raise key_too_large()
        return bytes(data) + bytes([END])
    if isinstance(key, int | float):
        marks.append(_mark(key))
        return encode_number(key)
    return _encode_other(key)


def _encode_other(key: str | bytes | date | None) -> bytes:
    if key is None:
        return bytes([NONE])
    if isinstance(key, str):
        return bytes([STR]) + key.encode("utf-8", "surrogatepass").translate(_UP) + b"\0"
    if isinstance(key, bytes):
        return bytes([BYTES]) + key.replace(b"\1", b"\1\2").replace(b"\0", b"\1\1") + b"\0"
    if isinstance(key, datetime):
        return bytes([AWARE if key.tzinfo else NAIVE]) + _TIME.pack(*key.timetuple()[:6], key.microsecond)
    return bytes([DATE]) + _DATE.pack(key.year, key.month, key.day)


def _mark(number: int | float) -> int:
    if isinstance(number, float) and number.is_integer():
        return AS_NEGATIVE_ZERO if number == 0 and math.copysign(1, number) < 0 else AS_FLOAT
    return AS_BOOL if isinstance(number, bool) else AS_INT


def encode_number(number: int | float) -> bytes:
    """Twice the whole part, plus one if there is a fraction, in which case the float itself follows."""
    if number != number:
        return bytes([NAN])
    size = abs(number)
    if size == math.inf:
        width, body = INFINITE, b""
    else:
        doubled = 2 * int(size) + (size != int(size))
        width = (doubled.bit_length() + 7) // 8
        body = doubled.to_bytes(width) + (struct.pack(">d", size) if doubled % 2 else b"")
        if width >= LONG:
            width, body = LONG, width.to_bytes(4) + body
    return bytes([ZERO - width]) + body.translate(INVERT) if number < 0 else bytes([ZERO + width]) + body


def tokens(data: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Each token's tag and body as they would be without Desc, and the offset of its end."""
    both_ways = data, data.translate(INVERT)
    start = 0
    while start < len(data):
        upright = both_ways[data[start] >> 7]
        end = _token_end(upright, start)
        if not start < end <= len(data):
            raise Corrupt("A key is cut short.")
        yield upright[start], upright[start + 1 : end], end
        start = end


def _token_end(data: bytes, start: int) -> int:
    tag, body = data[start], start + 1
    if tag in _FIXED_SIZES:
        return body + _FIXED_SIZES[tag]
    if tag in (STR, BYTES):
        return data.find(b"\0", body) + 1
    width, negative = abs(tag - ZERO), tag < ZERO
    if width > INFINITE:
        raise Corrupt("A key has an unknown tag.")
    if width == LONG:
        return body + 4 + (int.from_bytes(data[body : body + 4]) ^ (0xFFFFFFFF * negative))
    if width in (0, INFINITE):
        return body
    has_fraction = int.from_bytes(data[body : body + width]) % 2 != negative
    return body + width + 8 * has_fraction


def decode_key(data: bytes, marks: bytes = b"") -> Any:
    """The plain key, without Desc. With no marks, every whole number is an int."""
    unused_marks = iter(marks)
    open_tuples: list[list[Any]] = [[]]
    try:
        for tag, body, _ in tokens(data):
            if tag == TUPLE and len(open_tuples) <= MAX_KEY_DEPTH + 1:
                open_tuples.append([])
            else:
                field = tuple(open_tuples.pop()) if tag == END else _decode(tag, body, unused_marks)
                open_tuples[-1].append(field)
        [[key]] = open_tuples
    except (ValueError, IndexError, OverflowError):
        raise Corrupt("A key is malformed.") from None
    return key


def _decode(tag: int, body: bytes, marks: Iterator[int]) -> Any:
    if tag == NONE:
        return None
    if tag <= NAN:
        return decode_number(tag, body, next(marks, AS_INT))
    if tag == STR:
        return body[:-1].translate(_DOWN).decode("utf-8", "surrogatepass")
    if tag == BYTES:
        return body[:-1].replace(b"\1\1", b"\0").replace(b"\1\2", b"\1")
    if tag == DATE:
        return date(*_DATE.unpack(body))
    if tag in (NAIVE, AWARE):
        return datetime(*_TIME.unpack(body)).replace(tzinfo=UTC if tag == AWARE else None)
    raise ValueError


def decode_number(tag: int, body: bytes, mark: int) -> int | float:
    width, sign = abs(tag - ZERO), -1 if tag < ZERO else 1
    if width >= INFINITE:
        return math.nan if tag == NAN else sign * math.inf
    if sign < 0:
        body = body.translate(INVERT)
    if width < LONG and len(body) > width:
        return sign * float(struct.unpack(">d", body[width:])[0])
    whole = sign * (int.from_bytes(body[4:] if width == LONG else body) // 2)
    if mark == AS_FLOAT:
        return float(whole)
    return bool(whole) if mark == AS_BOOL else -0.0 if mark == AS_NEGATIVE_ZERO else whole


def prefix_size(data: bytes, fields: int) -> int:
    """Where a tuple's first `fields` fields end, or with 0 the whole key. 0 if it has no such fields."""
    depth = seen = 0
    for tag, _, end in tokens(data):
        depth += (tag == TUPLE) - (tag == END)
        if depth <= 0:
            return 0 if fields else end
        seen += depth == 1 and end > 1
        if fields and seen == fields:
            return end
    return 0


def encode_checked(key: Any, partitioning: Partitioning) -> tuple[bytes, bytes]:
    """Like `encode_key`, for a key that must have the fields that the partitioning needs."""
    data, marks = encode_key(key)
    if not prefix_size(data, partitioning.least_fields):
        raise partitioning.too_few_fields(key)
    return data, marks


def route(key: Any, partitioning: Partitioning) -> bytes:
    """The comparable bytes of the part of the key that picks its reducer."""
    data, _ = encode_checked(key, partitioning)
    return data[: prefix_size(data, partitioning.route_fields)]


def without_desc(data: bytes) -> bytes:
    return b"".join(bytes([tag]) + body for tag, body, _ in tokens(data))


def partition_of(data: bytes, partitioning: Partitioning) -> int:
    """The partition of an encoded key. Marks play no part, so equal keys always share a partition."""
    prefix = data[: prefix_size(data, partitioning.route_fields)]
    if partitioning.partition is not None:
        return partitioning.ask_partition(
            decode_key(prefix + bytes([END]) if partitioning.route_fields else prefix)
        )
    if partitioning.cuts is not None:
        return bisect_right(partitioning.cuts, prefix)
    return _hash(without_desc(prefix)) * partitioning.reducers >> 32


def _hash(data: bytes) -> int:
    state = 0x243F6A8885A308D3 + len(data)
    data += bytes(-len(data) % 24)  # Three words at a time, so that most keys take one step.
    for word in [*(int.from_bytes(data[i : i + 8], "little") for i in range(0, len(data), 8)), 0]:
        state = (state ^ word) * 0x9E3779B97F4A7C15 % 2**64
        state ^= state >> 32
    return state >> 32


def refuse_mixed_directions(before: bytes, after: bytes) -> None:
    """Given sorted neighbours, fail if they first differ at a field that only one of them has in Desc.

    Otherwise `x` and `Desc(x)` would reach `reduce` as the same key, twice. None may stand beside either.
    """
    start = 0
    for (tag, _, end), (other, _, _) in zip(tokens(before), tokens(after), strict=False):
        if before[start:end] != after[start:end]:
            is_marker = END in (tag, other) or (tag == NONE) != (other == NONE)
            if (before[start] ^ after[start]) >> 7 and not is_marker:
                raise mixed_directions()
            return
        start = end


def mixed_directions() -> DataError:
    return DataError(
        "Some keys have Desc(...) around a field, and others have a plain value in the same place.",
        "Use Desc for that field in every yield, or in none. Only None can be mixed with Desc.",
    )
