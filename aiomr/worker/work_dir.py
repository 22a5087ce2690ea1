"""A worker's work directory. It outlives the process, so a restarted worker keeps its outputs and chunks."""

import itertools
import os
import re
import shutil
import socket
from pathlib import Path
from typing import TextIO

from aiomr.errors import UsageError
from aiomr.filesystem import try_lock
from aiomr.net.cluster_key import home


class WorkDir:
    def __init__(self, path: Path, lock: TextIO) -> None:
        self.path = path
        self._lock = lock
        lock.seek(0)
        self.identity = lock.read()
        if not self.identity:
            self.identity = os.urandom(8).hex()
            print(self.identity, end="", file=lock, flush=True)
        (path / "jobs").mkdir(exist_ok=True)

    @classmethod
    def claim(cls, named: Path | None) -> "WorkDir":
        """The named directory, or the first of this host's in AIOMR_HOME that no worker is using."""
        defaults = (home() / "workers" / f"{socket.gethostname()}-{n}" for n in itertools.count(1))
        for path in [named.absolute()] if named else defaults:
            try:
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
                if lock := try_lock(path / "identity"):
                    return cls(path, lock)
            except OSError as error:
                raise UsageError(f"Cannot work in {path}: {error.strerror}.", "Check --work-dir.") from None
        raise UsageError(f"Another worker is using {named}.", "Give each worker its own --work-dir.")

    def job(self, job: str) -> Path:
        return self.path / "jobs" / job

    def jobs(self) -> list[str]:
        return [name for name in os.listdir(self.path / "jobs") if re.fullmatch("[0-9a-f]{12}", name)]

    def close(self) -> None:
        self._lock.close()


def remove(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)


def make_empty(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for entry in directory.iterdir():
        if entry.is_dir():
            remove(entry)
        else:
            entry.unlink()
