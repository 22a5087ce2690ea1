"""Background asyncio tasks. A failure in one is logged and does not end the others."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

RESTART_DELAY = 0.5  # after a loop has failed
LOGGED_REPEATS = 3
REMEMBERED_EVENTS = 1000

log = logging.getLogger("aiomr")


class ThrottledLog:
    """Logs an event that keeps recurring the first few times, and then only at each power of ten."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._counts: Counter[object] = Counter()

    def warning(self, event: object, text: str, error: Exception | None = None) -> None:
        if event not in self._counts and len(self._counts) >= REMEMBERED_EVENTS:
            self._counts.clear()
        self._counts[event] = count = self._counts[event] + 1
        if count <= LOGGED_REPEATS:
            self._logger.warning("%s", text, exc_info=error)
        elif str(count).rstrip("0") == "1":
            self._logger.warning("%s This has now happened %s times.", text, f"{count:,}")


async def restarting(loop: Callable[[], Awaitable[None]], what: str) -> None:
    """Run `loop` until it returns. Whenever it fails, that is logged and it starts again."""
    failures = ThrottledLog(log)
    while True:
        try:
            return await loop()
        except Exception as error:
            failures.warning(type(error), f"Unexpected error in {what}, which goes on: {error!r}.", error)
        await asyncio.sleep(RESTART_DELAY)


class BackgroundTasks:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def finish(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.finish()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("Unexpected error in %s", task.get_coro(), exc_info=error)
