"""Helpers for the local file system: file locks, fsync, and telling whether a file has changed."""

import fcntl
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

FileIdentity = tuple[int, int, int, int]

_SECOND = 1_000_000_000
_CLOCK_TICK = _SECOND // 50  # file times are no coarser than this, unless they are in whole seconds


def try_lock(path: Path) -> TextIO | None:
    """Open and lock the file, or return None if it is locked already. Closing it releases the lock."""
    file = path.open("a+")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def sync_file(descriptor: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # on macOS, fsync does not flush the drive's cache
    else:
        os.fsync(descriptor)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def file_identity(path: str | Path) -> FileIdentity | None:
    """A value that differs once the file has been written to. None if it is gone, or too new to tell.

    `tar`, `cp -p` and `rsync` set the modification time, but nothing can set the change time. A second write
    within one tick of the file system's clock would not move it, though.
    """
    try:
        found = os.stat(path)
    except OSError:
        return None
    return (
        None if _unsettled_for(found) else (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    )


def settled_identity(path: str | Path) -> FileIdentity | None:
    """Like `file_identity`, but it waits once for a file that is too new."""
    with suppress(OSError):
        if delay := _unsettled_for(os.stat(path)):
            time.sleep(delay / _SECOND)
    return file_identity(path)


def _unsettled_for(found: os.stat_result) -> int:
    """The nanoseconds until another write is sure to move the change time."""
    tick = _CLOCK_TICK if found.st_ctime_ns % _SECOND else 2 * _SECOND
    age = time.time_ns() - found.st_ctime_ns
    return tick - age if abs(age) < tick else 0
