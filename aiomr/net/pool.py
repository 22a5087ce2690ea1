"""A connection pool that shares a few connections to each peer among many requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from aiomr.net.address import Address
from aiomr.net.cluster_key import Key
from aiomr.net.connection import Connection, Disconnected
from aiomr.net.endpoints import HANDSHAKE_TIMEOUT, dial
from aiomr.protocol.messages import Done, Relay

CONNECTIONS_PER_PEER = 4
IDLE_CONNECTIONS = 64


class PeerSemaphores:
    """A semaphore for each address, for as long as anyone holds or awaits it."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._semaphores: WeakValueDictionary[Address, asyncio.Semaphore] = WeakValueDictionary()

    def __getitem__(self, address: Address) -> asyncio.Semaphore:
        return self._semaphores.setdefault(address, asyncio.Semaphore(self._count))


class ConnectionPool:
    """Connections for requests and their replies: kept for reuse, and few to any one peer."""

    def __init__(self, key: Key, per_peer: int = CONNECTIONS_PER_PEER, relay: Address | None = None) -> None:
        """With a `relay`, the peers are workers, which are reached through that coordinator."""
        self._relay = relay
        self._key = key
        self._peer_limits = PeerSemaphores(per_peer)
        self._idle: list[tuple[Address, Connection]] = []  # the longest unused first

    @asynccontextmanager
    async def borrow(self, address: Address, timeout: float = HANDSHAKE_TIMEOUT) -> AsyncIterator[Connection]:
        """Lend a connection. The borrower must read every reply before returning it, or else raise."""
        async with self._peer_limits[address]:
            connection = self._take(address) or await self._dial(address, timeout)
            try:
                yield connection
            except BaseException as error:
                connection.abort()
                if isinstance(error, Disconnected):  # the peer's idle connections are probably stale too
                    while stale := self._take(address):
                        stale.abort()
                raise
            self._idle.append((address, connection))
            if len(self._idle) > IDLE_CONNECTIONS:
                self._idle.pop(0)[1].close()

    async def _dial(self, address: Address, timeout: float) -> Connection:
        connection = await dial(self._relay or address, self._key, timeout)
        if self._relay:
            try:
                await connection.ask(Relay(str(address)), Done, timeout)
            except BaseException:
                connection.abort()
                raise
        return connection

    def _take(self, address: Address) -> Connection | None:
        self._idle = [entry for entry in self._idle if entry[1].is_open]
        for position in reversed(range(len(self._idle))):
            if self._idle[position][0] == address:
                return self._idle.pop(position)[1]
        return None

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].abort()
