"""Copies of the inputs that can be read only once or only by this process, such as pipes."""

import errno
import os
import stat
import tempfile
import threading
from concurrent.futures import CancelledError

from aiomr.errors import UsageError
from aiomr.submit.shortages import TMPDIR_HINT
from aiomr.submit.temp_dirs import LocalTempDir
from aiomr.units import MiB

_DESCRIPTORS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")


class StreamCopy:
    """A file that is deleted with this object's `directory`."""

    def __init__(self, name: str, identity: tuple[int, ...] | None) -> None:
        self.directory = LocalTempDir()
        self.path = self.directory.path / "copy"
        self.identity = identity
        self._name = name
        self._lock = threading.Lock()
        self._is_whole = False
        self._is_broken = False  # some bytes were taken from the stream, but not written

    def complete(self, cancelled: threading.Event) -> None:
        """If the copy is cancelled, the next job that names the stream goes on from there."""
        with self._lock:
            if self._is_whole:
                return
            if self._is_broken:
                raise OSError(errno.EIO, "an earlier copy failed, and it cannot be read again")
            source = os.dup(0) if self._name == "-" else self._name
            with open(source, "rb", buffering=0) as stream, self.path.open("ab") as file:
                self._is_broken = True
                if file.tell() and self._name != "-" and stream.seekable():
                    stream.seek(file.tell())
                while not self._is_whole and not cancelled.is_set():
                    self._is_whole = not file.write(stream.read(MiB))
            self._is_broken = False
        if not self._is_whole:
            raise CancelledError


# A pipe that this process inherited can be read once, but each job of a workflow may name it.
_inherited: dict[str, StreamCopy] = {}
_lock = threading.Lock()


def copy_stream(name: str, cancelled: threading.Event) -> StreamCopy:
    try:
        copy = _shared_copy(name) if name == "-" or name.startswith(_DESCRIPTORS) else StreamCopy(name, None)
        copy.complete(cancelled)
    except OSError as error:
        raise UsageError(
            f"Cannot copy the input {name} to {tempfile.gettempdir()}: {error.strerror}.",
            TMPDIR_HINT if error.errno in (errno.ENOSPC, errno.EDQUOT) else "",
        ) from None
    return copy


def _shared_copy(name: str) -> StreamCopy:
    with _lock:
        for known, copy in list(_inherited.items()):
            if copy.identity != _identity(known):
                del _inherited[known]
        if name not in _inherited:
            _inherited[name] = StreamCopy(name, _identity(name))
        return _inherited[name]


def _identity(name: str) -> tuple[int, ...] | None:
    """Differs once the descriptor has been closed or reused, or the file that it names has been rewritten."""
    try:
        found = os.stat(0 if name == "-" else name)
    except OSError:
        return None
    rereadable = stat.S_ISREG(found.st_mode) and name != "-"
    return found.st_dev, found.st_ino, *((found.st_size, found.st_ctime_ns) if rereadable else ())
