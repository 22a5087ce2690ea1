"""The rename committer, for any storage that has real directories.

The staging area holds:

    owner               the process without which the job cannot go on, if there is one
    part-00000.5f3a     an attempt's part
    new/                the accepted parts and `_SUCCESS`; made once, and renamed to become the output
    aside/permit        present if the job may replace an older output
    aside/old           that older output, once it has been moved aside

An attempt to publish may be interrupted and resume at any later time. It can do no harm, because each
rename that matters works only once: `new` leaves once, `old` is taken once, and the area itself is
renamed out of reach before anything in it is deleted or put back.
"""

import json
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import BinaryIO

import msgspec

from aiomr.errors import DataError
from aiomr.storage import manifest as manifests
from aiomr.storage import output_checks
from aiomr.storage.backend import (
    MAX_STAGING_NAME,
    Backend,
    Entry,
    discarded,
    draft_url,
    join,
    split,
    staging_url,
)
from aiomr.storage.committer import OutputCommitter, Part
from aiomr.storage.committers.base import BaseCommitter
from aiomr.storage.manifest import SUCCESS, Manifest
from aiomr.storage.owner import Owner


class RenameBackend(Backend):
    """Storage with directories and an atomic rename."""

    @abstractmethod
    def make_directories(self, url: str) -> None:
        """Make a directory and its missing parents."""

    def make_directories_like(self, url: str, model: str) -> None:
        """The same, with the permissions of `model` if that exists and the storage can pass them on."""
        self.make_directories(url)

    def inherit_permissions(self, url: str, replaced: str) -> None:
        """Give a tree the permissions of the one that it is about to replace, if the storage can."""

    @abstractmethod
    def create(self, url: str) -> AbstractContextManager[BinaryIO]:
        """Write a new file, whole or with an error. The caller may close it. Must not make its parent."""

    @abstractmethod
    def rename(self, source: str, target: str) -> None:
        """As in POSIX: a file replaces a file, a directory only an empty one; all else is an `OSError`."""

    @abstractmethod
    def remove(self, url: str) -> None:
        """Remove a file or a whole tree, if it is there."""

    @contextmanager
    def replace(self, url: str) -> Iterator[BinaryIO]:
        self.make_directories(split(url)[0].removesuffix("/"))
        draft = draft_url(url)
        try:
            with self.create(draft) as file:
                yield file
            self.rename(draft, url)
        except BaseException:
            with suppress(OSError):
                self.remove(draft)
            raise

    def sync(self, urls: Iterable[str]) -> None:
        """Make these files and directories survive a power cut, if writing them has not done so already."""

    def committer(self, url: str, job_id: str) -> OutputCommitter:
        return RenameCommitter(self, url, job_id)


