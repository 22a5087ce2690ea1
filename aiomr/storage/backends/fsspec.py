"""Any other URL that fsspec knows, such as `gs://`, `abfs://`, `hf://` and `https://`."""

import errno
import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import fsspec

from aiomr.errors import UsageError
from aiomr.storage.backend import Entry, File, is_http, join, redacted, split
from aiomr.storage.buffered_writer import closing_writer
from aiomr.storage.committer import OutputCommitter
from aiomr.storage.committers.copy import CopyBackend
from aiomr.storage.output_checks import whole_bucket
from aiomr.storage.range_reader import open_ranged

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# The details that differ once a file has been replaced, under the names that file systems give them.
_VERSION_KEYS = "generation", "etag", "ETag", "blob_id", "Last-Modified", "mtime", "LastModified", "created"


class FsspecBackend(CopyBackend):
    """Credentials and endpoints come from fsspec's own configuration, in each process."""

    connections = 8
    _options: dict[str, Any] = {"use_listings_cache": False}

    def stat(self, url: str) -> Entry | None:
        try:
            with self._using(url) as (fs, path):
                return _entry(url, fs.info(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def children(self, url: str) -> list[Entry]:
        try:
            with self._using(url) as (fs, path):
                listed = {info["name"].strip("/"): info for info in fs.ls(path, detail=True)}
        except (FileNotFoundError, NotADirectoryError):
            return []
        listed.pop(path.strip("/"), None)  # a file lists as itself, and so does a console's folder marker
        return [_entry(join(url, split(name)[1]), listed[name]) for name in sorted(listed)]

    def open(self, file: File) -> BinaryIO:
        def fetch(start: int, end: int) -> io.BytesIO:
            with self._using(file.url) as (fs, path):
                data = fs.cat_file(path, start=start, end=end)
            if len(data) > end - start:
                raise _os_error(errno.EIO, "The server ignored a range request", file.url)
            return io.BytesIO(data)

        return open_ranged(file, fetch)

    def locate(self, files: list[File]) -> list[File]:
        for file in files:
            if "?" in file.url or "#" in file.url:
                with self._using(file.url):
                    pass
        return files

    def committer(self, url: str, job_id: str) -> OutputCommitter:
        with self._using(url) as (_, path):
            if "/" not in path.rstrip("/"):
                raise whole_bucket(url)
        return super().committer(url, job_id)

    @contextmanager
    def create(self, url: str) -> Iterator[BinaryIO]:
        with self._using(url) as (fs, path):
            try:
                target = fs.open(path, "wb")
            except FileNotFoundError:  # the store has directories of its own
                fs.makedirs(fs._parent(path), exist_ok=True)
                target = fs.open(path, "wb")
        try:
            with closing_writer(_Writer(target, url)) as file:
                yield file
        finally:
            with _as_os_error(url):
                target.close()

    def copy(self, source: str, target: str) -> None:
        with self._using(source) as (fs, source_path), self._using(target) as (_, target_path):
            try:
                fs.cp_file(source_path, target_path)
            except FileNotFoundError:
                fs.info(source_path)  # raises, unless it is the target's directory that is missing
                fs.makedirs(fs._parent(target_path), exist_ok=True)
                fs.cp_file(source_path, target_path)

    def remove(self, url: str) -> None:
        with suppress(FileNotFoundError), self._using(url) as (fs, path):
            fs.rm_file(path)

    def prune(self, url: str) -> None:
        if self.stat(url) and not self.children(url):
            with suppress(OSError), self._using(url) as (fs, path):
                fs.rmdir(path)

    @contextmanager
    def _using(self, url: str) -> Iterator[tuple[Any, str]]:
        """The file system of a URL, which fsspec keeps for each process, and the path in it."""
        with _as_os_error(url):
            fs, path = fsspec.core.url_to_fs(url, **self._options)
            if (odd := re.search("[?#].*", url, re.DOTALL)) and odd[0].rstrip("/") not in path:
                raise FileNotFoundError("Its file system takes the ? or # in this name for something else")
            yield fs, path


class HTTPBackend(FsspecBackend):
    """Each URL is one file. A web server has no directories, and cannot be written to."""

    _options = {"headers": {"Accept-Encoding": "identity"}}  # sizes and ranges count the file's own bytes

    def stat(self, url: str) -> Entry | None:
        try:
            with self._using(url) as (fs, path):
                info = fs.info(path)
        except FileNotFoundError as error:  # fsspec reports every failure as this
            cause = error.__context__.__cause__ if error.__context__ else None
            if getattr(cause, "status", None) in (404, 410):
                return None
            raise _os_error(errno.EIO, str(cause or "The server gave no answer"), url) from None
        if info["size"] is None:
            raise UsageError(
                f"The server does not tell the size of {redacted(url)}.",
                "Download it first, or pipe it in: curl URL | aiomr submit job.py -",
            )
        return _entry(url, info)

    def children(self, url: str) -> list[Entry]:
        return []

    def is_seekable(self, file: File) -> bool:
        with self._using(file.url) as (fs, path), fs.open(path, size=file.size, cache_type="none") as source:
            try:
                source.seek(1)
                source.read(1)
            except ValueError:  # the server has no range requests
                return False
        return True

    def open(self, file: File) -> BinaryIO:
        if file.size > 1 and self.is_seekable(file):
            return super().open(file)
        copy = tempfile.TemporaryFile(prefix="aiomr-")  # noqa: SIM115 (the caller closes it)
        with self._using(file.url) as (fs, path), fs.open(path, block_size=0) as source:
            shutil.copyfileobj(source, copy)
        if copy.tell() != file.size:
            raise _os_error(errno.EIO, f"The server sent {copy.tell():,} of {file.size:,} bytes", file.url)
        copy.seek(0)
        return copy

    def locate(self, files: list[File]) -> list[File]:
        """A query may hold a secret, and would hide the ending that tells the compression."""
        return [File(file.url, redacted(file.name), file.size, file.version) for file in files]

    def committer(self, url: str, job_id: str) -> OutputCommitter:
        raise UsageError(
            f"The output {redacted(url)} is on a web server, which can only be read.", "Choose another."
        )


class _Writer(io.RawIOBase):
    """Leaves the closing of fsspec's file, which sends its last block, to `create`."""

    def __init__(self, target: Any, url: str) -> None:
        self.name = url
        self._target = target
        self._size = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: "ReadableBuffer", /) -> int:
        block = bytes(data)
        with _as_os_error(self.name):
            self._target.write(block)
        self._size += len(block)
        return len(block)


def _entry(url: str, info: dict[str, Any]) -> Entry:
    if info["type"] == "directory":
        return Entry(url, "directory")
    version = next((str(info[key]).strip('"') for key in _VERSION_KEYS if info.get(key)), "")
    return Entry(url, "file", int(info["size"]), version)


@contextmanager
def _as_os_error(url: str) -> Iterator[None]:
    """Each file system raises the errors of its own client library."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno and "://" in str(error.filename):
            raise
        codes = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}
        code = next((code for kind, code in codes.items() if isinstance(error, kind)), errno.EIO)
        problem = f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(": .")
        if isinstance(error, NotImplementedError):
            problem = "Its file system cannot write, copy and delete files"
        raise _os_error(code, problem, url) from (None if is_http(url) else error)


def _os_error(code: int, problem: str, url: str) -> OSError:
    """An HTTP client's message may hold the URL as it was given, quoted, or redirected."""
    if is_http(url):
        problem = re.sub(r"\?\S*[^\s'\"]", "", problem.replace(url, redacted(url)))
    return OSError(code, problem, redacted(url))
