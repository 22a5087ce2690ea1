"""`--profile`: where the user's own functions spend an attempt's time."""

import cProfile
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, TypeVar

from aiomr.diagnosis.profiles import merge
from aiomr.job import Job
from aiomr.protocol.diagnosis import FunctionTime
from aiomr.tasks.assignment import is_engine_file
from aiomr.tasks.failures import sendable

T = TypeVar("T")

# The share of its caller's time that a library function needs to be listed.
_MIN_SHARE = 0.01
_LIBRARIES = tuple(
    {f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib", "purelib", "platlib")}
)


def profiled(
    work: Callable[[], T], job: Job, as_submitted: Callable[[str], str]
) -> tuple[T, list[FunctionTime]]:
    profiler = cProfile.Profile()
    profiler.enable(builtins=False)  # time in a built-in function is its caller's own
    try:
        _ignore_other_threads()
        result = work()
    finally:
        profiler.disable()
    return result, _users_functions(profiler, job, as_submitted)


def _ignore_other_threads() -> None:
    """From Python 3.12, cProfile puts every thread's calls and returns on one stack, which garbles it."""
    if sys.version_info < (3, 12):
        return
    monitoring, own, get_ident = sys.monitoring, threading.get_ident(), threading.get_ident

    def filtered(callback: Any) -> Callable[..., None]:
        return lambda *arguments: callback(*arguments) if get_ident() == own else None

    for name in "PY_START", "PY_RESUME", "PY_THROW", "PY_RETURN", "PY_YIELD", "PY_UNWIND":
        event = getattr(monitoring.events, name)
        if callback := monitoring.register_callback(monitoring.PROFILER_ID, event, None):
            monitoring.register_callback(monitoring.PROFILER_ID, event, filtered(callback))


def _users_functions(
    profiler: cProfile.Profile, job: Job, as_submitted: Callable[[str], str]
) -> list[FunctionTime]:
    """The user's functions, and the library functions that those call directly."""
    job_files = set(_files_of(type(job)))  # the user's, even if they are installed

    def is_users(code: CodeType) -> bool:
        file = code.co_filename
        library = file.startswith(_LIBRARIES) or "/site-packages/" in file or file == "<string>"
        return not is_engine_file(file) and (file in job_files or not library)

    def row(code: CodeType, calls: int, own: float, total: float) -> FunctionTime:
        file = sendable(as_submitted(code.co_filename))
        return FunctionTime(sendable(code.co_qualname), file, code.co_firstlineno, calls, own, total)

    rows = []
    for entry in profiler.getstats():
        if isinstance(entry.code, CodeType) and is_users(entry.code):
            rows.append(row(entry.code, entry.callcount, entry.inlinetime, entry.totaltime))
            rows += (
                row(call.code, call.callcount, call.inlinetime, call.totaltime)
                for call in entry.calls or ()
                if isinstance(call.code, CodeType)
                and not (is_users(call.code) or is_engine_file(call.code.co_filename))
                and call.totaltime > _MIN_SHARE * entry.totaltime
            )
    return merge(rows)


def _files_of(job_class: type[Job]) -> Iterator[str]:
    for owner in job_class.__mro__:
        for member in vars(owner).values():
            if isinstance(code := getattr(member, "__code__", None), CodeType):
                yield code.co_filename
