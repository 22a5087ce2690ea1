"""The interface that each storage backend implements, and the files and entries that it returns.

A URL here is an absolute local path or `scheme://...`, with names as they are, never percent-encoded.
Backends report trouble as `OSError`, with the URL as its filename.
"""

import errno
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, Literal, TypeVar

from msgspec import Struct

from aiomr.errors import DataError
from aiomr.storage.committer import OutputCommitter
from aiomr.storage.hive import FolderColumn

T = TypeVar("T")
R = TypeVar("R")

MAX_STAGING_NAME = 40  # characters of the output's name
_INNER_STAGING = "_aiomr-"


class Block(Struct, frozen=True):
    """The bytes of a file from `offset` up to the next block, and the hosts that hold them."""

    offset: int
    hosts: tuple[str, ...]


class File(Struct, frozen=True):
    """An input as it was when the job was submitted."""

    url: str  # what a worker opens
    name: str  # the path as the user wrote it
    size: int
    version: str  # differs once the file has been changed or replaced
    blocks: tuple[Block, ...] = ()  # empty if unknown
    folder_columns: tuple[FolderColumn, ...] = ()  # of the Hive folders between the named input and the file
    checksum: str = ""  # of its bytes, if the job that wrote it used a cache
    # Set if appends leave its version as it is. Within one generation, its first `size` bytes never change.
    generation: str = ""


class Entry(Struct, frozen=True):
    """What lies at a URL. A directory's version is its identity, or empty if it has none."""

    url: str
    kind: Literal["file", "directory", "dangling link", "pipe or device"]
    size: int = 0
    version: str = ""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def as_file(self, name: str = "") -> File:
        return File(self.url, name or self.url, self.size, self.version)


class Backend(ABC):
    """Serves every URL of one scheme."""

    # Whether an output appears in one step. If not, stray files may lie beside its parts.
    publishes_atomically = True
    connections = 1  # how many requests it is worth making at once

    def canonical(self, url: str) -> str:
        """The canonical form of `url`, which is the same however it was written."""
        scheme, _, path = url.partition("://")
        return f"{scheme}://{path.rstrip('/')}"

    @abstractmethod
    def stat(self, url: str) -> Entry | None:
        """What lies at `url`, if anything."""

    @abstractmethod
    def children(self, url: str) -> list[Entry]:
        """A directory's entries, examined and returned in order of name. Empty if it is missing."""

    def starting_with(self, prefix: str) -> list[str]:
        """The URLs of the entries in one directory that start with this URL."""
        return [entry.url for entry in self.children(split(prefix)[0]) if entry.url.startswith(prefix)]

    @abstractmethod
    def open(self, file: File) -> BinaryIO:
        """A seekable, buffered reader. `range_reader.open_ranged` makes one from range requests."""

    def holds_files(self, url: str) -> bool:
        """Some object stores go on listing a folder after its last object has been deleted."""
        return any(entry.kind != "directory" or self.holds_files(entry.url) for entry in self.children(url))

    def is_seekable(self, file: File) -> bool:
        """False if `open` has to download the whole file."""
        return True

    def locate(self, files: list[File]) -> list[File]:
        """The same files, with their blocks where those are known. May refuse an unreadable one."""
        return files

    def check_replacement(self, url: str) -> None:  # noqa: B027 (most storage cannot tell beforehand)
        """Raise `PermissionError` if the user is known to lack the right to replace this directory."""

    @abstractmethod
    def committer(self, url: str, job_id: str) -> OutputCommitter:
        """The committer for a job's output at the canonical `url`. Touches nothing yet."""

    @abstractmethod
    def replace(self, url: str) -> AbstractContextManager[BinaryIO]:
        """Write or replace one file, making its parents. Where the storage allows, it appears only whole."""

    @abstractmethod
    def remove(self, url: str) -> None:
        """Remove a file, if it is there."""

    def for_each(self, request: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if self.connections == 1 or len(items) < 2:
            return list(map(request, items))
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(self.connections) as pool:
            return list(pool.map(request, items))


def join(directory: str, name: str) -> str:
    return directory + name if directory.endswith("/") or not directory else f"{directory}/{name}"


def split(url: str) -> tuple[str, str]:
    """The directory, with its final slash, and the name."""
    cut = url.rfind("/") + 1
    return url[:cut], url[cut:]


def is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def redacted(url: str) -> str:
    """The URL as a message may show it. On a web server, the query and the user may hold a secret."""
    return re.sub(r"^(\w+://)[^/]*@", r"\1", url.partition("?")[0]) if is_http(url) else url


def staging_url(url: str, job_id: str) -> str:
    """A hidden sibling of the output, with a name short enough for any file system."""
    directory, name = split(url)
    return f"{directory}.{name[:MAX_STAGING_NAME]}.aiomr-{job_id}"


def inner_staging_url(url: str, job_id: str) -> str:
    """A hidden directory inside the output, for an object store, where no directory is ever renamed."""
    return join(url, _INNER_STAGING + job_id)


def draft_url(url: str) -> str:
    """A hidden sibling in which a file is written before it replaces `url`. The name says when it began."""
    directory, name = split(url)
    return f"{directory}.{name}.{int(time.time())}-{os.urandom(4).hex()}.draft"


def is_staging_area(entry: Entry) -> bool:
    return entry.kind == "directory" and entry.name.startswith(_INNER_STAGING)


def discarded(url: str) -> OSError:
    return FileNotFoundError(errno.ENOENT, "The job's staging area has been removed", url)


class InputChanged(DataError):
    """A file is not what the client saw. On a worker that joined later it may just be another file."""


def changed(file: File, how: str = "changed") -> DataError:
    return InputChanged(
        f"{file.name} has {how} since the job was submitted.",
        "Leave inputs as they are while a job runs, and submit it again.",
    )
