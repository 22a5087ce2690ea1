"""Reading and writing files from an event loop, which a slow disk must not hold up."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from aiomr.units import KiB

A = TypeVar("A")
T = TypeVar("T")

SMALL = 64 * KiB  # a job may fetch millions of such runs, and each costs less than a turn of the loop
STALL = 0.02  # seconds; the page cache answers a hundred times as fast
DISTRUST = 20  # how many times a stall's length the disk stays off the loop


class Disk:
    """Large pieces move in place while the page cache answers, and on threads for a while after a stall.

    Handing a piece to a thread costs as much as encrypting it, so that is kept for when it is needed.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._slow_until = clock()

    async def move(self, size: int, work: Callable[[A], T], argument: A) -> T:
        """Call `work(argument)`, which reads or writes `size` bytes."""
        if size <= SMALL:
            return work(argument)
        if self._clock() < self._slow_until:
            return await asyncio.to_thread(self._timed, work, argument)
        result = self._timed(work, argument)
        await asyncio.sleep(0)  # or a transfer that never has to wait would keep the loop to itself
        return result

    def _timed(self, work: Callable[[A], T], argument: A) -> T:
        """Times the call alone: the wait for a thread or for a busy loop says nothing of the disk."""
        start = self._clock()
        result = work(argument)
        end = self._clock()
        if end - start > STALL:
            self._slow_until = max(self._slow_until, end + DISTRUST * (end - start))
        return result
