"""Real TLS connections on loopback, under both event loops that aiomr runs on."""

import asyncio
import functools
import hashlib
import random
from contextlib import asynccontextmanager, closing, suppress

import pytest
import uvloop

from aiomr.net.address import Address
from aiomr.net.cluster_key import Key, write_new_key
from aiomr.net.connection import Connection, Disconnected, Rejected
from aiomr.net.endpoints import Listener, dial
from aiomr.net.file_transfer import receive_file, send_range
from aiomr.net.frames import ProtocolError
from aiomr.net.pool import ConnectionPool
from aiomr.protocol.handshake import PROTOCOL, Hello
from aiomr.protocol.messages import Done, Payload
from aiomr.units import MiB
from aiomr.worker.shuffle_fetcher import PARALLEL_FETCHES, PeerConnections


def on_each_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))
        uvloop.run(test(**fixtures))

    return run


@pytest.fixture
def key(private_home):
    return private_home


@asynccontextmanager
async def serving(key, serve):
    listener = Listener(Address("127.0.0.1", 0), key, serve)
    try:
        yield listener.address
    finally:
        await listener.close()


@asynccontextmanager
async def talking_to(key, serve):
    async with serving(key, serve) as address:
        with closing(await dial(address, key)) as connection:
            yield connection


async def echo(connection):
    while True:
        connection.send(await connection.receive(Payload, None))


async def say_nothing(connection):
    await asyncio.Event().wait()


@on_each_loop
async def test_a_sender_waits_for_a_reader_that_has_stopped_and_then_loses_nothing(key):
    pieces, piece, reading = 96, random.Random(0).randbytes(MiB), asyncio.Event()
    sent, digest = 0, hashlib.md5()

    async def serve(connection):
        nonlocal sent
        for sent in range(pieces):  # noqa: B007
            await connection.send_data(piece)
        await reading.wait()

    async with talking_to(key, serve) as connection:
        before = None
        while before != sent:
            before = sent
            await asyncio.sleep(0.2)
        assert sent < pieces // 2
        async for received in connection.receive_data(pieces * MiB):
            digest.update(received)
    assert digest.digest() == hashlib.md5(piece * pieces).digest()


@on_each_loop
async def test_no_wait_on_a_silent_peer_is_endless(key):
    async with talking_to(key, say_nothing) as connection:
        with pytest.raises(Disconnected, match=r"silent for 0\.1 s"):
            await connection.receive(Done, 0.1)
    async with talking_to(key, say_nothing) as connection:
        with pytest.raises(Disconnected, match=r"silent for 0\.1 s"):
            for _ in range(100):
                await connection.send_data(bytes(MiB), 0.1)


@on_each_loop
async def test_a_refusal_reaches_a_peer_that_is_still_sending(key):
    async def serve(connection):
        await connection.receive(Payload)
        raise Rejected("No room.", "Make some.")

    async with talking_to(key, serve) as connection:
        connection.send(Payload(32 * MiB))
        for _ in range(32):
            await connection.send_data(bytes(MiB))
        with pytest.raises(Rejected, match=r"No room\.\nMake some\."):
            await connection.receive(Done)


@on_each_loop
async def test_more_data_than_announced_is_the_peers_fault(key):
    async with talking_to(key, lambda connection: connection.send_data(b"123456")) as connection:
        with pytest.raises(ProtocolError, match="more data"):
            await anext(connection.receive_data(5))


@on_each_loop
async def test_a_file_arrives_whole_or_not_at_all(key, tmp_path):
    content = random.Random(0).randbytes(3 * MiB + 7)
    (source := tmp_path / "source").write_bytes(content)
    for size in 0, 10, len(content):
        async with talking_to(
            key, functools.partial(send_range, path=source, offset=0, size=size)
        ) as connection:
            await receive_file(connection, tmp_path / "copy", size)
        assert (tmp_path / "copy").read_bytes() == content[:size]
    async with talking_to(key, lambda c: send_range(c, source, 1, len(content))) as connection:
        with pytest.raises(Rejected, match="cut short"):
            await receive_file(connection, tmp_path / "short", len(content))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "source"]


@on_each_loop
async def test_another_protocol_is_refused_by_both_ends_with_its_release(key, caplog):
    caplog.clear()
    later, loop = Hello(PROTOCOL + 1, "99.0"), asyncio.get_running_loop()

    class FromTheFuture(Connection):
        def connection_made(self, transport):
            super().connection_made(transport)
            self.send(later)

    async with await loop.create_server(
        lambda: FromTheFuture("us"), "127.0.0.1", 0, ssl=key.server
    ) as server:
        with pytest.raises(Rejected, match=r"runs aiomr 99\.0"):
            await dial(Address(*server.sockets[0].getsockname()), key)
    async with serving(key, echo) as address:
        _, connection = await loop.create_connection(lambda: FromTheFuture("us"), *address, ssl=key.client)
        await connection.receive(Hello)
        with pytest.raises(Disconnected):
            await connection.ask(Payload(1), Payload)
    assert "runs aiomr 99.0" in caplog.text


@on_each_loop
async def test_another_clusters_key_is_told_from_a_closed_port(key, tmp_path):
    write_new_key(tmp_path / "other.pem")
    async with serving(key, echo) as address:
        with pytest.raises(Rejected, match="belongs to another cluster"):
            await dial(address, Key(tmp_path / "other.pem"))
    with pytest.raises(Disconnected, match="connection refused"):
        await dial(address, key)


@on_each_loop
async def test_a_pool_keeps_few_connections_and_none_that_was_left_in_an_error(key):
    async def ask(number):
        async with pool.borrow(address) as connection:
            assert await connection.ask(Payload(number), Payload) == Payload(number)
            return connection

    async with serving(key, echo) as address:
        with closing(ConnectionPool(key, per_peer=2)) as pool:
            kept = set(await asyncio.gather(*map(ask, range(20))))
            assert len(kept) == 2
            with pytest.raises(Disconnected):
                async with pool.borrow(address) as connection:
                    connection.send(Payload(-1))
                    raise Disconnected("Its host has restarted.")
            assert await ask(1) not in kept


@on_each_loop
async def test_fetches_from_a_silent_peer_hold_up_no_others(key):
    peers, stuck = PeerConnections(ConnectionPool(key)), asyncio.Event()

    async def ask(address):
        async with peers.borrow(address) as connection:
            stuck.set()
            return await connection.ask(Payload(1), Payload, None)

    async with serving(key, say_nothing) as silent, serving(key, echo) as healthy:
        waiting = asyncio.gather(*(ask(silent) for _ in range(2 * PARALLEL_FETCHES)), return_exceptions=True)
        await stuck.wait()
        assert await ask(healthy) == Payload(1)
        waiting.cancel()
        await asyncio.wait([waiting])
        peers.pool.close()


@on_each_loop
async def test_a_tcp_health_check_is_not_logged_and_another_stranger_only_at_first(key, caplog):
    async def visit(greeting):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(greeting)
        writer.write_eof()
        with suppress(ConnectionError):
            await reader.read()
        writer.close()

    async with serving(key, echo) as address:
        for greeting, lines in (b"", 0), (b"GET / HTTP/1.1\r\n\r\n", 4):
            caplog.clear()
            for _ in range(30):
                await visit(greeting)
            assert len(caplog.messages) == lines
    assert caplog.messages[-1].endswith("This has now happened 10 times.")
