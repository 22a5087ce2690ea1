"""Runs a client's blocking steps in threads, so that they hold up no event loop.

Each step gets a new thread. In a shared pool, a slow listing could make a daemon's disk work wait. The
threads do not keep the process alive, and they see the context variables of the code that started them.
"""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def start_thread(work: Callable[[], T], name: str = "aiomr-step") -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name=name, daemon=True).start()
    return future


def in_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Cancelling this leaves the thread to end by itself."""
    return asyncio.wrap_future(start_thread(work))


async def to_completion(work: Awaitable[T]) -> T:
    """Await work that must not be left half done. A cancellation waits for it, but a second one does not."""
    future = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise
