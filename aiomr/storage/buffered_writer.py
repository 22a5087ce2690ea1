"""The buffered file through which every backend writes."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

WRITE_BUFFER = 256 << 10


class NamedFileIO(io.FileIO):
    """A file whose errors, such as a full disk, say which file it is."""

    def write(self, data: "ReadableBuffer", /) -> int:
        with self._naming_errors():
            return super().write(data)

    def close(self) -> None:
        with self._naming_errors():
            super().close()

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.filename = self.name
            raise


@contextmanager
def closing_writer(raw: io.RawIOBase) -> Iterator[BinaryIO]:
    """Buffer `raw` and close it. After a failure the buffer is dropped, since a flush could fail too."""
    file = io.BufferedWriter(raw, WRITE_BUFFER)
    try:
        yield file
    except BaseException:
        with suppress(OSError):
            raw.close()
        raise
    file.close()
