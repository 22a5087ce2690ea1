"""A worker's slot and memory settings, and its fork server's launcher. Light to import, to start early."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from aiomr import machine
from aiomr.errors import UsageError
from aiomr.units import KiB, MiB, parse_size, plural

DEFAULT_MEMORY = 256 * MiB
MIN_MEMORY = 64 * KiB
MAX_SLOTS = 1024  # on one machine
MIN_SLOT_MEMORY = 128 * MiB  # of the machine's, for each default slot
BUDGET_SHARE = 4  # a default budget leaves the rest of a slot's memory to Python, the job and the page cache
MIN_DEFAULT_MEMORY = 16 * MiB

DAEMON_FILES = 56  # what a process needs for its event loops, listeners, journal and first connections
WORKER_FILES = 4  # for each embedded worker after the first
SLOT_FILES = 3  # a task process's channel, output and lifeline
EXIT_TIMEOUT = 1.0  # for the fork server

# Imports make no garbage, so collecting during them only costs time.
_FORK_SERVER = "import gc; gc.disable(); from aiomr.worker.fork_server import main; main()"


def default_slots() -> int:
    """One for each core, as far as the memory allows."""
    return max(1, min(machine.cores(), machine.memory() // MIN_SLOT_MEMORY, MAX_SLOTS))


def check_slots(count: int, what: str = "slots") -> int:
    if not 1 <= count <= MAX_SLOTS:
        raise UsageError(f"One machine cannot have {count:,} {what}.", f"Give from 1 to {MAX_SLOTS:,}.")
    return count


def require_files(slots: int, workers: int = 1) -> None:
    """Make sure that this process may open enough files for so many slots in all."""
    needed = DAEMON_FILES + WORKER_FILES * (workers - 1) + SLOT_FILES * slots
    fewer = ", or lower --slots" if slots > 1 else ""
    machine.require_open_files(needed, f"Running {plural(slots, 'slot')}", fewer)


def budget(memory: int | str | None, slots: int = 1) -> int:
    """The memory budget of each of this machine's slots."""
    if memory is None:
        return max(MIN_DEFAULT_MEMORY, min(DEFAULT_MEMORY, machine.memory() // (BUDGET_SHARE * slots)))
    size = parse_size(memory)
    if size < MIN_MEMORY:
        raise UsageError(f"A budget of {size:,} bytes is too small.", "Give --memory a unit, as in 256MB.")
    return size


def memory_limit(text: str | None) -> int | None:
    """The value of --max-memory."""
    if text is not None and parse_size(text) < MIN_SLOT_MEMORY:
        raise UsageError(
            f"--max-memory cannot be {text}, which no task fits in.", "Give it a unit, as in 16GB."
        )
    return None if text is None else parse_size(text)


class ForkServer:
    def __init__(
        self, environment: Mapping[str, str] = {}, preload: bool = False, python: Path | None = None
    ) -> None:
        """`python` is that of a job's environment, whose commands its tasks then find first too."""
        self._python = python
        self._preload = preload
        self._lock = threading.Lock()
        self._preloaded: ForkServer | None = None
        self._environment = {**os.environ, **environment, "PYTHONHASHSEED": "0"}
        if python and not preload:
            self._environment["PATH"] = f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        self._start()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        self._has_forked = False
        with theirs:
            self._process = subprocess.Popen(
                [
                    self._python or sys.executable,
                    "-P",
                    "-c",
                    _FORK_SERVER,
                    str(theirs.fileno()),
                    *["preload"] * self._preload,
                ],
                pass_fds=[theirs.fileno()],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )

    def preloaded(self) -> "ForkServer":
        """A second server, which has imported pyarrow. It starts with the first job that needs it."""
        with self._lock:
            self._preloaded = self._preloaded or ForkServer(self._environment, True, self._python)
            return self._preloaded

    def sibling(self, python: Path) -> "ForkServer":
        return ForkServer(self._environment, python=python)

    def fork(self, descriptors: Sequence[int]) -> None:
        """Ask for a task process with this channel, output and lifeline."""
        try:
            socket.send_fds(self._control, [b"f"], descriptors)
        except ConnectionError:
            self._stop()
            self._start()
            socket.send_fds(self._control, [b"f"], descriptors)
        self._has_forked = True

    def close(self) -> None:
        """Call this once every task process has been stopped."""
        if self._preloaded:
            self._preloaded.close()
        self._stop()

    def _stop(self) -> None:
        if self._has_forked:  # it first waits for its children, or nobody would
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
                self._control.settimeout(EXIT_TIMEOUT)
                self._control.recv(1)
        self._control.close()
        self._process.kill()
        self._process.wait()
