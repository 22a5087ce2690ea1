"""Hadoop's partitioners, and its KeyFieldBasedComparator as a sort key."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from aiomr.errors import UsageError
from aiomr.job import Desc
from aiomr.streaming.lines import java_hash

_OPTION = re.compile(r"-k ?(\d+)(?:\.(\d+))?([nr]*)(?:,(\d+)(?:\.(\d+))?([nr]*))?(?: |$)|-(nr|n|r)(?: |$)")
_NUMBER = re.compile(rb"(-?)0*(\d*)(?:\.(\d*)|(.))?", re.DOTALL)
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")  # one bad character to Java, several to Python
_INVERTED = bytes(reversed(range(256)))


class Span(NamedTuple):
    """One `-k`. Fields and bytes count from 1; a last field or last byte of 0 means the end."""

    first_field: int = 1
    first_byte: int = 1
    last_field: int = 0
    last_byte: int = 0
    flags: str = ""


def parse_spans(options: str, setting: str) -> list[Span]:
    """Hadoop passes over the words that it does not know. Here they are refused."""
    text, spans, everywhere = " ".join(options.split()), [], ""
    while text:
        match = _OPTION.match(text)
        if not match or 0 in (int(match[1] or 1), int(match[2] or 1)):
            raise UsageError(
                f"Cannot use {text!r:.80} in {setting}.",
                "Write -n, -r, -nr, or -kFIELD[.BYTE][,FIELD[.BYTE]] with n or r after it, counting from 1.",
            )
        if match[7]:
            everywhere += match[7]
        else:
            field, byte, flags, last_field, last_byte, more_flags, _ = match.groups("")
            last = int(last_field or 0), int(last_byte or 0)
            spans.append(Span(int(field), int(byte or 1), *last, flags + more_flags))
        text = text[match.end() :]
    return [span._replace(flags=span.flags or everywhere) for span in spans or [Span()]] if options else []


def hash_partition(key: bytes, reducers: int) -> int:
    """HashPartitioner, on a Text."""
    return java_hash(key, 1) % reducers


@dataclass(frozen=True)
class KeyFields:
    spans: list[Span]
    separator: bytes

    def partition(self, key: bytes, reducers: int) -> int:
        """KeyFieldBasedPartitioner, which sees a key only after it has been a Java string."""
        text, state = _SURROGATE.sub(b"\xff", key).decode(errors="replace"), 0
        if not self.spans:
            for unit in memoryview(text.encode("utf-16")).cast("H")[1:]:
                state = (31 * state + unit) % 2**31
        key = text.encode()
        for start, end in self._extents(key):
            if start is not None:
                state = java_hash(key[start:end], state)
        return state % reducers

    def sort_key(self, key: bytes) -> tuple[bytes | Desc, ...]:
        """The whole key comes last, so that equal keys are neighbours among those that tie."""
        ranks: list[bytes | Desc] = []
        for span, (start, end) in zip(self.spans, self._extents(key), strict=True):
            if start is None:
                rank = b""
            elif "n" in span.flags:
                rank = _numeric_rank(key, start, end)
            elif end < start:
                rank = b"\1" + (2**32 + end - start).to_bytes(4)
            else:
                rank = b"\2" + key[start:end]
            ranks.append(Desc(rank) if "r" in span.flags else rank)
        return (*ranks, key)

    def _extents(self, key: bytes) -> list[tuple[int | None, int]]:
        """Where each span starts, if the key has it, and where it ends."""
        starts, ends = self._fields(key)
        extents = []
        for first_field, first_byte, last_field, last_byte, _ in self.spans:
            start = starts[first_field - 1] + first_byte - 1 if first_field <= len(starts) else len(key)
            end = len(key)
            if 0 < last_field <= len(starts):
                end = min(end, starts[last_field - 1] + last_byte if last_byte else ends[last_field - 1])
            extents.append((start if start < len(key) else None, end))
        return extents

    def _fields(self, key: bytes) -> tuple[list[int], list[int]]:
        """Hadoop measures a field from one byte into the separator, so longer separators shift fields."""
        starts, ends, at = [0], [], 0
        while (found := key.find(self.separator, at)) >= 0:
            ends.append(starts[-1] + found - at)
            starts.append(ends[-1] + len(self.separator))
            at = found + 1
        return starts, [*ends, len(key)]


def _numeric_rank(key: bytes, start: int, end: int) -> bytes:
    """Exact at any length. Equal whole numbers go by the byte after their digits, else by their first."""
    match = _NUMBER.match(key, start, max(start, end))
    assert match
    minus, whole, fraction, after = match.groups(b"")
    fraction = fraction.rstrip(b"0")
    negative = minus and (whole or fraction)
    if fraction or (not whole and (minus or match[3] is not None)):
        after = b"0"
    tie = (after or key[start : start + 1])[0] ^ 0x80  # Java's bytes are signed
    size = b"%b%b%b\0%c" % (len(whole).to_bytes(4), whole, fraction, tie)
    return b"\1" + size.translate(_INVERTED) if negative else b"\2" + size
