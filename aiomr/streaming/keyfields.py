"""Hadoop's partitioners, and its KeyFieldBasedComparator as a sort key."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from aiomr.errors import UsageError
from aiomr.job import Desc
from aiomr.streaming.fields import Span
from aiomr.streaming.lines import java_hash
from aiomr.twins import compiled

if TYPE_CHECKING or not compiled("aiomr.streaming._fields"):
    from aiomr.streaming.fields import hash_spans, rank_spans
else:
    from aiomr.streaming._fields import hash_spans, rank_spans

_POSITION = r"([0-9]{1,9})(?:\.([0-9]{1,9}))?([nr]*)"
_OPTION = re.compile(rf"(?:-k ?{_POSITION}(?:,{_POSITION})?|-(nr|n|r))(?: |$)")
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")  # one bad character to Java, several to Python


def parse_spans(options: str, setting: str) -> list[Span]:
    """Hadoop passes over the words that it does not know. Here they are refused."""
    text, everywhere = " ".join(options.split()), ""
    found: list[tuple[Span, str]] = []
    while text:
        match = _OPTION.match(text)
        if not match or 0 in (int(match[1] or 1), int(match[2] or 1)):
            raise UsageError(
                f"Cannot use {text!r:.80} in {setting}.",
                "Write -n, -r, -nr, or -kFIELD[.BYTE][,FIELD[.BYTE]] with n or r after it, counting from 1.",
            )
        field, byte, flags, last_field, last_byte, more_flags, lone_flags = match.groups("")
        if field:
            span = Span(int(field), int(byte or 1), int(last_field or 0), int(last_byte or 0))
            found.append((span, flags + more_flags))
        everywhere += lone_flags
        text = text[match.end() :]
    if options and not found:
        found = [(Span(), "")]
    return [_flagged(span, flags or everywhere) for span, flags in found]


def _flagged(span: Span, flags: str) -> Span:
    return span._replace(numeric="n" in flags, reverse="r" in flags)


def hash_partition(key: bytes, reducers: int) -> int:
    """HashPartitioner, on a Text."""
    return java_hash(key, 1) % reducers


@dataclass(frozen=True)
class KeyFields:
    spans: list[Span]
    separator: bytes

    def partition(self, key: bytes, reducers: int) -> int:
        """KeyFieldBasedPartitioner, which sees a key only after it has been a Java string."""
        if not key.isascii():
            text = _SURROGATE.sub(b"\xff", key).decode(errors="replace")
            if not self.spans:
                return _string_hash(text) % reducers
            key = text.encode()
        return (hash_spans(key, self.separator, self.spans) if self.spans else java_hash(key, 0)) % reducers

    def sort_key(self, key: bytes) -> tuple[bytes | Desc, ...]:
        return rank_spans(key, self.separator, self.spans)


def _string_hash(text: str) -> int:
    state = 0
    for unit in memoryview(text.encode("utf-16")).cast("H")[1:]:
        state = (31 * state + unit) % 2**31
    return state
