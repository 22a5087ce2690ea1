"""Paths in the store, and the ids of files and chunks.

A file's id is random and never reused. Its chunks are `ID-0`, `ID-1` and so on.
"""

import errno
import os
from typing import Annotated

from msgspec import Meta

from aiomr.dfs.limits import MAX_DEPTH, MAX_NAME, MAX_PATH
from aiomr.errors import UsageError

SCHEME = "aiomr://"
TEMPORARY = ".tmp"  # holds a directory for each client, deleted when that client's lease ends

# Both are safe in a file name.
CHUNK_PATTERN = r"^[ft][0-9a-f]{24}-(0|[1-9][0-9]{0,6})\Z"
ChunkId = Annotated[str, Meta(pattern=CHUNK_PATTERN)]
FileId = Annotated[str, Meta(pattern=r"^[ft][0-9a-f]{24}\Z")]

StorePath = tuple[str, ...]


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


def is_temporary(file_or_chunk: str) -> bool:
    """Such chunks are replicated, but neither flushed to the disk nor moved to even out use."""
    return file_or_chunk[0] == "t"


def chunk_id(file: str, index: int) -> str:
    return f"{file}-{index}"


def file_of(chunk: str) -> str:
    return chunk.partition("-")[0]


def index_of(chunk: str) -> int:
    return int(chunk.partition("-")[2])
