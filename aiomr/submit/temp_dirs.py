"""This process's temporary directories. Those of a process that was killed are removed by the next one."""

import _thread
import asyncio
import atexit
import fcntl
import os
import shutil
import tempfile
import threading
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from aiomr.filesystem import try_lock

_PREFIX = "aiomr-scratch-"
_LOCK = "in-use"


class TempDir:
    """A new directory, deleted when this object is closed or garbage collected."""

    url: str
    close: "weakref.finalize[..., Any]"
    lease_holder: object = None  # kept alive by a directory that would end with its lease


class LocalTempDir(TempDir):
    """A temporary directory on the local disk."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(dir=_root.path(), prefix=""))
        self.url = str(self.path)
        self.close = weakref.finalize(self, _remove, self.path, os.getpid())


class _Root:
    """The directory that holds this process's others. It is made again if a temp cleaner has removed it."""

    def __init__(self) -> None:
        self.forget()
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._path: Path | None = None

    def path(self) -> Path:
        with self._lock:
            if self._path is None or not (self._path / _LOCK).exists():
                self._path = _new_root()
            return self._path


_root = _Root()


def _new_root() -> Path:
    parent = Path(tempfile.gettempdir())
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _remove_abandoned(parent)
    root = Path(tempfile.mkdtemp(prefix=_PREFIX))
    at_exit = ExitStack()
    atexit.register(at_exit.close)
    at_exit.callback(_remove, root, os.getpid())
    held = try_lock(root / "new")
    assert held
    at_exit.enter_context(held)
    (root / "new").rename(root / _LOCK)  # only once locked, so that it never looks abandoned
    with suppress(OSError):  # systemd-tmpfiles leaves a locked directory alone, however old its files are
        at_exit.callback(os.close, directory := os.open(root, os.O_RDONLY))
        fcntl.flock(directory, fcntl.LOCK_SH | fcntl.LOCK_NB)
    return root


def _remove_abandoned(parent: Path) -> None:
    for lock in parent.glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError):
            if lock.parent.lstat().st_uid == os.getuid() and (abandoned := try_lock(lock)):
                with abandoned:
                    shutil.rmtree(lock.parent, ignore_errors=True)


def _remove(path: Path, owner: int) -> None:
    if os.getpid() != owner:  # a child that the user has forked
        return
    if asyncio._get_running_loop():  # which deleting gigabytes would block
        with suppress(OSError, RuntimeError):
            path = path.rename(f"{path}.removed")
            _thread.start_new_thread(shutil.rmtree, (path, True))  # takes no lock, so a finalizer may call it
            return
    shutil.rmtree(path, ignore_errors=True)
