"""The copy committer, for object stores that are reached through fsspec, which offers no conditional writes.

The staging area holds:

    state       the owner, and whether the job may overwrite
    plan        the parts to publish and the files that they replace, once publishing has begun
    staged.ID   an attempt's part, which the store copies to its place

Publishing may be interrupted at any step and repeated. A late copy does no harm, because its source is
deleted when the job ends. A deletion first checks that the job is still unpublished, but the store cannot
refuse one that was held up between that check and its arrival.
"""

import errno
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import BinaryIO, TypeVar

import msgspec

from aiomr.errors import DataError
from aiomr.storage import manifest as manifests
from aiomr.storage import output_checks
from aiomr.storage.backend import Backend, File, discarded, inner_staging_url, is_staging_area, join
from aiomr.storage.committer import OutputCommitter, Part
from aiomr.storage.committers.base import BaseCommitter
from aiomr.storage.manifest import PUBLISHING, SUCCESS, Manifest
from aiomr.storage.owner import Owner
from aiomr.storage.retries import tries

T = TypeVar("T")


class CopyBackend(Backend):
    """Storage that can write, copy and delete single files, and no more."""

    publishes_atomically = False

    @abstractmethod
    def create(self, url: str) -> AbstractContextManager[BinaryIO]:
        """Write or replace a file. The caller may close it."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None:
        """Copy a file within the store, replacing the target. The copy may be finished only later."""

    @abstractmethod
    def prune(self, url: str) -> None:
        """Remove a directory if it is empty, where the store has directories of its own."""

    def replace(self, url: str) -> AbstractContextManager[BinaryIO]:
        return self.create(url)

    def committer(self, url: str, job_id: str) -> OutputCommitter:
        return CopyCommitter(self, url, job_id)


class _State(msgspec.Struct):
    overwrite: bool
    owner: Owner | None


class _Plan(msgspec.Struct):
    parts: list[Part]
    replaces: list[str]
    publishing: str  # the staged files of the two manifests
    success: str


class CopyCommitter(BaseCommitter[CopyBackend]):
    def __init__(self, backend: CopyBackend, url: str, job_id: str) -> None:
        super().__init__(backend, url, job_id)
        self._staging_area = inner_staging_url(url, job_id)

    def sweep(self) -> None:
        for area in filter(is_staging_area, self._backend.children(self._url)):
            other = CopyCommitter(self._backend, self._url, area.name.partition("-")[2])
            if (state := other._read("state", _State)) and state.owner and state.owner.has_ended():
                other.discard()

    def create(self, overwrite: bool, owner: Owner | None) -> None:
        probe = self._staged("probe")
        with self._backend.create(probe) as file:
            file.write(msgspec.json.encode(_State(overwrite, owner)))
        try:
            self._backend.copy(probe, self._staged("state"))
            self._backend.remove(probe)
        except OSError:
            with suppress(OSError):
                self._clear()
            raise

    @contextmanager
    def write(self, part: Part, readable: bool) -> Iterator[BinaryIO]:
        self._require_staging_area()
        part.token = f"staged.{os.urandom(8).hex()}"
        url = self._staged(part.token)
        try:
            with self._backend.create(url) as file:
                yield file
            self._require_staging_area()
            if (written := self._backend.stat(url)) is None:
                raise discarded(url)
            part.size = written.size
        except BaseException:
            with suppress(OSError):
                self._backend.remove(url)
                self._backend.prune(self._staging_area)
            raise

    def open(self, part: Part) -> BinaryIO:
        return self._backend.open(File(self._staged(part.token), part.name, part.size, ""))

    def discard(self) -> None:
        """Once there is a plan the older output may be partly gone, so this finishes publishing instead."""
        if (plan := self._read("plan", _Plan)) and not self._is_published():
            with suppress(DataError, FileNotFoundError):  # `_PUBLISHING` tells readers that it is not whole
                self._apply(plan)
        self._clear()

    def _put_in_place(self, parts: Sequence[Part], manifest: Manifest) -> None:
        self._apply(self._agreed_plan(parts, manifest))

    def _agreed_plan(self, parts: Sequence[Part], manifest: Manifest) -> _Plan:
        try:
            return self._read("plan", _Plan) or self._make_plan(parts, manifest)
        except DataError:
            if plan := self._read("plan", _Plan):  # another attempt was faster
                return plan
            raise

    def _stage(self, data: bytes) -> str:
        with self.write(part := Part(""), readable=True) as file:
            file.write(data)
        return part.token

    def _make_plan(self, parts: Sequence[Part], manifest: Manifest) -> _Plan:
        """Check all that can be checked while the older output is still untouched."""
        if (state := self._read("state", _State)) is None:
            raise output_checks.lost_staging_area(self._url, self._staging_area)
        sizes = {entry.name: entry.size for entry in self._backend.children(self._staging_area)}
        for part in parts:
            if sizes.get(part.token) != part.size:
                raise output_checks.lost_part(self._url, part.name, part.size)
        older = list(output_checks.replaceable_files(self._backend, self._url, state.overwrite))
        marker = manifests.encode(manifest | {"replaces": older})
        plan = _Plan(list(parts), older, self._stage(marker), self._stage(manifests.encode(manifest)))
        self._backend.copy(self._staged(self._stage(msgspec.json.encode(plan))), self._staged("plan"))
        return plan

    def _apply(self, plan: _Plan) -> None:
        backend, names = self._backend, [part.name for part in plan.parts]
        surplus = sorted(set(plan.replaces) - {SUCCESS, PUBLISHING, *names})
        self._require_unpublished()
        backend.copy(self._staged(plan.publishing), join(self._url, PUBLISHING))
        if SUCCESS in plan.replaces:
            self._delete_older(SUCCESS)
        backend.for_each(self._delete_older, surplus)
        for folder in sorted(set(manifests.folders_of(surplus)) - set(manifests.folders_of(names)))[::-1]:
            backend.prune(join(self._url, folder))
        backend.for_each(self._copy_into_place, plan.parts)
        self._require_unpublished()
        backend.copy(self._staged(plan.success), join(self._url, SUCCESS))

    def _delete_older(self, name: str) -> None:
        self._require_unpublished()
        self._backend.remove(join(self._url, name))

    def _copy_into_place(self, part: Part) -> None:
        url = join(self._url, part.name)
        self._backend.copy(self._staged(part.token), url)
        for _ in tries():
            if (entry := self._backend.stat(url)) and entry.size == part.size:
                return
        raise output_checks.lost_part(self._url, part.name, part.size)

    def _clear(self) -> None:
        backend = self._backend
        for name in "state", "plan":  # first, so that no attempt adds a file after the listing
            backend.remove(self._staged(name))
        backend.for_each(backend.remove, [entry.url for entry in backend.children(self._staging_area)])
        backend.prune(self._staging_area)
        if marker := self._leftover_marker():
            backend.remove(marker.url)

    def _require_unpublished(self) -> None:
        self._require_staging_area()
        if self._is_published():
            raise OSError(errno.EEXIST, "Another attempt has published it", self._url)

    def _require_staging_area(self) -> None:
        if not self._backend.stat(self._staged("state")):
            raise discarded(self._staging_area)

    def _staged(self, name: str) -> str:
        return join(self._staging_area, name)

    def _read(self, name: str, kind: type[T]) -> T | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):  # it is being made or removed
            if note := self._backend.stat(self._staged(name)):
                with self._backend.open(note.as_file()) as file:
                    return msgspec.json.decode(file.read(), type=kind)
        return None
