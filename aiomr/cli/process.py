"""Process setup for a command: the event loop, signals, standard output and the limit on open files."""

import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NoReturn, TypeVar

from aiomr.errors import AiomrError

T = TypeVar("T")

INTERRUPTED = 130  # the exit status
SIGNAL_GRACE = 0.2  # seconds that a signal has to take effect, before another counts


def on_termination_signals(handler: Callable[..., object]) -> None:
    """Install `handler` for SIGINT, SIGTERM and SIGHUP.

    A signal that is ignored, as under `nohup`, stays ignored. SIGINT is the exception, because a shell
    script's `&` ignores it without being asked to.
    """
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handler)


def _let_forks_be_terminated() -> None:
    """An inline job may fork a pool, whose workers would inherit a handler and could then outlive SIGTERM.

    The signal is blocked across the fork, so that none arrives before the child has its default back.
    """

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def in_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        unblock()

    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]),
        after_in_parent=unblock,
        after_in_child=in_child,
    )


def run_until_signal(work: Coroutine[Any, Any, T], *, blocks: bool = False) -> T:
    """Run `work`. A signal cancels it, and raises KeyboardInterrupt once it has cleaned up.

    A second signal cancels it again, which cuts its waiting short. A signal raises in the middle of
    whatever is running only if the work `blocks` its event loop, or the loop has not answered the last one.
    """
    import asyncio

    import uvloop

    async def interruptible() -> T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task
        interrupted = False
        unanswered: float | None = None  # the time of the last signal, until the loop has acted on it

        def cancel() -> None:
            nonlocal unanswered
            unanswered = None
            task.cancel()

        def interrupt(*_: object) -> None:
            nonlocal unanswered, interrupted
            earlier, now = unanswered, time.monotonic()
            if earlier is not None and now - earlier < SIGNAL_GRACE:
                return
            unanswered, interrupted = now, True
            if blocks or earlier is not None:
                raise KeyboardInterrupt
            loop.call_soon_threadsafe(cancel)

        on_termination_signals(interrupt)
        if blocks:
            _let_forks_be_terminated()
        try:
            return await work
        finally:
            on_termination_signals(exit_at_once if interrupted else signal.default_int_handler)

    try:
        return uvloop.run(interruptible())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def exit_at_once(*_: object) -> NoReturn:
    """The signal handler of a process that is already exiting, where raising would print a traceback."""
    os._exit(INTERRUPTED)


@contextmanager
def reserved_stdout() -> Iterator[BinaryIO]:
    """Yield the real standard output. From here on, whatever else is printed goes to standard error."""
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
    """Exit quietly if the reader, such as `head`, closes the pipe."""
    try:
        yield
        stdout.flush()
    except BrokenPipeError:
        sys.exit(0)
    except OSError as error:
        raise AiomrError(f"Cannot write to standard output: {error.strerror}.") from None


@contextmanager
def importing() -> Iterator[None]:
    """Modules make no garbage, so the collector is spared them, now and later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def can_draw_bars() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def allow_many_files() -> None:
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240) if hard > 0 else 10_240), hard)
        )
