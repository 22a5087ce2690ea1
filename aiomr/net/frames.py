"""Framing, with no sockets: a kind byte, a 32-bit big-endian length, and that many bytes.

A message frame holds one MessagePack value. Data frames hold bulk bytes, as many as a message announced.
"""

import struct
from functools import cache
from typing import Any, NamedTuple

import msgspec

from aiomr.errors import ClusterError
from aiomr.units import MiB, format_size

MAX_FRAME = 64 * MiB
MESSAGE, DATA = ord("M"), ord("D")

HEADER = struct.Struct(">BI")
_encoder = msgspec.msgpack.Encoder()


class ProtocolError(ClusterError):
    """The peer sent something that aiomr never sends."""


class Frame(NamedTuple):
    kind: int
    body: bytes | bytearray | memoryview


def header(kind: int, size: int) -> bytes:
    if size > MAX_FRAME:
        raise ClusterError(f"A message of {format_size(size)} is over the limit of {format_size(MAX_FRAME)}.")
    return HEADER.pack(kind, size)


def encode(message: msgspec.Struct) -> bytes:
    body = _encoder.encode(message)
    return header(MESSAGE, len(body)) + body


def decode(frame: Frame, expected: Any) -> Any:
    """The message in a frame. `expected` is a tagged struct or a union of them."""
    if frame.kind != MESSAGE:
        raise ProtocolError("The peer sent data where a message was due.")
    try:
        return _decoder(expected).decode(frame.body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"The peer sent a malformed message: {error}") from None


@cache
def _decoder(expected: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(expected)


class FrameReader:
    """Cuts a byte stream into frames. A message comes whole; data comes in pieces as it arrives, uncopied."""

    def __init__(self) -> None:
        self._partial = bytearray()  # of a header or a message
        self._kind: int | None = None  # None while a header is due
        self._missing = HEADER.size

    def feed(self, received: bytes) -> list[Frame]:
        frames = []
        rest = memoryview(received)
        while rest:
            piece, rest = rest[: self._missing], rest[self._missing :]
            self._missing -= len(piece)
            if self._kind == DATA:
                frames.append(Frame(DATA, piece))
            else:
                self._partial += piece
            if self._missing:
                break
            whole, self._partial = self._partial, bytearray()
            if self._kind is None:
                self._kind, self._missing = parse_header(whole)
                continue
            if self._kind == MESSAGE:
                frames.append(Frame(MESSAGE, whole))
            self._kind, self._missing = None, HEADER.size
        return frames


def parse_header(raw: bytearray) -> tuple[int, int]:
    kind, size = HEADER.unpack(raw)
    if kind not in (MESSAGE, DATA):
        raise ProtocolError("The peer does not speak aiomr's protocol.")
    if not 0 < size <= MAX_FRAME:
        raise ProtocolError(f"The peer announced a frame of {size:,} bytes; the limit is {MAX_FRAME:,}.")
    return kind, size
