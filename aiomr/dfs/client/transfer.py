"""Copying files, directories and streams between this machine and the store."""

import errno
import io
import os
import shutil
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO

from aiomr.dfs import limits, paths
from aiomr.dfs import protocol as m
from aiomr.dfs.client.client import DfsClient
from aiomr.dfs.client.reader import DfsReader
from aiomr.dfs.client.writer import Upload, check_count
from aiomr.dfs.paths import StorePath
from aiomr.units import MiB

THREADS = 8
IN_FLIGHT = 128 * MiB  # a put holds about this much in memory, and one chunk more
PIECE = 4 * MiB

Advance = Callable[[int], None]  # called with each count of bytes copied, from any thread


def _ignore_progress(size: int) -> None:
    pass


@dataclass
class LocalTree:
    """A local file or tree. Links are followed, and hidden files included."""

    top: Path
    files: dict[StorePath, int] = field(default_factory=dict)  # with their sizes
    directories: list[StorePath] = field(default_factory=list)

    @classmethod
    def scan(cls, top: Path) -> "LocalTree":
        source = cls(top)
        stack: list[tuple[StorePath, tuple[tuple[int, int], ...]]] = [((), ())]
        while stack:
            path, above = stack.pop()
            local = top.joinpath(*path)
            status = local.stat()
            if stat.S_ISDIR(status.st_mode):
                if (identity := (status.st_dev, status.st_ino)) in above:
                    raise OSError(errno.ELOOP, "It links back to a directory that holds it", str(local))
                source.directories.append(path)
                stack += [((*path, name), (*above, identity)) for name in sorted(os.listdir(local))[::-1]]
            elif stat.S_ISREG(status.st_mode) or not path:
                source.files[path] = status.st_size
            else:
                raise OSError(errno.EINVAL, "It is a pipe, a socket or a device", str(local))
            check_count(len(source.files) + len(source.directories) + len(stack), str(top))
        return source

    def opened(self) -> Iterator[tuple[StorePath, BinaryIO]]:
        for path in self.files:
            with self.top.joinpath(*path).open("rb") as file:
                before = os.fstat(file.fileno())
                yield path, file
                after = os.fstat(file.fileno())
                changed = (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns)
                if changed and stat.S_ISREG(before.st_mode):
                    raise OSError(errno.ESTALE, "It changed while it was being read", file.name)


def put(
    client: DfsClient,
    source: LocalTree | BinaryIO,
    path: StorePath,
    replace: bool,
    advance: Advance = _ignore_progress,
) -> None:
    """All of it appears at `path` at once, with any missing parents, or nothing does."""
    if isinstance(source, LocalTree):
        destination = m.Destination(path, bool(source.directories), True, replace)
        with Upload(client, destination, list(source.files), source.directories) as upload:
            for file, size in source.files.items():
                upload.check_size(file, size)
            _upload(upload, ((file, [stream]) for file, stream in source.opened()), advance)
    else:
        with Upload(client, m.Destination(path, False, True, replace)) as upload:
            _upload(upload, [((), [source])], advance)


def append(
    client: DfsClient, sources: Iterable[BinaryIO], path: StorePath, advance: Advance = _ignore_progress
) -> None:
    """All the streams land at the file's end at once, in order, or none does. A missing file is made."""
    with Upload(client, m.Destination(path, False, True, replace=False, append=True)) as upload:
        _upload(upload, [((), sources)], advance)


def _upload(upload: Upload, files: Iterable[tuple[StorePath, Iterable[BinaryIO]]], advance: Advance) -> None:
    def store(file: StorePath, index: int, data: bytes) -> None:
        upload.store(file, index, data)
        advance(len(data))

    _run_in_parallel(
        (len(data), partial(store, file, index, data))
        for file, streams in files
        for index, data in enumerate(_chunks(streams, upload.chunk_size))
    )
    upload.commit()


def _chunks(streams: Iterable[BinaryIO], size: int) -> Iterator[bytes]:
    """Up to the first end of each stream, though a terminal or a growing file may give more after it."""
    pieces, missing = [], size
    for stream in streams:
        while piece := stream.read(missing):
            pieces.append(piece)
            missing -= len(piece)
            if not missing:
                yield b"".join(pieces)
                pieces, missing = [], size
    if pieces:
        yield b"".join(pieces)


def listing(client: DfsClient, path: StorePath) -> list[m.FileStatus]:
    """What lies at `path`, and then all below it."""
    top = client.stat(path)
    if top is None:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), paths.url_of(path))
    return [top, *client.entries(path, recursive=True)] if top.is_directory else [top]


def pieces(
    client: DfsClient, url: str, entry: m.FileStatus, start: int = 0, end: int | None = None
) -> Iterator[bytes]:
    end = entry.size if end is None else min(end, entry.size)
    with io.BufferedReader(DfsReader(client, url, entry.id, entry.size)) as reader:
        reader.seek(start)
        while start < end:
            piece = reader.read1(min(PIECE, end - start))
            start += len(piece)
            yield piece


def get(
    client: DfsClient,
    path: StorePath,
    entries: list[m.FileStatus],
    target: Path,
    advance: Advance = _ignore_progress,
) -> None:
    """Copy a `listing` to `target`, where it appears whole or not at all. A file replaces a file."""
    for entry in entries:
        paths.check(entry.path)  # so no name leads out of the draft, in which there is no link either
    files = [entry.id for entry in entries if not entry.is_directory]
    for start in range(0, len(files), limits.PAGE):
        client.locate(files[start : start + limits.PAGE], count=0)  # which refuses an unreadable one
    draft = target.with_name(f".aiomr-{paths.new_id()}")
    stopped = False

    def fetch(entry: m.FileStatus, start: int) -> None:
        with draft.joinpath(*entry.path).open("r+b") as file:
            file.seek(start)
            url = paths.url_of(path + entry.path)
            for piece in pieces(client, url, entry, start, start + limits.CHUNK_SIZE):
                if stopped:
                    return
                advance(file.write(piece))

    def steps() -> Iterator[tuple[int, Callable[[], None]]]:
        for entry in entries:
            if entry.is_directory:
                draft.joinpath(*entry.path).mkdir()
            else:
                draft.joinpath(*entry.path).touch(exist_ok=False)
            for start in range(0, entry.size, limits.CHUNK_SIZE):
                yield min(entry.size - start, limits.CHUNK_SIZE) // 2, partial(fetch, entry, start)

    try:
        _run_in_parallel(steps())
        draft.rename(target)
    except BaseException as error:
        stopped = True
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        elif draft.exists():
            draft.unlink()
        if isinstance(error, OSError):
            error.filename = str(error.filename or draft).replace(str(draft), str(target))
        raise


def _run_in_parallel(steps: Iterable[tuple[int, Callable[[], None]]]) -> None:
    """Run (weight, step) pairs on threads, about IN_FLIGHT weight at a time, until the first failure."""
    pool = ThreadPoolExecutor(THREADS, "aiomr-store")
    running: deque[tuple[int, Future[None]]] = deque()
    try:
        for weight, step in steps:
            running.append((weight, pool.submit(step)))
            while running and (
                running[0][1].done() or len(running) > 2 * THREADS or sum(w for w, _ in running) > IN_FLIGHT
            ):
                running.popleft()[1].result()
        for _, future in running:
            future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
