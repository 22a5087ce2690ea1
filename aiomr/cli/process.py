"""The process around a command: its event loop, its signals and its standard output."""

import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, TypeVar

from aiomr.errors import AiomrError

T = TypeVar("T")


def on_ending_signals(handler: Callable[..., object]) -> None:
    """What `nohup` ignores stays ignored. SIGINT does not, which a script's `&` ignores unasked."""
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handler)


def run_until_signal(work: Coroutine[Any, Any, T], *, blocks: bool = False) -> T:
    """A signal cancels the work, and is a KeyboardInterrupt once that has cleaned up; a second one, at once.

    Work that `blocks` its loop gets the KeyboardInterrupt wherever it is.
    """
    import asyncio

    import uvloop

    async def watched() -> T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task

        def interrupt(*_: object) -> None:
            if blocks or task.cancelling():
                raise KeyboardInterrupt
            task.cancel()
            loop.call_soon_threadsafe(lambda: None)

        on_ending_signals(interrupt)
        try:
            return await work
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.default_int_handler)

    try:
        return uvloop.run(watched())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


@contextmanager
def reserved_stdout() -> Iterator[BinaryIO]:
    """The real standard output. From here on, whatever else is printed goes to standard error."""
    sys.stdout.flush()
    stdout = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    try:
        yield stdout
    finally:
        with suppress(OSError):
            stdout.close()


@contextmanager
def writing_to(stdout: BinaryIO) -> Iterator[None]:
    """A reader that has seen enough, such as `head`, ends the command quietly."""
    try:
        yield
        stdout.flush()
    except BrokenPipeError:
        sys.exit(0)
    except OSError as error:
        raise AiomrError(f"Cannot write to standard output: {error.strerror}.") from None


def allow_many_files() -> None:
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240) if hard > 0 else 10_240), hard)
        )
