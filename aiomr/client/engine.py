"""The engine thread, whose event loop runs all of a client's work that must be done on time.

That is its lease, its requests and their timeouts, and its embedded daemons. The user's own event loop may
be blocked for hours without harm to any of them.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, TypeVar

import uvloop

from aiomr.errors import UsageError
from aiomr.protocol.messages import LogLine
from aiomr.protocol.model import JobStatus
from aiomr.runners.base import JobListener
from aiomr.submit.threads import start_thread

T = TypeVar("T")

Work = Callable[[JobListener], Coroutine[Any, Any, T]]


class Engine:
    def __init__(self, clean_up: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """`clean_up` is the last work that the thread does."""
        self._pid = os.getpid()
        self._loop = uvloop.new_event_loop()
        self._stopping = asyncio.Event()
        self._clean_up = clean_up
        self._ended = start_thread(self._serve, "aiomr-engine")

    async def run(self, work: Work[T], listener: JobListener) -> T:
        """Run `work` on the engine, with the caller's context variables. `listener` is called right here.

        If this is cancelled or the listener raises, the work is cancelled, and cleans up before this ends.
        """
        if os.getpid() != self._pid:
            raise UsageError("This client belongs to the parent process.", "Connect again after a fork.")
        call = _Call(work)
        self._loop.call_soon_threadsafe(call.start)
        interruption: BaseException | None = None
        while not call.is_over:
            try:
                await call.deliver_to(listener)
            except (Exception, asyncio.CancelledError, KeyboardInterrupt, SystemExit) as error:
                interruption = interruption or error
                self._call_soon(call.cancel)
        if interruption:
            raise interruption
        return call.result()

    def stop_soon(self) -> None:
        """Safe in any thread, and in a finalizer."""
        self._call_soon(self._stopping.set)

    async def stop(self) -> None:
        if os.getpid() == self._pid:
            self.stop_soon()
            await asyncio.wrap_future(self._ended)

    def _call_soon(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback)

    def _serve(self) -> None:
        async def serve() -> None:
            await self._stopping.wait()
            await self._clean_up()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())


class _Call(JobListener, Generic[T]):
    """One piece of work on the engine, and its events on their way to the caller's loop.

    While that loop is blocked, only each job's latest status is kept. The coordinator bounds a job's log.
    """

    def __init__(self, work: Work[T]) -> None:
        self.is_over = False  # whether the work has ended, and its last events have been taken
        self._work = work
        self._callers_loop = asyncio.get_running_loop()
        self._arrived = asyncio.Event()
        self._lock = threading.Lock()
        self._events: dict[object, Callable[[JobListener], None]] = {}

    async def deliver_to(self, listener: JobListener) -> None:
        await self._arrived.wait()
        self._arrived.clear()
        with self._lock:
            events, self._events = self._events, {}
        self.is_over = self in events
        for event in events.values():
            event(listener)

    def result(self) -> T:
        try:
            return self._task.result()
        finally:
            del self._task  # its traceback may refer to this call

    # The engine calls the rest.

    def start(self) -> None:
        self._task = asyncio.create_task(self._work(self))
        self._task.add_done_callback(self._ended)

    def cancel(self) -> None:
        self._task.cancel()

    def notice(self, text: str) -> None:
        self._post(object(), lambda listener: listener.notice(text))

    def log(self, line: LogLine) -> None:
        self._post(object(), lambda listener: listener.log(line))

    def progress(self, status: JobStatus) -> None:
        self._post(status.id, lambda listener: listener.progress(status))

    def _ended(self, task: asyncio.Task[T]) -> None:
        if not task.cancelled():
            task.exception()  # a caller that was interrupted does not ask for it, and asyncio would warn
        self._post(self, lambda _: None)

    def _post(self, key: object, event: Callable[[JobListener], None]) -> None:
        """Queue an event, in place of any that is waiting under the same key."""
        with self._lock:
            is_first = not self._events
            self._events.pop(key, None)
            self._events[key] = event
        if is_first:
            with suppress(RuntimeError):  # the caller's loop has closed
                self._callers_loop.call_soon_threadsafe(self._arrived.set)
