"""Reading and writing files from an event loop, which a slow disk must not hold up."""

import asyncio
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

STALL = 0.02  # seconds; the page cache answers a hundred times as fast
DISTRUST = 20  # how many times a stall's length the disk stays off the loop


class Disk:
    """Calls run in place while the page cache answers them, and on threads for a while after a stall.

    Handing a piece to a thread costs as much as encrypting it, so that is kept for when it is needed.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._slow_until = clock()

    async def call(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        start = self._clock()
        if start < self._slow_until:
            result = await asyncio.to_thread(work, *args, **kwargs)
        else:
            result = work(*args, **kwargs)
        end = self._clock()
        if end - start > STALL:
            self._slow_until = max(self._slow_until, end + DISTRUST * (end - start))
        await asyncio.sleep(0)  # or a transfer that never has to wait would keep the loop to itself
        return result
