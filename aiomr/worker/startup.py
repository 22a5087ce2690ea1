"""A worker's slot and memory settings, and its fork server's launcher. Light to import, to start early."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence

from aiomr.errors import UsageError
from aiomr.units import KiB, MiB, parse_size

DEFAULT_MEMORY = 256 * MiB
MIN_MEMORY = 64 * KiB
MAX_SLOTS = 1024  # on one machine


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_slots(count: int, what: str = "slots") -> int:
    if not 1 <= count <= MAX_SLOTS:
        raise UsageError(f"One machine cannot have {count:,} {what}.", f"Give from 1 to {MAX_SLOTS:,}.")
    return count


def budget(memory: int | str | None) -> int:
    size = DEFAULT_MEMORY if memory is None else parse_size(memory)
    if size < MIN_MEMORY:
        raise UsageError(f"A budget of {size:,} bytes is too small.", "Give --memory a unit, as in 256MB.")
    return size


class ForkServer:
    def __init__(self, environment: Mapping[str, str] = {}) -> None:
        self._environment = {**os.environ, **environment, "PYTHONHASHSEED": "0"}
        self._start()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "aiomr.worker.fork_server", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )

    def fork(self, descriptors: Sequence[int]) -> None:
        """Ask for a task process with this channel, output and lifeline."""
        try:
            socket.send_fds(self._control, [b"f"], descriptors)
        except ConnectionError:
            self.close()
            self._start()
            socket.send_fds(self._control, [b"f"], descriptors)

    def close(self) -> None:
        """Call this once every task process has been stopped."""
        self._control.close()
        self._process.kill()
        self._process.wait()
