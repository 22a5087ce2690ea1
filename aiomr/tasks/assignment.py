"""The messages and files that pass between a task process and its runner. Cheap to import."""

import re
import socket
from pathlib import Path

from msgspec import Struct

from aiomr.machine import remedy
from aiomr.protocol.model import AttemptId, Failure, Totals
from aiomr.protocol.users import User

# Files in an attempt's scratch directory, which outlive a crash of its process.
STACK_FILE = "stack"
CURSOR_FILE = "cursor"  # 8 bytes: the number of the record being mapped, from 1; or 0

PRELOAD_FILE = "preload"  # in a bundle whose tasks are best forked from a process that has imported pyarrow
ENVIRONMENT_FILE = "environment"  # in the bundle of a job that names its packages

ENGINE_DIRECTORY = f"{Path(__file__).parent.parent}/"

_FAULT_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


class RunLocation(Struct, frozen=True, array_like=True):
    """Where a reducer finds one map attempt's run."""

    index: int
    number: int
    path: str
    extent: tuple[int, int, int] | None = None  # offset, length and records in a spool; None in a run file


class Assignment(Struct, frozen=True, tag=True):
    attempt: AttemptId
    worker: str
    scratch: str  # an empty directory
    bundle: str = ""
    runs_file: str = ""  # where a map leaves its runs
    sources: list[RunLocation] = []  # a reducer's input, in map order
    map_digest: str = ""  # stands for that input
    totals: Totals | None = None  # what the publish task records
    rewrite: bytes = b""  # what a rewrite task does
    output: str = ""  # where the discard task cleans up
    records_to_skip: list[int] = []  # records that crash `map`, by their number
    last_crash: int = 0  # the record at which this attempt last crashed; it has reported those before
    may_decline: bool = False  # whether a scheduler could give the task to another worker
    scratch_setting: str = "TMPDIR"  # what the user changes to move `scratch`
    cpus: int = 1
    gpus: tuple[str, ...] | None = None  # the only devices that it may see; None leaves that as it is
    owner: User | None = None


class TaskProgress(Struct, frozen=True, tag=True):
    done: int
    total: int
    work: int  # changes whenever the attempt makes any progress
    stack: str
    records: int = 0
    pairs: int = 0
    key: str = ""


def worker_fault(error: OSError, assignment: Assignment) -> Failure:
    return Failure(
        "worker",
        f"The worker {assignment.worker}, on the host {socket.gethostname()}, "
        f"cannot use {error.filename or assignment.scratch}: {error.strerror or error}.\n"
        + remedy(error, assignment.scratch_setting),
    )


def crash_stack(scratch: Path) -> str:
    """The user's frames among those that faulthandler wrote as the process died."""
    try:
        frames = _FAULT_FRAME.findall((scratch / STACK_FILE).read_text(errors="replace"))
    except FileNotFoundError:
        return ""
    return "".join(
        f'  File "{file}", line {line}, in {function}\n'
        for file, line, function in reversed(frames)
        if not is_engine_file(file) and not is_launcher(file, function)
    )


def crashed_record(scratch: Path) -> int | None:
    """Which record `map` was processing when it crashed, if the job skips bad records."""
    try:
        return memoryview((scratch / CURSOR_FILE).read_bytes()).cast("q")[0] or None
    except (FileNotFoundError, IndexError, TypeError):
        return None


def is_launcher(file: str, function: str) -> bool:
    """Whether a frame is that of the `python -c` which started the fork server."""
    return (file, function) == ("<string>", "<module>")


def is_engine_file(file: str) -> bool:
    compiled = file.startswith("aiomr/") and file.endswith((".pyx", ".pxd", ".pxi"))
    return compiled or file.startswith((ENGINE_DIRECTORY, "<frozen "))
