"""Where disk calls run, on a clock that the test moves."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from aiomr.net.disk import BACKOFF, SMALL, STALL, RunIO

LARGE = SMALL + 1


class Timed:
    def __init__(self):
        self.now = 0.0
        self.disk = RunIO(lambda: self.now)

    def spend(self, seconds):
        self.now += seconds
        return threading.current_thread()

    async def runs_in_place(self, seconds, size=LARGE):
        return await self.disk.move(size, self.spend, seconds) is threading.current_thread()


async def test_a_stall_keeps_the_disk_off_the_loop_until_it_has_been_quick_for_a_while():
    timed = Timed()
    assert await timed.runs_in_place(STALL / 2)
    assert await timed.runs_in_place(1)
    for _ in range(2 * BACKOFF):
        assert not await timed.runs_in_place(1)
    timed.now += BACKOFF - 1
    assert not await timed.runs_in_place(0)
    timed.now += 2
    assert await timed.runs_in_place(0)


async def test_a_small_piece_never_goes_to_a_thread():
    timed = Timed()
    await timed.runs_in_place(1)
    assert await timed.runs_in_place(0, SMALL)


async def test_waiting_for_a_thread_is_not_a_stall():
    timed, loop, free = Timed(), asyncio.get_running_loop(), threading.Event()
    await timed.runs_in_place(1)
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, free.wait)
    loop.call_soon(timed.spend, BACKOFF + 1)
    loop.call_soon(free.set)
    assert not await timed.runs_in_place(0)
    await busy
    assert await timed.runs_in_place(0)


async def test_other_work_gets_a_turn_after_each_large_piece():
    disk, order = Timed().disk, []

    async def transfer(name):
        for _ in range(3):
            await disk.move(LARGE, order.append, name)

    await asyncio.gather(transfer("a"), transfer("b"))
    assert "".join(order) == "ababab"


@pytest.mark.parametrize("earlier_call", [0, 1])
async def test_an_error_reaches_the_caller_from_either_place(earlier_call, tmp_path):
    timed = Timed()
    await timed.runs_in_place(earlier_call)
    with pytest.raises(FileNotFoundError):
        await timed.disk.move(LARGE, Path.read_bytes, tmp_path / "missing")