class RenameCommitter(BaseCommitter[RenameBackend]):
    def __init__(self, backend: RenameBackend, url: str, job_id: str) -> None:
        super().__init__(backend, url, job_id)
        self._staging_area = staging_url(url, job_id)
        self._closed = f"{self._staging_area}.closed"
        self._new = join(self._staging_area, "new")
        self._old = join(self._staging_area, "aside/old")
        self._permit = join(self._staging_area, "aside/permit")

    def sweep(self) -> None:
        prefix = staging_url(self._url, "")
        for url in self._backend.starting_with(prefix):
            job_id, _, state = url.removeprefix(prefix).partition(".")
            owner = self._owner_of(url)
            # Long names share a prefix. A closed area may have lost its owner's note already.
            is_ours = owner.output == self._url if owner else len(split(self._url)[1]) < MAX_STAGING_NAME
            if is_ours and (state == "closed" or (not state and owner and owner.has_ended())):
                RenameCommitter(self._backend, self._url, job_id).discard()

    def _owner_of(self, area: str) -> Owner | None:
        with suppress(FileNotFoundError, ValueError, msgspec.ValidationError):  # it is being made or removed
            if note := self._backend.stat(join(area, "owner")):
                with self._backend.open(note.as_file()) as file:
                    return msgspec.convert(json.load(file), Owner)
        return None

    def create(self, overwrite: bool, owner: Owner | None) -> None:
        self._backend.make_directories_like(self._new, self._url)
        if owner:
            with self._backend.create(join(self._staging_area, "owner")) as file:
                file.write(json.dumps(msgspec.structs.asdict(owner)).encode())  # a path may not be UTF-8
        if overwrite:
            self._backend.make_directories(join(self._staging_area, "aside"))
            with self._backend.create(self._permit):
                pass

    @contextmanager
    def write(self, part: Part, readable: bool) -> Iterator[BinaryIO]:
        part.token = f"{split(part.name)[1].partition('.')[0]}.{os.urandom(6).hex()}"
        url = join(self._staging_area, part.token)
        try:
            with self._backend.create(url) as file:
                yield file
            written = self._backend.stat(url)
            if written is None:
                raise discarded(url)
            part.size = written.size
        except BaseException:
            with suppress(OSError):
                self._backend.remove(url)
            raise

    def open(self, part: Part) -> BinaryIO:
        url = join(self._staging_area, part.token)
        if (entry := self._backend.stat(url)) is None or entry.size != part.size:
            raise output_checks.lost_part(self._url, part.name, part.size)
        return self._backend.open(entry.as_file(part.name))

    def discard(self) -> None:
        backend, closed = self._backend, self._closed
        try:
            backend.rename(self._staging_area, closed)
        except OSError:
            if backend.stat(join(self._staging_area, "new")):
                raise
            backend.remove(self._staging_area)  # at most an attempt's leftover files
        old = backend.stat(join(closed, "aside/old"))
        if old and old.kind == "directory":
            if backend.stat(join(closed, "new")):
                self._restore_old_output(old.url)
            backend.sync([split(self._url)[0]])  # the rename must not be lost once the old files are
        backend.remove(closed)

    def _put_in_place(self, parts: Sequence[Part], manifest: Manifest) -> None:
        self._assemble(parts, manifest)
        try:
            self._move_old_output_aside(parts)
        except manifests.Replaced:  # another attempt has just moved it
            self._move_old_output_aside(parts)
        self._backend.rename(self._new, self._url)

    def _clear(self) -> None:
        self.discard()

    def _assemble(self, parts: Sequence[Part], manifest: Manifest) -> None:
        backend = self._backend
        if backend.stat(self._new) is None:
            raise output_checks.lost_staging_area(self._url, self._staging_area)
        # Twice, since another attempt may replace a folder, while it is empty, just as a part moves in.
        if (missing := self._move_in(parts)) and (missing := self._move_in(missing)):
            raise output_checks.lost_part(self._url, missing[0].name, missing[0].size)
        draft = join(self._staging_area, f"{SUCCESS}.{os.urandom(4).hex()}")
        with backend.create(draft) as file:
            file.write(manifests.encode(manifest))
        backend.rename(draft, join(self._new, SUCCESS))

    def _move_in(self, parts: Sequence[Part]) -> list[Part]:
        """Move the parts to their places in `new`, and return those that are not there afterwards."""

        def move(part: Part) -> None:
            with suppress(FileNotFoundError):  # moved already, or lost
                self._backend.rename(join(self._staging_area, part.token), join(self._new, part.name))

        if folders := manifests.folders_of(part.name for part in parts):
            self._make_folders(folders)
        self._backend.for_each(move, parts)
        sizes = {name: entry.size for name, entry in self._assembled(parts).items()}
        return [part for part in parts if sizes.get(part.name) != part.size]

    def _make_folders(self, folders: list[str]) -> None:
        """They are made elsewhere and moved in, since making them in place could bring `new` back."""
        backend = self._backend
        draft = join(self._staging_area, f"folders.{os.urandom(4).hex()}")
        try:
            backend.for_each(backend.make_directories, [join(draft, folder) for folder in folders])
            for top in (folder for folder in folders if "/" not in folder):
                try:
                    backend.rename(join(draft, top), join(self._new, top))
                except OSError:
                    if backend.stat(join(self._new, top)) is None:
                        raise
        finally:
            if backend.stat(self._new) is None:  # the job is over, and this attempt made the area again
                backend.remove(draft)
                self.discard()

    def _assembled(self, parts: Sequence[Part]) -> dict[str, Entry]:
        names = (part.name for part in parts)
        return manifests.contents(self._backend, self._new, self._backend.children(self._new), names)

    def _move_old_output_aside(self, parts: Sequence[Part]) -> None:
        backend = self._backend
        overwrite = backend.stat(self._permit) is not None
        output_checks.replaceable_files(backend, self._url, overwrite)
        backend.inherit_permissions(self._new, self._url)
        if not overwrite:
            return
        if replaces := bool(backend.children(self._url)):
            backend.sync([*(entry.url for entry in self._assembled(parts).values()), self._new])
        try:
            # With no older output the permit is moved instead, so that `old` exists either way.
            backend.rename(self._url if replaces else self._permit, self._old)
        except OSError:
            if backend.stat(self._old) is None:
                raise
        old = backend.stat(self._old)
        try:
            if old and old.kind == "directory":
                output_checks.older_files(backend, self._old, overwrite)
        except output_checks.OutputConflict as error:
            self.discard()
            raise DataError(
                f"The output {self._url} gained files that aiomr did not write, so it was not replaced.",
                error.hint,
            ) from None

    def _restore_old_output(self, old: str) -> None:
        """Restore the older output: in its place, or beside it if something else has taken that."""
        with suppress(FileNotFoundError):  # another process has restored it
            try:
                self._backend.rename(old, self._url)
            except OSError:
                if self._backend.stat(self._url) is None:
                    raise
                self._backend.rename(old, f"{self._url}.before-{self._job_id}")
