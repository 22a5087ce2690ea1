"""Wrappers around binary files. None of them closes the file that it wraps."""

import io
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO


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
    return io.BufferedReader(_Renamed(file, name))


def generated(generate: Callable[[], Iterator[bytes]], name: str) -> BinaryIO:
    """The blocks that `generate()` yields, as a file. Seeking back calls it again."""
    return io.BufferedReader(_Generated(generate, name))
