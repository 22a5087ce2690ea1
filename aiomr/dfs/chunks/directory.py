"""One cluster's chunk files in a worker's directory.

A `ChunkDirectory`'s index belongs to the event loop, which makes every rename. Functions may run on a thread.
"""

import errno
import os
import re
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import aiofiles

from aiomr.dfs.chunks import format as chunk_format
from aiomr.dfs.chunks.format import CorruptChunk
from aiomr.dfs.paths import CHUNK_PATTERN, new_id
from aiomr.dfs.protocol import Space
from aiomr.errors import UsageError
from aiomr.filesystem import sync_file, sync_path
from aiomr.net.disk import off_loop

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
                f"The chunks in {root} have format {found:.20}; "
                f"this aiomr reads format {chunk_format.FORMAT}.",
                "Upgrade aiomr, or choose another --work-dir.",
            )


def read_blocks(path: Path, first: int, length: int) -> bytes:
    with path.open("rb", buffering=0) as file:
        return os.pread(file.fileno(), length, chunk_format.offset_of(first))


def verify(path: Path, chunk: str, size: int) -> None:
    """Raises `CorruptChunk`, or `OSError` for a failure that says nothing about the data."""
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


async def receive(path: Path, chunk: str, size: int, batches: AsyncIterator[bytes], durable: bool) -> None:
    """Write an arriving chunk into the empty file at `path`, verifying each block. Raises `CorruptChunk`."""
    blocks = 0
    async with aiofiles.open(path, "r+b") as file:
        await file.write(chunk_format.HEADER)
        async for batch in batches:
            blocks += len(chunk_format.verify_blocks(chunk, size, blocks, chunk_format.BATCH, batch))
            await file.write(batch)
        if blocks != chunk_format.block_count(size):
            raise CorruptChunk("it is cut short")
        if durable:
            await file.flush()
            await off_loop(sync_file)(file.fileno())


class ChunkDirectory:
    def __init__(self, root: Path, cluster: str) -> None:
        """Reads the directory, which `prepare` makes when the first chunk comes."""
        self.cluster = cluster
        self.directory = root / cluster
        self.chunks: dict[str, int] = {}
        self.damaged: set[str] = set()
        self._is_prepared = False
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
        """Make the directory for the first chunk, and again if it has been wiped."""
        if self._is_prepared and self.directory.exists():
            return
        self.directory.mkdir(parents=True, exist_ok=True)
        (self._root / "format").write_text(f"{chunk_format.FORMAT}\n")
        self._is_prepared = True

    def make_durable(self) -> None:
        for directory in self.directory, self._root, self._root.parent:
            sync_path(directory)

    def space(self) -> Space:
        usage = shutil.disk_usage(next(filter(Path.exists, (self._root, *self._root.parents))))
        return Space(usage.free, usage.total, self._foreign_bytes)

    def path(self, chunk: str) -> Path:
        return self.directory / chunk

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty file for an arriving chunk, which is deleted unless it is passed to `commit`."""
        path = self.directory / f"{new_id()}{TRASH}"
        path.touch(exist_ok=False)
        try:
            yield path
        finally:
            with suppress(OSError):
                path.unlink()

    def commit(self, draft: Path, chunk: str, size: int) -> None:
        draft.rename(self.path(chunk))
        self.chunks[chunk] = size
        if chunk in self.damaged:
            self.damaged.remove(chunk)
            self.path(chunk + DAMAGED).unlink(missing_ok=True)

    def quarantine(self, chunk: str) -> None:
        """A damaged replica is no longer served, but is kept until the chunk is replicated elsewhere."""
        del self.chunks[chunk]
        self.damaged.add(chunk)
        with suppress(OSError):
            self.path(chunk).rename(self.path(chunk + DAMAGED))

    def trash(self, chunk: str) -> list[Path]:
        """Remove a chunk from the index. Unlinking the returned files is slow, and left to the caller."""
        trashed = []
        self.chunks.pop(chunk, None)
        for name in [chunk, chunk + DAMAGED] if chunk in self.damaged else [chunk]:
            with suppress(OSError):
                trashed.append(self.path(name).rename(self.path(new_id() + TRASH)))
        self.damaged.discard(chunk)
        return trashed


def missing(directory: Path, chunks: list[str]) -> set[str]:
    return set(chunks) - {entry.name for entry in _entries(directory)}


def _entries(directory: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except FileNotFoundError:
        return []
