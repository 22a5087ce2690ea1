"""The event loop of a job's async hooks. It runs only while the task waits for one of them."""

import asyncio
from collections.abc import Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

CANCEL_TIMEOUT = 1.0  # seconds, for a cancelled call to clean up


class EventLoop:
    """A process has one for all of a job's attempts, since what `process_setup` opens is bound to it."""

    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._thread: ThreadPoolExecutor | None = None

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self._loop.create_task(work)

    def wait(self, task: asyncio.Task[T]) -> T:
        if task.done():
            return task.result()
        if asyncio._get_running_loop() is None:
            return self._loop.run_until_complete(task)
        # An inline job blocks its caller's loop, and a thread can run only one.
        self._thread = self._thread or ThreadPoolExecutor(1)
        running = self._thread.submit(self._loop.run_until_complete, task)
        try:
            return running.result()
        finally:
            if not running.done():  # after Ctrl-C
                self._loop.call_soon_threadsafe(self._loop.stop)
                running.exception()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self.wait(self.start(work))

    def cancel(self, tasks: Iterable[asyncio.Task[Any]]) -> None:
        if pending := [task for task in tasks if task.cancel()]:
            self.run(asyncio.wait(pending, timeout=CANCEL_TIMEOUT))

    def close(self) -> None:
        self.cancel(asyncio.all_tasks(self._loop))
        self.run(self._loop.shutdown_asyncgens())
        self._loop.close()
        if self._thread:
            self._thread.shutdown()
