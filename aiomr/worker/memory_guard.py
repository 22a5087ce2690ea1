"""Kills the largest task before a container runs out of memory, which would end all its processes."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NoReturn

import psutil

from aiomr.net.disk import off_loop
from aiomr.units import format_size

CHECK_INTERVAL = 0.05
LISTING_INTERVAL = 0.25  # finding the processes costs more than measuring them

log = logging.getLogger("aiomr.worker")


async def guard_memory(limit: int) -> NoReturn:
    worker, listed_at, descendants = psutil.Process(), 0.0, list[psutil.Process]()
    while True:
        await asyncio.sleep(CHECK_INTERVAL)
        if time.monotonic() - listed_at > LISTING_INTERVAL:
            listed_at, descendants = time.monotonic(), await off_loop(worker.children)(recursive=True)
        sizes = {process: _private_memory(process) for process in descendants}
        if _private_memory(worker) + sum(sizes.values()) > limit:
            with suppress(psutil.Error):
                await _kill_largest_task(sizes, worker, limit)


async def _kill_largest_task(sizes: dict[psutil.Process, int], worker: psutil.Process, limit: int) -> None:
    """The worker's children are fork servers, and theirs are reapers."""
    for process in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if sizes[process] and worker in process.parents()[2:]:
            process.kill()
            size, most = format_size(sizes[process]), format_size(limit)
            log.warning("Killed a task that held %s, to stay within --max-memory, %s.", size, most)
            while _private_memory(process):  # or the next largest would go too
                await asyncio.sleep(CHECK_INTERVAL)
            return


def _private_memory(process: psutil.Process) -> int:
    """Files that are mapped do not count, since the kernel can drop them."""
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))
