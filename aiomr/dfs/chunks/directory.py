"""One cluster's chunks in a worker's directory.

`Disk`'s index belongs to one thread, which makes every rename. Functions and `Draft` may run on any.
"""

import errno
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from aiomr.dfs.chunks import format as chunk_format
from aiomr.dfs.chunks.format import CorruptChunk
from aiomr.dfs.paths import CHUNK_PATTERN, new_id
from aiomr.dfs.protocol import Space
from aiomr.errors import UsageError
from aiomr.filesystem import sync_file, sync_path

DAMAGED = ".damaged"
TRASH = ".scrap"  # a chunk on its way in or out, which a restart deletes

_is_chunk = re.compile(CHUNK_PATTERN).match


def require_known_format(root: Path) -> None:
    with suppress(FileNotFoundError):
        if (found := (root / "format").read_text(errors="replace").strip()) not in (
            "",
            str(chunk_format.FORMAT),
        ):
            raise UsageError(
                f"The chunks in {root} have format {found:.20}; this aiomr reads format {chunk_format.FORMAT}.",
                "Upgrade aiomr, or choose another --work-dir.",
            )


def read_blocks(path: str | Path, first: int, length: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), length, chunk_format.offset_of(first))


def verify(path: Path, chunk: str, size: int) -> None:
    """Raises `Corrupt`, or `OSError` for trouble that says nothing about the data."""
    try:
        with path.open("rb") as file:
            if file.read(len(chunk_format.HEADER)) != chunk_format.HEADER or not size:
                raise CorruptChunk("its header is wrong, or nothing follows it")
            for first in range(0, chunk_format.block_count(size), chunk_format.BATCH):
                chunk_format.verify_blocks(
                    chunk,
                    size,
                    first,
                    chunk_format.BATCH,
                    file.read(chunk_format.BATCH * chunk_format.STRIDE),
                )
    except OSError as error:
        if error.errno in (errno.EIO, errno.EBADMSG):
            raise CorruptChunk("the disk cannot read it") from None
        raise


class IncomingChunk:
    """A chunk that is arriving."""

    def __init__(self, directory: Path, chunk: str, size: int) -> None:
        self.chunk, self.size = chunk, size
        self.path = directory / f"{new_id()}{TRASH}"
        self._file = self.path.open("xb")
        self._file.write(chunk_format.HEADER)
        self._blocks = 0

    def append(self, batch: chunk_format.Buffer) -> None:
        self._blocks += len(
            chunk_format.verify_blocks(self.chunk, self.size, self._blocks, chunk_format.BATCH, batch)
        )
        self._file.write(batch)

    def finish(self, durable: bool) -> None:
        if self._blocks != chunk_format.block_count(self.size):
            raise CorruptChunk("it is cut short")
        self._file.flush()
        if durable:
            sync_file(self._file.fileno())

    def close(self) -> None:
        """Deletes it, unless it has been admitted."""
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            self.path.unlink()


class ChunkDirectory:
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
                self.chunks[entry.name] = chunk_format.data_size(entry.stat().st_size)
            elif _is_chunk(chunk := entry.name.removesuffix(DAMAGED)):
                self.damaged.add(chunk)
            elif entry.name.endswith(TRASH):
                Path(entry).unlink(missing_ok=True)
        others = (other for other in _entries(root) if other.name != cluster and other.is_dir())
        self._foreign_bytes = sum(entry.stat().st_size for other in others for entry in _entries(Path(other)))

    def prepare(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        (self._root / "format").write_text(f"{chunk_format.FORMAT}\n")
        self.is_prepared = True

    def make_durable(self) -> None:
        for directory in self.directory, self._root, self._root.parent:
            sync_path(directory)

    def space(self) -> Space:
        usage = shutil.disk_usage(self._root if self._root.exists() else self._root.parent)
        return Space(usage.free, usage.total, self._foreign_bytes)

    def path(self, chunk: str) -> Path:
        return self.directory / chunk

    def admit(self, draft: IncomingChunk) -> None:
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

    def trash(self, chunk: str) -> list[Path]:
        """Give up a chunk. Deleting the files that this returns is slow, and left to the caller."""
        trashed = []
        self.chunks.pop(chunk, None)
        for name in [chunk, chunk + DAMAGED] if chunk in self.damaged else [chunk]:
            with suppress(OSError):
                trashed.append(self.path(name).rename(self.path(new_id() + TRASH)))
        self.damaged.discard(chunk)
        return trashed


def _entries(directory: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except FileNotFoundError:
        return []
