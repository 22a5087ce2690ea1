"""What Hadoop's KeyFieldBased classes make of one key. The twin of `_fields.pyx`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from aiomr.job import Desc
from aiomr.streaming.protocol import java_hash

_NUMBER = re.compile(rb"(-?)0*(\d*)(?:\.(\d*)|(.))?", re.DOTALL)
_INVERTED = bytes(reversed(range(256)))


class Span(NamedTuple):
    """One `-k`. Fields and bytes count from 1; a last field or last byte of 0 means the end."""

    first_field: int = 1
    first_byte: int = 1
    last_field: int = 0
    last_byte: int = 0
    numeric: bool = False
    reverse: bool = False


def hash_spans(key: bytes, separator: bytes, spans: list[Span]) -> int:
    state = 0
    for start, end in _extents(key, separator, spans):
        state = java_hash(key[start:end], state)
    return state


def rank_spans(key: bytes, separator: bytes, spans: list[Span]) -> tuple[bytes | Desc, ...]:
    """An engine key in the comparator's order. `key` comes last, so equal keys are neighbours in a tie."""
    ranks: list[bytes | Desc] = []
    for span, (start, end) in zip(spans, _extents(key, separator, spans), strict=True):
        if start >= len(key):
            rank = b""
        elif span.numeric:
            rank = _numeric_rank(key, start, max(start, end))
        elif end < start:  # Hadoop compares the negative lengths
            rank = b"\1" + (2**32 + end - start).to_bytes(4)
        else:
            rank = b"\2" + key[start:end]
        ranks.append(Desc(rank) if span.reverse else rank)
    return (*ranks, key)


def _extents(key: bytes, separator: bytes, spans: list[Span]) -> Iterator[tuple[int, int]]:
    """A span that the key lacks starts at or after the key's end."""
    fields = list(_fields(key, separator))
    for first_field, first_byte, last_field, last_byte, *_ in spans:
        start = fields[first_field - 1][0] + first_byte - 1 if first_field <= len(fields) else len(key)
        end = len(key)
        if 0 < last_field <= len(fields):
            last_start, last_end = fields[last_field - 1]
            end = min(end, last_start + last_byte if last_byte else last_end)
        yield start, end


def _fields(key: bytes, separator: bytes) -> Iterator[tuple[int, int]]:
    """Hadoop measures a field from one byte into the separator, so longer separators shift fields."""
    start = at = 0
    while (found := key.find(separator, at)) >= 0:
        yield start, start + found - at
        start += found - at + len(separator)
        at = found + 1
    yield start, len(key)


def _numeric_rank(key: bytes, start: int, end: int) -> bytes:
    """Exact at any length. Equal whole numbers go by the byte after their digits, else by their first."""
    match = _NUMBER.match(key, start, end)
    assert match
    minus, whole, fraction, after = match.groups(b"")
    fraction = fraction.rstrip(b"0")
    if fraction or (not whole and not after and (minus or match[3] is not None)):
        after = b"0"
    tie = (after or key[start : start + 1])[0] ^ 0x80  # Java's bytes are signed
    size = b"%b%b%b\0%c" % (len(whole).to_bytes(4), whole, fraction, tie)
    return b"\1" + size.translate(_INVERTED) if minus and (whole or fraction) else b"\2" + size
