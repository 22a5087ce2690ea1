"""Write compressed files, and read every member of one, in bounded memory.

The libraries' own file classes will not do: bz2 and lzma take a damaged later member for trailing
junk, and zstandard takes a file that is cut short for a whole one.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from aiomr.errors import DataError
from aiomr.formats.base import SKIP_FILE_HINT, name_of, place
from aiomr.formats.streams import generated
from aiomr.units import KiB

ENDINGS = {"gzip": ".gz", "zstd": ".zst", "bz2": ".bz2", "xz": ".xz"}

# For each ending, the bytes fed at a time. zlib and zstandard expand all that they are given, by up to
# 1,000 and 32,000 times.
_STEPS = {".gz": 32 * KiB, ".deflate": 32 * KiB, ".bz2": 64 * KiB, ".xz": 64 * KiB, ".zst": KiB}
_BLOCK = 256 * KiB


def compression(name: str) -> str | None:
    """The ending that says how this file is compressed, if it is."""
    return ending if (ending := ending_of(name)) in ENDINGS.values() else None


def ending_of(name: str) -> str:
    return name[name.rfind(".") :].lower()


def decompressed(file: BinaryIO, ending: str) -> BinaryIO:
    return generated(lambda: _members(file, ending), name_of(file))


def _library(ending: str) -> tuple[Callable[[], Any], type[Exception]]:
    """How to make one member's decompressor, and what that raises for bad data."""
    if ending in (".gz", ".deflate"):
        from isal import isal_zlib

        zlib: Any = isal_zlib  # three times as fast as Python's own
        return lambda: zlib.decompressobj(wbits=16 * (ending == ".gz") + zlib.MAX_WBITS), zlib.error
    if ending == ".bz2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if ending == ".xz":
        import lzma

        return lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError
    import zstandard

    return zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj, zstandard.ZstdError


def _members(file: BinaryIO, ending: str) -> Iterator[bytes]:
    new_member, bad_data = _library(ending)
    file.seek(0)
    member, data = new_member(), b""
    while data := data or file.read(_STEPS[ending]):
        if member.eof:
            if not (data := data.lstrip(b"\0")):  # padding may follow a member
                continue
            member = new_member()
        try:
            yield from _expand(member, data)
        except bad_data as error:
            raise DataError(
                f"{place(file, file.tell() - len(data))} or soon after: not valid {ending} data ({error}).",
                f"Copy the file again if it is damaged. If it is not compressed, take {ending} off its name. "
                + SKIP_FILE_HINT,
            ) from None
        data = member.unused_data if member.eof else b""
    if not member.eof:
        raise DataError(
            f"{place(file, file.tell())}: the compressed data is cut short.",
            f"Copy the file again, or wait until it is completely written. {SKIP_FILE_HINT}",
        )


def _expand(member: Any, data: bytes) -> Iterator[bytes]:
    if not hasattr(member, "needs_input"):
        yield member.decompress(data)
        return
    yield member.decompress(data, _BLOCK)
    while not member.eof and not member.needs_input:
        yield member.decompress(b"", _BLOCK)


@contextmanager
def compressing(file: BinaryIO, name: str | None, flush_at: int = 64 * KiB) -> Iterator[BinaryIO]:
    """A file that writes to `file`, which stays open. The same data always gives the same bytes.

    Apart from what the codec holds back, `file` is never much more than `flush_at` bytes behind.
    """
    compressor = _compressor(name) if name else None
    with _Sink(_Compressing(file, compressor), flush_at) as sink:
        sink.flush_at = flush_at
        yield sink
    if compressor:
        file.write(compressor.flush())


class _Sink(io.BufferedWriter):
    flush_at: int  # tells the text formats how much they may buffer


def _compressor(name: str) -> Any:
    if name == "gzip":
        import zlib

        return zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
    if name == "bz2":
        import bz2

        return bz2.BZ2Compressor()
    if name == "xz":
        import lzma

        return lzma.LZMACompressor(preset=3)  # which takes 32 MiB, where the default takes 94
    import zstandard

    return zstandard.ZstdCompressor(write_checksum=True).compressobj()


class _Compressing(io.RawIOBase):
    def __init__(self, file: BinaryIO, compressor: Any) -> None:
        self._file = file
        self._compressor = compressor
        self._size = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any, /) -> int:
        self._file.write(self._compressor.compress(data) if self._compressor else data)
        self._size += len(data)
        return len(data)
