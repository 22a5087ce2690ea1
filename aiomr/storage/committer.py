"""The contract of an output committer, which turns the parts of accepted attempts into a job's output."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from msgspec import Struct

from aiomr.storage.owner import Owner


class Part(Struct, array_like=True):
    """One file that an attempt wrote. The committer sets the token, and later finds the file by it."""

    name: str  # its path in the output, such as day=2026-01-01/part-00000.parquet
    size: int = 0
    token: str = ""
    checksum: str = ""  # of its bytes, once it has been copied to or from a cache


class OutputCommitter(ABC):
    """Keeps one job's parts in a hidden staging area, and then publishes them as its output."""

    @abstractmethod
    def sweep(self) -> None:
        """Discard the staging areas that killed processes have left for this output."""

    @abstractmethod
    def create(self, overwrite: bool, owner: Owner | None) -> None:
        """Make the staging area, and record its owner and whether the job may replace an older output.

        Raises if the storage lacks an ability or a permission that a later step needs.
        """

    def is_writable_here(self) -> bool:
        """See `Output.is_writable_here`."""
        return True

    @abstractmethod
    def write(self, part: Part, readable: bool) -> AbstractContextManager[BinaryIO]:
        """Write a part and fill in its size and token. A failure leaves nothing behind."""

    @abstractmethod
    def open(self, part: Part) -> BinaryIO:
        """A seekable reader of a staged part that was written as `readable`."""

    @abstractmethod
    def publish(self, parts: Sequence[Part], manifest: dict[str, Any]) -> None:
        """See `Output.publish`. The manifest is complete."""

    @abstractmethod
    def discard(self) -> None:
        """See `Output.discard`."""
