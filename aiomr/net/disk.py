"""How a daemon uses its disk, which must not hold up the event loop and so the heartbeat.

The contents of files move through aiofiles: `aiofiles.open` for a stream, and `off_loop` for a blocking
function that makes many calls. Creating, renaming and unlinking one name stay on the loop, so that they are
in order with the daemon's own records and no cancelled thread leaves a file. `RunIO` is the one exception.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import IO, Any, ParamSpec, TypeVar, cast

import aiofiles.os

from aiomr.units import KiB

A = TypeVar("A")
P = ParamSpec("P")
T = TypeVar("T")

SMALL = 64 * KiB  # a job may fetch millions of such runs, and each costs less than a turn of the loop
STALL = 0.02  # seconds; the page cache answers a hundred times as fast
BACKOFF = 20  # how many times a stall's length the disk stays off the loop


def off_loop(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """`function` as a coroutine function that runs on aiofiles' threads."""
    return cast(Callable[P, Coroutine[Any, Any, T]], aiofiles.os.wrap(function))


class RunIO:
    """Moves the shuffle's runs in place while the page cache answers, and on threads after a stall.

    A job may fetch millions of small runs, and aiofiles takes four trips to a thread for each. On two
    workers, a word count of 166 maps and 100 reducers took 6.8 s through aiofiles, and takes 2.7 s this way.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._slow_until = clock()

    @asynccontextmanager
    async def open(self, path: str | os.PathLike[str], mode: str) -> AsyncIterator["_RunFile"]:
        """Stands in for `aiofiles.open`."""
        with open(path, mode, buffering=0 if mode == "rb" else -1) as file:
            yield _RunFile(file, self)

    async def move(self, size: int, work: Callable[[A], T], argument: A) -> T:
        """Call `work(argument)`, which reads or writes `size` bytes."""
        if size <= SMALL:
            return work(argument)
        if self._clock() < self._slow_until:
            return await off_loop(self._timed)(work, argument)
        result = self._timed(work, argument)
        await asyncio.sleep(0)  # or a transfer that never has to wait would keep the loop to itself
        return result

    def _timed(self, work: Callable[[A], T], argument: A) -> T:
        """Times the call alone: the wait for a thread or for a busy loop says nothing of the disk."""
        start = self._clock()
        result = work(argument)
        end = self._clock()
        if end - start > STALL:
            self._slow_until = max(self._slow_until, end + BACKOFF * (end - start))
        return result


class _RunFile:
    def __init__(self, file: IO[bytes], io: RunIO) -> None:
        self._file = file
        self._io = io

    async def seek(self, offset: int) -> int:
        return self._file.seek(offset)

    async def read(self, size: int) -> bytes:
        return await self._io.move(size, self._file.read, size)

    async def write(self, data: memoryview) -> int:
        return await self._io.move(len(data), self._file.write, data)
