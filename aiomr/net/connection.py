"""One stream of messages and bulk data, with back-pressure both ways and a bound on every wait."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, NoReturn, cast

from msgspec import Struct

from aiomr.errors import ClusterError
from aiomr.net import frames
from aiomr.net.address import Address
from aiomr.net.frames import Frame, ProtocolError
from aiomr.protocol.messages import Refusal
from aiomr.units import KiB, MiB

SILENCE_TIMEOUT = 30.0  # seconds that a peer may stay silent while we wait for it
RELAY_TIMEOUT = 600.0  # for a relay, whose two ends have timeouts of their own
# With TLS's overhead, one data frame fits in one read of the event loop, and in a core's cache.
DATA_FRAME_SIZE = 240 * KiB
_MAX_BACKLOG = 4 * MiB  # reading pauses when this much is received and not yet consumed


class Disconnected(ClusterError):
    """The peer cannot be reached, has closed the connection or is silent. Trying again may work."""


class Rejected(ClusterError):
    """The peer refused the request. Trying again would not help."""


class Connection(asyncio.Protocol):
    """One task at a time may receive; any may send whole messages."""

    def __init__(self, peer: str) -> None:
        self.peer = peer
        self._reader = frames.FrameReader()
        self._frames: deque[Frame] = deque()
        self._backlog = 0
        self._reading = True
        self._error: ClusterError | None = None
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    @property
    def is_open(self) -> bool:
        return self._error is None and not self._transport.is_closing()

    @property
    def local_host(self) -> str:
        if name := self._transport.get_extra_info("sockname"):
            return str(name[0])
        raise self._closed()

    @property
    def is_local(self) -> bool:
        """Whether the peer is on this host."""
        name = self._transport.get_extra_info("peername")
        return not name or name[0] == self.local_host or Address(*name[:2]).is_loopback

    def send(self, message: Struct) -> None:
        """Queue a message. On a closed connection it is dropped, and the next wait says so."""
        if self.is_open:
            self._transport.write(frames.encode(message))

    async def send_data(self, data: bytes | memoryview, timeout: float = SILENCE_TIMEOUT) -> None:
        if data and self.is_open:
            self._transport.writelines((frames.header(frames.DATA, len(data)), data))
        await self.drain(timeout)

    async def drain(self, timeout: float = SILENCE_TIMEOUT) -> None:
        """Wait until the peer is keeping up."""
        if not self._writable.is_set():
            await self._wait(self._writable, timeout)
        if not self.is_open:
            raise self._error or self._closed()

    async def receive(self, expected: Any, timeout: float | None = SILENCE_TIMEOUT) -> Any:
        """The next message, which must be of the `expected` class or union."""
        return _message(await self._next_frame(timeout), expected | Refusal)

    async def receive_data(self, size: int, timeout: float = SILENCE_TIMEOUT) -> AsyncIterator[memoryview]:
        """The next `size` bytes of bulk data, in pieces."""
        while size:
            frame = await self._next_frame(timeout)
            if frame.kind == frames.MESSAGE:
                _message(frame, Refusal)
            if len(frame.body) > size:
                raise ProtocolError(f"{self.peer} sent more data than it announced.")
            size -= len(frame.body)
            yield memoryview(frame.body)

    async def forward_to(self, other: "Connection") -> NoReturn:
        """Pass on every frame without decoding it. Raises when either connection ends."""
        while True:
            kind, body = await self._next_frame(None)
            if other.is_open:
                other._transport.writelines((frames.header(kind, len(body)), body))
            await other.drain(RELAY_TIMEOUT)

    async def ask(self, request: Struct, expected: Any, timeout: float = SILENCE_TIMEOUT) -> Any:
        self.send(request)
        return await self.receive(expected, timeout)

    async def refuse(self, error: ClusterError) -> None:
        """Send a Refusal, and let the peer finish sending: closing early could make it miss the reply."""
        self.send(Refusal(error.message, error.hint))
        with suppress(ClusterError):
            while (await self._next_frame(SILENCE_TIMEOUT)).kind == frames.DATA:
                pass

    def close(self) -> None:
        """Send what is queued, then close."""
        self._transport.close()
        self._fail(self._closed())

    def abort(self) -> None:
        self._transport.abort()
        self._fail(self._closed())

    async def _next_frame(self, timeout: float | None) -> Frame:
        while not self._frames:
            if self._error:
                raise self._error
            self._readable.clear()
            await self._wait(self._readable, timeout)
        frame = self._frames.popleft()
        self._backlog -= len(frame.body)
        if not self._reading and self._backlog < _MAX_BACKLOG // 2 and self.is_open:
            self._reading = True
            self._transport.resume_reading()
        return frame

    async def _wait(self, event: asyncio.Event, timeout: float | None) -> None:
        try:
            async with asyncio.timeout(timeout):
                await event.wait()
        except TimeoutError:
            if not event.is_set():  # else this process was the one that paused
                self._fail(Disconnected(f"{self.peer} was silent for {timeout:g} s."))
                self._transport.abort()

    def _closed(self) -> Disconnected:
        return Disconnected(f"The connection to {self.peer} closed.")

    def _fail(self, error: ClusterError) -> None:
        self._error = self._error or error
        self._readable.set()
        self._writable.set()

    # The event loop calls the rest.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            arrived = self._reader.feed(data)
        except ProtocolError as error:
            self._fail(error)
            self._transport.abort()
            return
        self._frames += arrived
        self._backlog += sum(len(frame.body) for frame in arrived)
        if arrived:
            self._readable.set()
        if self._reading and self._backlog > _MAX_BACKLOG:
            self._reading = False
            self._transport.pause_reading()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(self._closed())


def _message(frame: Frame, expected: Any) -> Any:
    message = frames.decode(frame, expected)
    if isinstance(message, Refusal):
        raise Rejected(message.message, message.hint)
    return message
