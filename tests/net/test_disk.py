"""Where disk calls run, on a clock that the test moves."""

import asyncio
import threading

import pytest

from aiomr.net.disk import DISTRUST, STALL, Disk


class Timed:
    def __init__(self):
        self.now = 0.0
        self.disk = Disk(lambda: self.now)

    async def runs_in_place(self, seconds):
        def work():
            self.now += seconds
            return threading.current_thread()

        return await self.disk.call(work) is threading.current_thread()


async def test_a_stall_keeps_the_disk_off_the_loop_until_it_has_been_quick_for_a_while():
    timed = Timed()
    assert await timed.runs_in_place(STALL / 2)
    assert await timed.runs_in_place(1)
    for _ in range(2 * DISTRUST):
        assert not await timed.runs_in_place(1)
    timed.now += DISTRUST - 1
    assert not await timed.runs_in_place(0)
    timed.now += 2
    assert await timed.runs_in_place(0)


async def test_other_work_gets_a_turn_after_each_call():
    disk, order = Timed().disk, []

    async def transfer(name):
        for _ in range(3):
            await disk.call(order.append, name)

    await asyncio.gather(transfer("a"), transfer("b"))
    assert "".join(order) == "ababab"


@pytest.mark.parametrize("earlier_call", [0, 1])
async def test_an_error_reaches_the_caller_from_either_place(earlier_call, tmp_path):
    timed = Timed()
    await timed.runs_in_place(earlier_call)
    with pytest.raises(FileNotFoundError):
        await timed.disk.call((tmp_path / "missing").read_bytes)
