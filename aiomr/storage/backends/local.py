"""Files on this machine, or on a file system that it mounts."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from aiomr.errors import DataError, UsageError
from aiomr.filesystem import sync_path
from aiomr.storage.backend import Entry, File, join, split
from aiomr.storage.buffered_writer import NamedFileIO, closing_writer
from aiomr.storage.committer import OutputCommitter
from aiomr.storage.committers.rename import RenameBackend, RenameCommitter
from aiomr.storage.manifest import SUCCESS, Replaced
from aiomr.storage.owner import Owner

READ_BUFFER = 64 << 10


class LocalBackend(RenameBackend):
    def canonical(self, url: str) -> str:
        return os.path.realpath(url)

    def stat(self, url: str) -> Entry | None:
        try:
            status = os.stat(url)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
            return Entry(url, "dangling link") if os.path.islink(url) else None
        if stat.S_ISREG(status.st_mode):
            # No device number: each host that mounts a shared file system gives it another.
            return Entry(url, "file", status.st_size, f"{status.st_mtime_ns}:{status.st_ino}")
        if stat.S_ISDIR(status.st_mode):
            return Entry(url, "directory", 0, f"{status.st_dev}:{status.st_ino}")
        return Entry(url, "pipe or device")

    def children(self, url: str) -> list[Entry]:
        try:
            names = sorted(os.listdir(url))
        except (FileNotFoundError, NotADirectoryError):
            return []
        directory = join(url, "")
        entries = [entry for name in names if (entry := self.stat(directory + name))]
        if len(entries) < len(names) and SUCCESS in names and not any(e.name == SUCCESS for e in entries):
            raise Replaced(url)  # an output was moved aside, and the parts seen may be the next one's
        return entries

    def starting_with(self, prefix: str) -> list[str]:
        directory, start = split(prefix)
        return [directory + name for name in os.listdir(directory) if name.startswith(start)]

    def open(self, file: File) -> BinaryIO:
        return open(file.url, "rb", buffering=READ_BUFFER)

    def locate(self, files: list[File]) -> list[File]:
        for file in files:
            if not os.access(file.url, os.R_OK):
                self.open(file).close()  # raises, with the reason
        return files

    def committer(self, url: str, job_id: str) -> OutputCommitter:
        return _LocalCommitter(self, url, job_id)

    def make_directories(self, url: str) -> None:
        os.makedirs(url, exist_ok=True)

    @contextmanager
    def create(self, url: str) -> Iterator[BinaryIO]:
        with closing_writer(NamedFileIO(url, "x")) as file:
            yield file

    def rename(self, source: str, target: str) -> None:
        os.rename(source, target)

    def sync(self, urls: Iterable[str]) -> None:
        for url in urls:
            try:
                sync_path(Path(url))
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):  # it cannot be done here
                    raise OSError(error.errno, error.strerror, url) from None

    def remove(self, url: str) -> None:
        with suppress(FileNotFoundError):  # another process may be removing it too
            if stat.S_ISDIR(os.lstat(url).st_mode):
                for name in os.listdir(url):
                    self.remove(join(url, name))
                os.rmdir(url)
            else:
                os.unlink(url)


class _LocalCommitter(RenameCommitter):
    def create(self, overwrite: bool, owner: Owner | None) -> None:
        exists = os.path.isdir(self._url)
        if exists:
            self._require_replaceable()
        super().create(overwrite, owner)
        if exists:
            mode = stat.S_IMODE(os.stat(self._url).st_mode)
            with suppress(OSError):  # not every file system has modes
                os.chmod(self._new, mode)  # a private directory stays private
                os.chmod(self._staging_area, mode)

    def is_writable_here(self) -> bool:
        """The staging area is named after the job, so no other directory can pass for it."""
        if os.access(self._staging_area, os.W_OK) or os.access(self._closed, os.W_OK):
            return True
        try:
            return self._is_published()
        except (OSError, DataError):  # something else lies at the output's path on this host
            return False

    def _require_replaceable(self) -> None:
        if os.path.ismount(self._url) or os.path.samefile(self._url, os.curdir):
            what = "a mount point" if os.path.ismount(self._url) else "the working directory"
            raise UsageError(
                f"The output {self._url} is {what}, which a job cannot replace with its own directory.",
                f"Name a directory inside it, such as {join(self._url, 'out')}.",
            )
        if not os.access(self._url, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), self._url)
