"""Blocking connections to the daemons, for threads and for task processes, which never import asyncio."""

import errno
import select
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from aiomr.dfs.protocol import Error
from aiomr.errors import ClusterError
from aiomr.net import frames
from aiomr.net.address import Address
from aiomr.net.cluster_key import COPY_HINT, Key
from aiomr.protocol.handshake import OURS, Hello, mismatch
from aiomr.protocol.messages import Done, Refusal, Relay

DIAL_TIMEOUT = 10.0
DIRECT_TIMEOUT = 1.0  # for a worker to accept a connection, if there is a relay to try instead
IDLE_CONNECTIONS = 32


class Unreachable(Exception):
    """The peer cannot be reached, has closed the connection or is silent. Trying again may work."""


def as_exception(reply: Error) -> OSError:
    return OSError(getattr(errno, reply.code, errno.EIO), reply.text, reply.url or None)


class BlockingConnection:
    """One connection, for one thread at a time. An `Error` in reply is raised as `OSError`."""

    def __init__(self, address: Address, key: Key, connect_timeout: float = DIAL_TIMEOUT) -> None:
        self.address = address
        self._idle = False
        with self._as_unreachable():
            plain = socket.create_connection(address, connect_timeout)
            plain.settimeout(DIAL_TIMEOUT)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                self._socket = key.client.wrap_socket(plain)
            except ssl.SSLCertVerificationError:
                message = f"{address} belongs to another cluster than the key {key.path}."
                raise ClusterError(message, COPY_HINT) from None
        try:
            hello = self.ask(OURS, Hello, DIAL_TIMEOUT)
            if problem := mismatch(address, hello):
                raise ClusterError(*problem)
        except BaseException:
            self.close()
            raise

    @property
    def is_reusable(self) -> bool:
        """Whether the last reply has been read, and the peer has not hung up since."""
        if not self._idle:
            return False
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return not poll.poll(0)

    def ask(self, request: Struct, expected: Any, timeout: float) -> Any:
        self.send(request, timeout)
        return self.receive(expected)

    def send(self, message: Struct, timeout: float) -> None:
        """The timeout holds for each wait until the next `send`."""
        encoded = frames.encode(message)
        self._idle = False
        with self._as_unreachable():
            self._socket.settimeout(timeout)
            self._socket.sendall(encoded)

    def send_data(self, data: bytes) -> None:
        with self._as_unreachable():
            self._socket.sendall(frames.header(frames.DATA, len(data)) + data)

    def receive(self, expected: Any) -> Any:
        self._idle = False
        kind, size = self._read_header()
        body = bytearray(size)
        self._read_into(memoryview(body))
        message = frames.decode(frames.Frame(kind, body), expected | Error | Refusal)
        if isinstance(message, Refusal):
            raise ClusterError(message.message, message.hint)
        self._idle = not getattr(message, "more", False)
        if isinstance(message, Error):
            raise as_exception(message)
        return message

    def receive_data(self, size: int) -> bytearray:
        self._idle = False
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            kind, length = self._read_header()
            if kind != frames.DATA or length > len(rest):
                raise Unreachable(f"{self.address} broke off the data that it had announced")
            self._read_into(rest[:length])
            rest = rest[length:]
        self._idle = True
        return data

    def close(self) -> None:
        self._idle = False
        self._socket.close()

    def _read_header(self) -> tuple[int, int]:
        raw = bytearray(frames.HEADER.size)
        self._read_into(memoryview(raw))
        return frames.parse_header(raw)

    def _read_into(self, view: memoryview) -> None:
        read = self._socket.read
        with self._as_unreachable():
            while view:
                count: Any = read(len(view), view)
                if not count:
                    raise Unreachable(f"{self.address}: the connection closed")
                view = view[count:]

    @contextmanager
    def _as_unreachable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = "no answer" if isinstance(error, TimeoutError) else error.strerror or str(error)
            raise Unreachable(f"{self.address}: {reason.lower()}") from None


class BlockingPool:
    """Connections kept for reuse, shared by all threads."""

    def __init__(self, key: Key, relay: Address | None = None) -> None:
        """`relay` is the coordinator, through which to reach a worker that cannot be reached directly."""
        self._relay = relay
        self._is_direct: dict[Address, bool] = {}  # how each worker was last reached
        self._key = key
        self._idle: list[BlockingConnection] = []  # the longest unused first
        self._lock = threading.Lock()

    def take(self, address: Address) -> BlockingConnection:
        with self._lock:
            for connection in [
                connection for connection in reversed(self._idle) if connection.address == address
            ]:
                self._idle.remove(connection)
                if connection.is_reusable:
                    return connection
                connection.close()
        if self._relay in (None, address):
            return BlockingConnection(address, self._key)
        return self._dial_worker(address)

    def _dial_worker(self, address: Address) -> BlockingConnection:
        """Behind a tunnel every direct try would time out, so the first that does stands for the rest."""
        known = self._is_direct.copy()
        tries_direct = known.get(address, not known or any(known.values()))
        try:
            connection = self._dial(address, is_direct=tries_direct)
        except (Unreachable, ClusterError) as error:  # here, another cluster may have that address
            try:
                connection = self._dial(address, is_direct=(tries_direct := not tries_direct))
            except (Unreachable, ClusterError):
                raise Unreachable(error) from None
        self._is_direct[address] = tries_direct
        return connection

    def _dial(self, address: Address, is_direct: bool) -> BlockingConnection:
        if is_direct:
            return BlockingConnection(address, self._key, DIRECT_TIMEOUT)
        assert self._relay
        connection = BlockingConnection(self._relay, self._key)
        connection.address = address
        try:
            connection.ask(Relay(str(address)), Done, DIAL_TIMEOUT)
        except BaseException:
            connection.close()
            raise
        return connection

    def give_back(self, connection: BlockingConnection) -> None:
        if not connection.is_reusable:
            connection.close()
            return
        with self._lock:
            self._idle.append(connection)
            if len(self._idle) > IDLE_CONNECTIONS:
                self._idle.pop(0).close()

    @contextmanager
    def borrow(self, address: Address) -> Iterator[BlockingConnection]:
        connection = self.take(address)
        try:
            yield connection
        finally:
            self.give_back(connection)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()
