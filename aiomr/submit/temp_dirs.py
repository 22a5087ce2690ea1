"""This process's temporary directories. Those of a process that was killed are removed by the next one."""

import atexit
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from aiomr.filesystem import try_lock

_PREFIX = "aiomr-scratch-"
_LOCK = "in-use"


class TempDir:
    """A new directory, deleted when this object is closed or garbage collected."""

    url: str
    close: "weakref.finalize[..., Any]"


class LocalTempDir(TempDir):
    """A temporary directory on the local disk."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(dir=_root(os.getpid()), prefix=""))
        self.url = str(self.path)
        self.close = weakref.finalize(self, _remove, self.path, os.getpid())


@cache
def _root(pid: int) -> Path:
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError):
            if lock.parent.lstat().st_uid == os.getuid() and (abandoned := try_lock(lock)):
                with abandoned:
                    _remove(lock.parent, pid)
    root = Path(tempfile.mkdtemp(prefix=_PREFIX))
    held = try_lock(root / "new")
    assert held
    (root / "new").rename(root / _LOCK)  # only once locked, so that it never looks abandoned
    atexit.register(held.close)
    atexit.register(_remove, root, pid)
    return root


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # not in a child that the user has forked
        shutil.rmtree(path, ignore_errors=True)
