"""A worker's work directory. It outlives the process, so a restarted worker keeps its outputs and chunks."""

import itertools
import os
import re
import shutil
import socket
import stat
from pathlib import Path
from typing import TextIO

from aiomr.errors import UsageError
from aiomr.filesystem import try_lock
from aiomr.machine import remedy
from aiomr.net.home import home

_OWN_DIRECTORY = "Give each worker its own --work-dir."


class WorkDir:
    def __init__(self, path: Path, lock: TextIO, setting: str) -> None:
        self.setting = setting  # what the user changes to move it
        self.path = path
        self._mode = stat.S_IMODE(path.stat().st_mode)
        lock.seek(0)
        self.identity = lock.read() or os.urandom(8).hex()
        self._hold(lock)

    @classmethod
    def claim(cls, named: Path | None, setting: str) -> "WorkDir":
        """The named directory, or the first of this host's in AIOMR_HOME that no worker is using."""
        defaults = (home() / "workers" / f"{socket.gethostname()}-{n}" for n in itertools.count(1))
        for path in [named.absolute()] if named else defaults:
            try:
                if lock := _lock(path):
                    return cls(path, lock, setting)
            except OSError as error:
                raise UsageError(
                    f"Cannot work in {path}: {error.strerror}.", remedy(error, setting)
                ) from None
        raise UsageError(f"Another worker is using {named}.", _OWN_DIRECTORY)

    def is_intact(self) -> bool:
        """False once the locked file has been deleted, as by a temp cleaner or a change of disk."""
        try:
            return os.path.samestat((self.path / "identity").stat(), os.fstat(self._lock.fileno()))
        except OSError:
            return False

    def restore(self) -> None:
        """Make the directory again, and lock it. Raises UsageError if another worker was quicker."""
        if (lock := _lock(self.path)) is None:
            raise UsageError(f"{self.path} was wiped, and another worker has since taken it.", _OWN_DIRECTORY)
        self._lock.close()
        self._hold(lock)
        if stat.S_IMODE(self.path.stat().st_mode) != self._mode:  # a task has made it meanwhile
            self.path.chmod(self._mode)

    def _hold(self, lock: TextIO) -> None:
        self._lock = lock
        lock.seek(0)
        if lock.read() != self.identity:
            lock.truncate(0)
            os.write(lock.fileno(), self.identity.encode())
        (self.path / "jobs").mkdir(exist_ok=True)

    def job(self, job: str) -> Path:
        return self.path / "jobs" / job

    def jobs(self) -> list[str]:
        return [name for name in os.listdir(self.path / "jobs") if re.fullmatch("[0-9a-f]{12}", name)]

    def close(self) -> None:
        self._lock.close()


def _lock(directory: Path) -> TextIO | None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return try_lock(directory / "identity")


def remove(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)


def make_empty(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for entry in directory.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            remove(entry)
        else:
            entry.unlink()
