"""A process that outlives its terminal, and can be found again. This also runs on hosts that lack aiomr."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from aiomr.errors import ClusterError
from aiomr.filesystem import try_lock

STOP_TIMEOUT = 20.0  # after each signal
POLL_INTERVAL = 0.05
LOG_TAIL = 4096  # bytes


class Detached:
    """It holds a lock for as long as it runs, so a process that has inherited its id is never signalled."""

    def __init__(self, directory: Path, name: str) -> None:
        self.log = directory / f"{name}.log"
        self._lock = directory / f"{name}.pid"

    def start(
        self, command: Sequence[str | Path], variables: Mapping[str, str] = {}, holding: Sequence[TextIO] = ()
    ) -> None:
        """It also keeps the files in `holding` open. Its last log is kept, with `.1` added to the name."""
        if (lock := try_lock(self._lock)) is None:
            raise ClusterError(f"It is running already; see {self.log}.")
        with suppress(FileNotFoundError):
            self.log.rename(f"{self.log}.1")
        with lock, self.log.open("ab") as log:
            lock.truncate(0)
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.log.parent,
                env={**os.environ, **variables},
                pass_fds=[file.fileno() for file in (lock, *holding)],
                start_new_session=True,
            )
            lock.write(str(self._process.pid))

    def is_running(self) -> bool:
        try:
            if lock := try_lock(self._lock):
                lock.close()
        except FileNotFoundError:
            return False
        return lock is None

    def stop(self, drain_timeout: float = 0) -> None:
        steps = [(signal.SIGTERM, drain_timeout)] if drain_timeout else []
        for number, timeout in *steps, (signal.SIGINT, STOP_TIMEOUT), (signal.SIGKILL, STOP_TIMEOUT):
            with suppress(ProcessLookupError, FileNotFoundError, ValueError):
                if self.is_running():
                    os.kill(int(self._lock.read_text()), number)
            deadline = time.monotonic() + timeout
            while time.monotonic() < deadline:
                if not self.is_running():
                    return
                time.sleep(POLL_INTERVAL)
        raise ClusterError(f"The process whose id is in {self._lock} does not end.")


def last_lines(log: Path, count: int = 3) -> str:
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_TAIL))
        return "\n".join(file.read().decode(errors="replace").strip().splitlines()[-count:])
    return ""


def write_private(path: Path, data: bytes) -> None:
    """Only its owner can ever read it, and it appears whole."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
    draft.rename(path)
