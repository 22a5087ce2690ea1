"""What the output committers share: publishing that may be repeated, even by several attempts at once."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from aiomr.errors import DataError
from aiomr.storage import manifest as manifests
from aiomr.storage.backend import Backend, Entry, join
from aiomr.storage.committer import OutputCommitter, Part
from aiomr.storage.manifest import PUBLISHING, SUCCESS, Manifest

B = TypeVar("B", bound=Backend)


class BaseCommitter(OutputCommitter, Generic[B]):
    def __init__(self, backend: B, url: str, job_id: str) -> None:
        self._backend = backend
        self._url = url
        self._job_id = job_id

    def publish(self, parts: Sequence[Part], manifest: Manifest) -> None:
        if not self._is_published():
            try:
                self._put_in_place(parts, manifest)
            except (OSError, DataError):
                if not self._is_published():  # by another attempt, which would explain any failure
                    raise
        self._clear()

    @abstractmethod
    def _put_in_place(self, parts: Sequence[Part], manifest: Manifest) -> None:
        """Make the parts and `_SUCCESS` the output, going on from wherever another attempt stopped."""

    @abstractmethod
    def _clear(self) -> None:
        """Remove the staging area, whether or not the output has been published."""

    def _is_published(self) -> bool:
        try:
            return self._is_ours(self._backend.stat(join(self._url, SUCCESS)))
        except manifests.Replaced:
            return self._is_published()

    def _leftover_marker(self) -> Entry | None:
        """This job's `_PUBLISHING`, if it is still there although the output is whole."""
        if (marker := self._backend.stat(join(self._url, PUBLISHING))) and self._is_published():
            with suppress(manifests.Replaced):
                return marker if self._is_ours(marker) else None
        return None

    def _is_ours(self, entry: Entry | None) -> bool:
        manifest = manifests.load(self._backend, entry)
        return manifest is not None and manifest["job"] == self._job_id
