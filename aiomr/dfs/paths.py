"""Paths in the store, and the ids of files, extents and chunks.

A file's bytes lie in extents: the one that it was made with, which has the file's id, and one for each
append, until small ones are merged. An id is never reused. An extent's chunks are `ID-0`, `ID-1`, etc.
"""

import errno
import os
from typing import Annotated, NamedTuple

from msgspec import Meta

from aiomr.dfs.limits import MAX_DEPTH, MAX_NAME, MAX_PATH
from aiomr.errors import UsageError

SCHEME = "aiomr://"
TEMPORARY = ".tmp"  # holds a directory for each client, deleted when that client's lease ends

# All are safe in a file name. An upload's id is random, and a merged extent's is a `MergedRange`.
_UPLOAD = r"[ft][0-9a-f]{24}"
_EXTENT = rf"(?:{_UPLOAD}|m[0-9a-f]{{24}}(?:\.[0-9a-f]{{1,24}}){{3}})"
CHUNK_PATTERN = rf"^{_EXTENT}-(0|[1-9][0-9]{{0,6}})\Z"
ChunkId = Annotated[str, Meta(pattern=CHUNK_PATTERN)]
ExtentId = Annotated[str, Meta(pattern=rf"^{_EXTENT}\Z")]
FileId = Annotated[str, Meta(pattern=rf"^{_UPLOAD}\Z")]

StorePath = tuple[str, ...]


class MergedRange(NamedTuple):
    """The bytes that a merged extent holds. Its id spells them out, so that a restored backup can use it."""

    file: str
    generation: str
    start: int
    end: int

    @property
    def id(self) -> str:
        return f"m{self.file[1:]}.{self.generation}.{self.start:x}.{self.end:x}"

    @classmethod
    def of(cls, extent: str) -> "MergedRange":
        file, generation, start, end = extent[1:].split(".")
        return cls(f"f{file}", generation, int(start, 16), int(end, 16))


def parse(url: str) -> StorePath:
    """The names in `aiomr://a/b`, or in `a/b`."""
    text = url[len(SCHEME) :] if url[: len(SCHEME)].lower() == SCHEME else url
    path = tuple(name for name in text.split("/") if name not in ("", "."))
    check(path)
    return path


def check(path: StorePath) -> None:
    """Raise `OSError` unless the store can hold this path."""
    try:
        sizes = [len(name.encode()) for name in path]
    except UnicodeEncodeError:
        raise OSError(errno.EILSEQ, "Names in the store must be valid UTF-8", url_of(path)) from None
    if any(name in ("", ".", "..") or "/" in name or "\0" in name for name in path):
        raise OSError(errno.EINVAL, "A name in the store cannot be '..' or hold a NUL", url_of(path))
    if len(path) > MAX_DEPTH or sum(sizes) + len(path) > MAX_PATH or max(sizes, default=0) > MAX_NAME:
        limits = f"{MAX_NAME} bytes a name, and {MAX_DEPTH} names or {MAX_PATH} bytes a path"
        raise OSError(errno.ENAMETOOLONG, f"The store allows {limits}", url_of(path)[:300])


def url_of(path: StorePath) -> str:
    return SCHEME + "/".join(path)


def in_temporary(path: StorePath) -> bool:
    return path[:1] == (TEMPORARY,)


def require_permanent(path: StorePath) -> StorePath:
    if in_temporary(path):
        raise UsageError(f"{url_of(path[:1])} holds jobs' temporary files.", "Put lasting ones elsewhere.")
    return path


def new_id() -> str:
    return os.urandom(12).hex()


def new_file_id(path: StorePath) -> str:
    return ("t" if in_temporary(path) else "f") + new_id()


def is_temporary(extent_or_chunk: str) -> bool:
    """Such chunks are replicated, but neither flushed to the disk nor moved to even out use."""
    return extent_or_chunk[0] == "t"


def is_merged(extent_or_chunk: str) -> bool:
    return extent_or_chunk[0] == "m"


def chunk_id(extent: str, index: int) -> str:
    return f"{extent}-{index}"


def extent_of(chunk: str) -> str:
    return chunk.partition("-")[0]


def index_of(chunk: str) -> int:
    return int(chunk.partition("-")[2])
