"""One cluster's chunks in a worker's directory.

`Disk`'s index belongs to one thread, which makes every rename. Functions and `Draft` may run on any.
"""

import errno
import fcntl
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from aiomr.errors import UsageError
from aiomr.store import chunks
from aiomr.store.chunks import Corrupt
from aiomr.store.messages import Space
from aiomr.store.names import CHUNK_PATTERN, new_id

DAMAGED = ".damaged"
SCRAP = ".scrap"  # a chunk on its way in or out, which a restart deletes

_is_chunk = re.compile(CHUNK_PATTERN).match


def require_known_format(root: Path) -> None:
    with suppress(FileNotFoundError):
        if (found := (root / "format").read_text(errors="replace").strip()) not in ("", str(chunks.FORMAT)):
            raise UsageError(
                f"The chunks in {root} have format {found:.20}; this aiomr reads format {chunks.FORMAT}.",
                "Upgrade aiomr, or choose another --work-dir.",
            )


def flush(descriptor: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # its fsync stops at the drive's cache
    else:
        os.fsync(descriptor)


def flush_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_blocks(path: str | Path, first: int, length: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), length, chunks.offset_of(first))


def verify(path: Path, chunk: str, size: int) -> None:
    """Raises `Corrupt`, or `OSError` for trouble that says nothing about the data."""
    try:
        with path.open("rb") as file:
            if file.read(len(chunks.HEADER)) != chunks.HEADER or not size:
                raise Corrupt("its header is wrong, or nothing follows it")
            for first in range(0, chunks.block_count(size), chunks.BATCH):
                chunks.unseal(chunk, size, first, chunks.BATCH, file.read(chunks.BATCH * chunks.STRIDE))
    except OSError as error:
        if error.errno in (errno.EIO, errno.EBADMSG):
            raise Corrupt("the disk cannot read it") from None
        raise


class Draft:
    """A chunk that is arriving."""

    def __init__(self, directory: Path, chunk: str, size: int) -> None:
        self.chunk, self.size = chunk, size
        self.path = directory / f"{new_id()}{SCRAP}"
        self._file = self.path.open("xb")
        self._file.write(chunks.HEADER)
        self._blocks = 0

    def append(self, batch: chunks.Buffer) -> None:
        self._blocks += len(chunks.unseal(self.chunk, self.size, self._blocks, chunks.BATCH, batch))
        self._file.write(batch)

    def finish(self, durable: bool) -> None:
        if self._blocks != chunks.block_count(self.size):
            raise Corrupt("it is cut short")
        self._file.flush()
        if durable:
            flush(self._file.fileno())

    def close(self) -> None:
        """Deletes it, unless it has been admitted."""
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            self.path.unlink()


class Disk:
    def __init__(self, root: Path, cluster: str) -> None:
        """Reads the directory, which `prepare` makes when the first chunk comes."""
        self.cluster = cluster
        self.directory = root / cluster
        self.chunks: dict[str, int] = {}
        self.damaged: set[str] = set()
        self.is_prepared = False
        self._root = root
        for entry in _entries(self.directory):
            if _is_chunk(entry.name):
                self.chunks[entry.name] = chunks.data_size(entry.stat().st_size)
            elif _is_chunk(chunk := entry.name.removesuffix(DAMAGED)):
                self.damaged.add(chunk)
            elif entry.name.endswith(SCRAP):
                Path(entry).unlink(missing_ok=True)
        others = (other for other in _entries(root) if other.name != cluster and other.is_dir())
        self._foreign_bytes = sum(entry.stat().st_size for other in others for entry in _entries(Path(other)))

    def prepare(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        (self._root / "format").write_text(f"{chunks.FORMAT}\n")
        self.is_prepared = True

    def make_durable(self) -> None:
        for directory in self.directory, self._root, self._root.parent:
            flush_path(directory)

    def space(self) -> Space:
        usage = shutil.disk_usage(self._root if self._root.exists() else self._root.parent)
        return Space(usage.free, usage.total, self._foreign_bytes)

    def path(self, chunk: str) -> Path:
        return self.directory / chunk

    def admit(self, draft: Draft) -> None:
        draft.path.rename(self.path(draft.chunk))
        self.chunks[draft.chunk] = draft.size
        if draft.chunk in self.damaged:
            self.damaged.remove(draft.chunk)
            self.path(draft.chunk + DAMAGED).unlink(missing_ok=True)

    def set_aside(self, chunk: str) -> None:
        """A damaged copy is no longer served, but stays until the chunk is whole elsewhere."""
        del self.chunks[chunk]
        self.damaged.add(chunk)
        with suppress(OSError):
            self.path(chunk).rename(self.path(chunk + DAMAGED))

    def scrap(self, chunk: str) -> list[Path]:
        """Give up a chunk. Deleting the files that this returns is slow, and left to the caller."""
        scraps = []
        self.chunks.pop(chunk, None)
        for name in [chunk, chunk + DAMAGED] if chunk in self.damaged else [chunk]:
            with suppress(OSError):
                scraps.append(self.path(name).rename(self.path(new_id() + SCRAP)))
        self.damaged.discard(chunk)
        return scraps


def _entries(directory: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except FileNotFoundError:
        return []
