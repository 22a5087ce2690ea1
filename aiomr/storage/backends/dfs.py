"""The cluster's store, at `aiomr://PATH`. A file's version is its id, and its blocks follow its chunks."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import msgspec

from aiomr.dfs import protocol
from aiomr.dfs.client.client import DfsClient
from aiomr.dfs.client.reader import Chunk, DfsReader, chunks_of
from aiomr.dfs.client.writer import DfsWriter, Upload
from aiomr.dfs.paths import parse, url_of
from aiomr.errors import UsageError
from aiomr.storage.backend import Block, Entry, File
from aiomr.storage.buffered_writer import closing_writer
from aiomr.storage.committers.rename import RenameBackend

BUFFER = 64 << 10
LOCATE_BATCH = 1000  # files in one request


class DfsBackend(RenameBackend):
    def __init__(self, client: DfsClient) -> None:
        self.client = client

    def __del__(self) -> None:
        self.client.close()

    def canonical(self, url: str) -> str:
        try:
            return url_of(parse(url))
        except OSError as error:
            raise UsageError(f"Cannot use {error.filename!r}: {error.strerror}.", "Check the path.") from None

    def stat(self, url: str) -> Entry | None:
        path = parse(url)
        found = self.client.stat(path)
        return _entry(url_of(path), found) if found else None

    def children(self, url: str) -> list[Entry]:
        path = parse(url)
        return [_entry(url_of(path + found.path), found) for found in self.client.entries(path)]

    def open(self, file: File) -> BinaryIO:
        return io.BufferedReader(DfsReader(self.client, file.url, file.version, file.size), BUFFER)

    def locate(self, files: list[File]) -> list[File]:
        result = []
        for start in range(0, len(files), LOCATE_BATCH):
            batch = files[start : start + LOCATE_BATCH]
            located = self.client.locate([file.version for file in batch])
            for file, layout in zip(batch, located.layouts, strict=True):
                blocks = _blocks(layout or [], located)
                result.append(msgspec.structs.replace(file, blocks=blocks, generation=located.generation))
        return result

    def make_directories(self, url: str) -> None:
        self.client.make_directories(parse(url))

    def make_directories_like(self, url: str, model: str) -> None:
        self.client.make_directories(parse(url), parse(model))

    def inherit_permissions(self, url: str, replaced: str) -> None:
        self.client.inherit_access(parse(url), parse(replaced))

    def check_replacement(self, url: str) -> None:
        self.client.check_removal(parse(url), replace=True)

    @contextmanager
    def create(self, url: str) -> Iterator[BinaryIO]:
        destination = protocol.Destination(parse(url), is_directory=False, parents=False, replace=True)
        with Upload(self.client, destination) as upload:
            writer = DfsWriter(upload)
            with closing_writer(writer) as file:
                yield file
            writer.commit()

    def put(self, source: BinaryIO, url: str) -> None:
        """Store the rest of a stream at `url`, whole or not at all, making any missing parents."""
        from aiomr.dfs.client import transfer

        transfer.put(self.client, source, parse(url), replace=True)

    def rename(self, source: str, target: str) -> None:
        self.client.rename(parse(source), parse(target), replace=True)

    def remove(self, url: str) -> None:
        self.client.remove(parse(url))


def _entry(url: str, found: protocol.FileStatus) -> Entry:
    return Entry(url, "directory" if found.is_directory else "file", found.size, found.id)


def _blocks(layout: list[protocol.Extent], located: protocol.Located) -> tuple[Block, ...]:
    """Small chunks share a block, and so a task, without waiting to be merged."""
    smallest = min([located.chunk_size, *(extent.chunk_size for extent in layout[:1])]) // 2
    blocks: list[tuple[int, Chunk]] = []  # each with its largest chunk
    offset = 0
    for chunk in chunks_of(layout, located.peers):
        if not blocks or offset - blocks[-1][0] >= smallest:
            blocks.append((offset, chunk))
        elif chunk.size > blocks[-1][1].size:
            blocks[-1] = blocks[-1][0], chunk
        offset = chunk.valid_end
    return tuple(Block(start, tuple(peer.name for peer in chunk.holders)) for start, chunk in blocks)
