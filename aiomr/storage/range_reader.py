"""A seekable reader of a remote file, made of range requests."""

import errno
import io
from collections.abc import Callable
from typing import TYPE_CHECKING, BinaryIO, Protocol

from aiomr.dfs.client.seekable import Seekable
from aiomr.storage.backend import File, redacted
from aiomr.storage.retries import QUICK_TRIES, tries

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BUFFER = 128 << 10  # also the smallest request
MAX_REQUEST = 64 << 20


class Body(Protocol):
    def read(self, size: int, /) -> bytes: ...
    def close(self) -> None: ...


Fetch = Callable[[int, int], Body]


def open_ranged(file: File, fetch: Fetch, broken: tuple[type[Exception], ...] = (OSError,)) -> BinaryIO:
    """`fetch(start, end)` requests a range, with its own retries. A body that ends early, or raises one
    of `broken`, is requested again from where it stopped."""
    return io.BufferedReader(_RangeReader(file, fetch, broken), BUFFER)


class _RangeReader(Seekable):
    """Requests grow while reading is sequential, and start small again after a seek."""

    def __init__(self, file: File, fetch: Fetch, broken: tuple[type[Exception], ...]) -> None:
        super().__init__(redacted(file.url), file.size)
        self._fetch = fetch
        self._broken = broken
        self._request_size = BUFFER
        self._body: Body | None = None
        self._body_end = 0

    def _drop_read_ahead(self) -> None:
        self._drop_body()
        self._request_size = BUFFER

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        view = memoryview(buffer).cast("B")
        data = self._read(len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._read(MAX_REQUEST), b""))

    def close(self) -> None:
        self._drop_body()
        super().close()

    def _read(self, wanted: int) -> bytes:
        if not wanted or self._position >= self._size:
            return b""
        cause: object = "the reply ended early"
        for _ in tries(QUICK_TRIES):
            body = self._body or self._request(wanted)
            try:
                data = body.read(min(wanted, self._body_end - self._position))
            except self._broken as error:
                cause, data = error, b""
            self._position += len(data)
            if not data or self._position == self._body_end:
                self._drop_body()
            if data:
                return data
        raise OSError(errno.EIO, f"Reading kept failing at byte {self._position:,}: {cause}", self.name)

    def _request(self, wanted: int) -> Body:
        size = min(max(wanted, self._request_size), MAX_REQUEST)
        self._request_size = size * 4
        self._body_end = min(self._position + size, self._size)
        self._body = self._fetch(self._position, self._body_end)
        return self._body

    def _drop_body(self) -> None:
        if self._body is not None:
            self._body.close()
            self._body = None
