"""Nothing that aiomr needs on time depends on the user's event loop, and aiomr never blocks that loop."""

import asyncio
import gc
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

import aiomr
from aiomr import Job
from aiomr.scheduler.limits import LEASE
from tests.cluster import wait_until


class Gated(Job):
    directory: str

    def map(self, key, value):
        Path(self.directory, "mapping").touch()
        wait_until(Path(self.directory, "blocked").exists)
        yield key, value

    def reduce(self, key, values):
        Path(self.directory, "reducing").touch()
        yield key, sum(values)


async def test_an_embedded_job_goes_on_while_the_loop_is_blocked(tmp_path):
    async with aiomr.connect(slots=1) as client:
        running = asyncio.ensure_future(client.run(Gated(directory=str(tmp_path)), [("a", 1)]))
        await asyncio.to_thread(wait_until, (tmp_path / "mapping").exists)
        (tmp_path / "blocked").touch()
        wait_until((tmp_path / "reducing").exists, "the job to get to its reducer")
        assert dict(await running) == {"a": 1}


async def test_a_blocked_client_keeps_its_lease_through_a_restart(cluster):
    cluster.start_coordinator()
    cluster.start_worker("w0")
    async with aiomr.connect(cluster.address) as client:
        stager = client._session.runner.stager
        directory = stager._copies.new_directory()
        stager.storage.dfs.make_directories(f"{directory.url}/kept")
        cluster.coordinator.kill()
        cluster.start_coordinator()
        expiry = time.monotonic() + LEASE + 2
        wait_until(lambda: time.monotonic() > expiry, "the time in which a lease would end")
        assert [entry.name for entry in stager.storage.dfs.children(directory.url)] == ["kept"]


class SlowToPickle:
    def __init__(self, wait):
        self.wait = wait

    def __reduce__(self):
        self.wait()
        return int, ()


@pytest.mark.parametrize("step", ["reading pairs", "pickling"])
async def test_the_loop_runs_while_a_job_is_prepared(client, step):
    loop = asyncio.get_running_loop()

    def wait_for_the_loop():
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(30)

    def pairs():
        wait_for_the_loop()
        yield 1, 2

    job = Job()
    if step == "pickling":
        job.extra = SlowToPickle(wait_for_the_loop)
    assert list(await client.run(job, pairs() if step == "reading pairs" else [(1, 2)])) == [(1, 2)]


async def test_a_cursor_is_read_in_the_thread_that_owns_it(client):
    with closing(sqlite3.connect(":memory:")) as database:
        rows = ((n, n + 1) for (n,) in database.execute("select 1 union select 2"))
        assert list(await client.run(Job(), rows)) == [(1, 2), (2, 3)]


async def test_cancelling_stops_an_endless_input(client):
    started, stopped = threading.Event(), threading.Event()

    def endless():
        try:
            while True:
                started.set()
                yield 0, 0
        finally:
            stopped.set()

    running = asyncio.ensure_future(client.run(Job(), endless()))
    await asyncio.to_thread(started.wait)
    running.cancel()
    await asyncio.wait([running])
    del running
    await asyncio.to_thread(wait_until, lambda: gc.collect() >= 0 and stopped.is_set(), timeout=10)
