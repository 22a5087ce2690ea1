"""Dialling and listening. Every connection is mutual TLS, then an exchange of protocol versions."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiomr.errors import ClusterError, UsageError
from aiomr.net.address import Address
from aiomr.net.background import BackgroundTasks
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
        self._key = key
        self._serve = serve
        self._background = BackgroundTasks()
        self._background.start(self._accept())

    async def close(self) -> None:
        await self._background.stop()
        self._socket.close()

    async def _accept(self) -> None:
        # The loop's own server would hide refused handshakes.
        while True:
            try:
                sock, peer = await asyncio.get_running_loop().sock_accept(self._socket)
            except OSError as error:
                log.warning("Cannot accept a connection: %s.", _reason(error))
                await asyncio.sleep(0.1)
            else:
                self._background.start(self._admit(sock, str(Address(*peer[:2]))))

    async def _admit(self, sock: socket.socket, peer: str) -> None:
        connection = Connection(peer)
        try:
            _tune(sock)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection, sock, ssl=self._key.server, ssl_handshake_timeout=HANDSHAKE_TIMEOUT
            )
        except OSError as error:
            sock.close()
            log.warning("Refused %s, which did not show this cluster's key: %s.", peer, _reason(error))
            return
        try:
            await _handshake(connection, HANDSHAKE_TIMEOUT)
            await self._serve(connection)
        except Disconnected:
            pass
        except ClusterError as error:
            log.warning("Refused %s: %s", peer, error.message)
            await connection.refuse(error)
        finally:
            connection.close()
