"""Dialling and listening. Every connection is mutual TLS, then an exchange of protocol versions."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiomr.errors import ClusterError, UsageError
from aiomr.machine import is_out_of_files
from aiomr.net.address import Address
from aiomr.net.background import BackgroundTasks, ThrottledLog, restarting
from aiomr.net.cluster_key import COPY_HINT, Key
from aiomr.net.connection import Connection, Disconnected, Rejected
from aiomr.protocol.handshake import OURS, Hello, mismatch

HANDSHAKE_TIMEOUT = 10.0

log = logging.getLogger("aiomr.net")


async def dial(address: Address, key: Key, timeout: float = HANDSHAKE_TIMEOUT) -> Connection:
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(timeout):
            transport, connection = await loop.create_connection(
                lambda: Connection(str(address)), address.host, address.port, ssl=key.client
            )
    except ssl.SSLCertVerificationError:
        raise Rejected(f"{address} belongs to another cluster than the key {key.path}.", COPY_HINT) from None
    except OSError as error:
        raise Disconnected(f"Cannot reach {address}: {_reason(error)}.") from None
    if sock := transport.get_extra_info("socket"):
        with suppress(OSError):  # the peer has hung up already, which the handshake will find
            _tune(sock)
    await _handshake(connection, timeout)
    return connection


async def _handshake(connection: Connection, timeout: float) -> None:
    try:
        hello = await connection.ask(OURS, Hello, timeout)
    except BaseException:
        connection.abort()
        raise
    if problem := mismatch(connection.peer, hello):
        connection.close()
        raise Rejected(*problem)


def _tune(sock: socket.socket) -> None:
    """No delay for small messages, and keep-alive probes that notice a vanished host within a minute."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in ("TCP_KEEPIDLE", 15), ("TCP_KEEPALIVE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 6):
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _reason(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return (error.reason or "TLS failed").lower().replace("_", " ")
    if isinstance(error, socket.gaierror):
        return "unknown host"
    if error.errno:
        return os.strerror(error.errno).lower()
    return "no answer" if isinstance(error, TimeoutError) else "the connection closed"


class Listener:
    """Calls `serve` for each peer that holds the key. A `Rejected` that it raises is sent to the peer."""

    def __init__(self, address: Address, key: Key, serve: Callable[[Connection], Awaitable[None]]) -> None:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            self._socket = socket.create_server(address, family=family, backlog=1024)
        except OSError as error:
            hint = "Choose another address with --listen."
            raise UsageError(f"Cannot listen on {address}: {_reason(error)}.", hint) from None
        self._socket.setblocking(False)
        self.address = Address(address.host, self._socket.getsockname()[1])
        self.is_loopback = Address(*self._socket.getsockname()[:2]).is_loopback  # a name may resolve to it
        self._key = key
        self._log = ThrottledLog(log)
        self._serve = serve
        self._background = BackgroundTasks()
        self._background.start(restarting(self._accept, "accepting connections"))

    async def close(self) -> None:
        await self._background.stop()
        self._socket.close()

    async def _accept(self) -> None:
        # The loop's own server would hide refused handshakes.
        while True:
            try:
                sock, peer = await asyncio.get_running_loop().sock_accept(self._socket)
            except OSError as error:
                hint = " Raise the limit with `ulimit -n`." if is_out_of_files(error) else ""
                self._log.warning(error.errno, f"Cannot accept a connection: {_reason(error)}.{hint}")
                await asyncio.sleep(0.1)
            else:
                self._background.start(self._admit(sock, Address(*peer[:2])))

    async def _admit(self, sock: socket.socket, peer: Address) -> None:
        if not await _speaks(sock):
            return
        connection = Connection(str(peer))
        try:
            _tune(sock)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection, sock, ssl=self._key.server, ssl_handshake_timeout=HANDSHAKE_TIMEOUT
            )
        except OSError as error:
            sock.close()
            reason = f"which did not show this cluster's key: {_reason(error)}"
            self._log.warning((peer.host, reason), f"Refused {peer}, {reason}.")
            return
        try:
            await _handshake(connection, HANDSHAKE_TIMEOUT)
            await self._serve(connection)
        except Disconnected:
            pass
        except ClusterError as error:
            event = peer.host, hash(error.message.replace(str(peer), ""))
            self._log.warning(event, f"Refused {peer}: {error.message}")
            await connection.refuse(error)
        finally:
            connection.close()


async def _speaks(sock: socket.socket) -> bool:
    """Whether the peer sends anything. If not, it was only a TCP health check, and the socket is closed."""
    loop, readable, first = asyncio.get_running_loop(), asyncio.Event(), b""
    loop.add_reader(sock.fileno(), readable.set)
    try:
        with suppress(TimeoutError):  # this process may be the one that paused, so look anyway
            async with asyncio.timeout(HANDSHAKE_TIMEOUT):
                await readable.wait()
        with suppress(OSError):
            first = sock.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    finally:
        loop.remove_reader(sock.fileno())
        if not first:
            sock.close()
    return bool(first)
