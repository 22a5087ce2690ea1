"""Directories that are built once, shared by processes, and removed when they have long been unused.

This module also runs on hosts that lack aiomr.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from aiomr.filesystem import try_lock

UNUSED_DAYS = 14

_USERS, _BUILDER, _COMPLETE, CONTENTS = "users.lock", "builder.lock", "complete", "env"


def claim(directory: Path, build: Callable[[Path], None]) -> TextIO:
    """Have `build` make `directory / CONTENTS`, unless it has before. That stays until the file is closed."""
    lock = _share(directory)
    try:
        with (directory / _BUILDER).open("a") as builder:
            fcntl.flock(builder, fcntl.LOCK_EX)
            if not (is_built(directory) and (directory / CONTENTS).exists()):
                shutil.rmtree(directory / CONTENTS, ignore_errors=True)
                build(directory / CONTENTS)
                (directory / _COMPLETE).touch()
        os.utime(lock.fileno())
    except BaseException:
        lock.close()
        raise
    return lock


def is_built(directory: Path) -> bool:
    return (directory / _COMPLETE).exists()


def _share(directory: Path) -> TextIO:
    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    while True:
        directory.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # it has just been removed
            lock = (directory / _USERS).open("a+")
            fcntl.flock(lock, fcntl.LOCK_SH)
            if os.fstat(lock.fileno()).st_nlink:
                return lock
            lock.close()


def is_kept(file: Path) -> bool:
    """Whether the file exists. If so, this counts as a use."""
    try:
        os.utime(file)
    except FileNotFoundError:
        return False
    return True


def remove_unused(parent: Path) -> None:
    """Remove its files and claimed directories that nobody has used for UNUSED_DAYS."""
    for entry in list(parent.glob("*")):
        with suppress(OSError):
            if not entry.is_dir():
                if _is_old(entry):
                    entry.unlink()
            elif _is_old(entry / _USERS) and (lock := try_lock(entry / _USERS)):
                with lock:
                    (entry / _COMPLETE).unlink(missing_ok=True)
                    shutil.rmtree(entry / CONTENTS, ignore_errors=True)
                    (entry / _BUILDER).unlink(missing_ok=True)
                    (entry / _USERS).unlink()  # last, since it keeps others out
                    entry.rmdir()


def _is_old(file: Path) -> bool:
    return time.time() - file.stat().st_mtime > UNUSED_DAYS * 86400
