"""Wrappers around binary files. None of them closes the file that it wraps."""

import io
from collections.abc import Callable, Collection, Iterator
from typing import Any, BinaryIO

from aiomr.errors import DataError

# Takes the offset, the error and the bytes of a record that cannot be parsed, which the format then skips.
BadRecordHandler = Callable[[int, DataError, bytes | None], None]


class _InputStream(io.BufferedReader):
    """Carries what a built-in format needs to know besides the bytes, even through a user's subclass."""

    on_bad_record: BadRecordHandler | None = None
    folder_columns: Collection[str] = ()


class _Readable(io.RawIOBase):
    name: str

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class _Renamed(_Readable):
    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        self._file: Any = file

    def readinto(self, buffer: Any) -> int:
        return int(self._file.readinto(buffer))

    def readall(self) -> bytes:
        return bytes(self._file.read())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))


class _Generated(_Readable):
    def __init__(self, generate: Callable[[], Iterator[bytes]], name: str) -> None:
        self.name = name
        self._generate = generate
        self._rewind()

    def _rewind(self) -> None:
        self._blocks = filter(None, self._generate())
        self._block = memoryview(b"")
        self._position = 0

    def _take(self, count: int) -> memoryview:
        block = self._block or memoryview(next(self._blocks, b""))
        taken, self._block = block[:count], block[count:]
        self._position += len(taken)
        return taken

    def readinto(self, buffer: Any) -> int:
        taken = self._take(len(buffer))
        buffer[: len(taken)] = taken
        return len(taken)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("The length of a stream is not known ahead.")
        target = offset if whence == io.SEEK_SET else self._position + offset
        if target < self._position:
            self._rewind()
        while self._position < target and self._take(target - self._position):
            pass
        return self._position


def renamed(file: BinaryIO, name: str) -> BinaryIO:
    """The same bytes, buffered, under another name."""
    return _InputStream(_Renamed(file, name))


def generated(generate: Callable[[], Iterator[bytes]], name: str) -> BinaryIO:
    """The blocks that `generate()` yields, as a file. Seeking back calls it again."""
    return _InputStream(_Generated(generate, name))


def position_in(file: BinaryIO) -> int:
    """About how far another thread has read.

    A BufferedReader's own `tell` takes no lock, and may leave it with a stale position from which to seek.
    """
    return int(getattr(file, "raw", file).tell())


def annotate(file: Any, on_bad_record: BadRecordHandler | None, folder_columns: Collection[str]) -> None:
    """`file` is one that `renamed` or `generated` returned."""
    file.on_bad_record, file.folder_columns = on_bad_record, folder_columns


def bad_record_handler(file: BinaryIO) -> BadRecordHandler | None:
    return getattr(file, "on_bad_record", None)


def folder_columns_of(file: BinaryIO) -> Collection[str]:
    return getattr(file, "folder_columns", ())


def skip_or_raise(skip: BadRecordHandler | None, offset: int, error: DataError, data: bytes | None) -> None:
    if skip is None:
        raise DataError(
            error.message, f"{error.hint} To leave such records out, use --skip-bad-records N."
        ) from None
    skip(offset, error, data)
