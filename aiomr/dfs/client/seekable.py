"""The base class of readers of remote files, which keeps the position and implements `seek`."""

import errno
import io


class Seekable(io.RawIOBase):
    def __init__(self, name: str, size: int) -> None:
        self.name = name
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Negative seek position", self.name)
        if position != self._position:
            self._drop_read_ahead()
            self._position = position
        return position

    def _drop_read_ahead(self) -> None:
        """Drop what was fetched or requested beyond the position."""
        raise NotImplementedError
