"""Turning an attempt's exception into a failure message, with the user's frames and the place in the data."""

import contextlib
import errno
import inspect
import re
import reprlib
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from aiomr.errors import AiomrError, ClusterError, DataError
from aiomr.protocol.model import Failure
from aiomr.storage.backend import InputChanged
from aiomr.tasks.assignment import is_engine_file, is_launcher
from aiomr.tasks.loop_fusion import NO_LINE

MAX_MESSAGE = 32_000  # characters

_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EFBIG, errno.EMFILE)
_SHORTAGES = (errno.ENOMEM, errno.ENFILE, errno.ENOBUFS, errno.EAGAIN, errno.ESTALE, errno.ENETDOWN)
_SQLITE_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_NOMEM")

_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = 300
_repr.maxdict = _repr.maxlist = _repr.maxtuple = 20


def brief(value: Any) -> str:
    try:
        return _repr.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


class AttemptFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def is_machine_fault(error: BaseException) -> bool:
    """Whether the engine's own file I/O hit a full or broken disk."""
    if not isinstance(error, OSError) or error.errno not in _MACHINE_FAULTS:
        return False
    if error.errno == errno.EIO and "://" in str(error.filename):  # remote storage: not this worker's fault
        return False
    return is_engine_file(traceback.extract_tb(error.__traceback__)[-1].filename)


def stems_from_machine(error: BaseException) -> bool:
    """Whether memory, a disk or the cluster is to blame, in any code and however it was wrapped."""
    pending: list[object] = [error]
    seen = set()
    while pending:
        link = pending.pop()
        if isinstance(link, BaseException) and id(link) not in seen:
            if _is_outage(link):
                return True
            seen.add(id(link))
            pending += link.__cause__, link.__context__, *link.args
            pending += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
    return False


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in _MACHINE_FAULTS + _SHORTAGES
    if isinstance(error, RuntimeError):
        return error.args == ("can't start new thread",)
    in_sqlite = str(vars(error).get("sqlite_errorname")).startswith(_SQLITE_FAULTS)
    return in_sqlite or isinstance(error, MemoryError | ClusterError)


def describe(error: BaseException, where: str, results: Iterator[object] | None) -> Failure:
    """`results` is what the current hook returned: a generator shows the `yield` that the engine refused."""
    if isinstance(error, AiomrError):
        frames = _user_frames(traceback.extract_tb(error.__traceback__))
        if not frames and inspect.isgenerator(results) and results.gi_frame:
            frames = traceback.extract_stack(results.gi_frame, limit=1)
        cause = user_traceback(error.__cause__) if error.__cause__ else ""
        text = f"{cause}{''.join(frames.format())}{error}"
    else:
        text = user_traceback(error)
        if isinstance(error, TypeError) and re.search(r"\b_?Values'", text):
            text += "A key's values stream past once. To count or index them, write `values = list(values)`."
        if isinstance(error, ValueError) and str(error) == "generator already executing":
            text += "Two threads read from one iterator. Read it in one, and hand the items to the others."
    fatal = (
        isinstance(error, DataError) and not isinstance(error, InputChanged) and not stems_from_machine(error)
    )
    return Failure("fatal" if fatal else "error", sendable(f"{where}:\n{text}".rstrip()))


def user_traceback(error: BaseException) -> str:
    """The usual traceback without the engine's frames, unless those are all there is to show."""
    summary = traceback.TracebackException.from_exception(error)
    chain = list(_linked(summary))
    needs_no_frames = isinstance(error, SyntaxError | ImportError | OSError)
    if needs_no_frames or any(_user_frames(link.stack) for link in chain):
        for link in chain:
            link.stack = _user_frames(link.stack)
    return "".join(summary.format())


def user_stack(frame: FrameType) -> str:
    return _format_frames(reversed(list(traceback.walk_stack(frame))))


def awaiting_stack(awaitable: Any) -> str:
    """Where a coroutine or an async generator is suspended."""
    frames = []
    while frame := getattr(awaitable, "cr_frame", None) or getattr(awaitable, "ag_frame", None):
        frames.append((frame, frame.f_lineno))
        awaitable = getattr(awaitable, "cr_await", None) or getattr(awaitable, "ag_await", None)
    return _format_frames(frames)


def _format_frames(frames: Iterable[tuple[FrameType, int]]) -> str:
    return sendable(
        "".join(
            f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
            for frame, line in frames
            if _is_users(frame.f_code.co_filename, line)
            and not is_launcher(frame.f_code.co_filename, frame.f_code.co_name)
        )
    )


def sendable(text: str) -> str:
    """Short enough for a message, and free of lone surrogates."""
    if len(text) > MAX_MESSAGE:
        text = f"{text[: MAX_MESSAGE // 2]}\n[...]\n{text[-MAX_MESSAGE // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def _user_frames(frames: traceback.StackSummary) -> traceback.StackSummary:
    return traceback.StackSummary.from_list([f for f in frames if _is_users(f.filename, f.lineno)])


def _is_users(file: str, line: int | None) -> bool:
    return line != NO_LINE and not is_engine_file(file) and file != contextlib.__file__


def _linked(summary: traceback.TracebackException) -> Iterator[traceback.TracebackException]:
    pending = [summary]
    while pending:
        yield (link := pending.pop())
        pending += filter(None, [link.__cause__, link.__context__, *(link.exceptions or ())])
