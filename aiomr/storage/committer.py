"""The contract of an output committer, which turns the parts of accepted attempts into a job's output."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from msgspec import Struct

from aiomr.storage.owner import Owner


class CommitMessage(Struct, array_like=True):
    """Describes one attempt's part. The committer sets the token, and later finds the part by it."""

    index: int
    attempt: int
    size: int = 0
    token: str = ""


class OutputCommitter(ABC):
    """Keeps one job's parts in a hidden staging area, and then publishes them as its output."""

    @abstractmethod
    def sweep(self) -> None:
        """Discard the staging areas that killed processes have left for this output."""

    @abstractmethod
    def create(self, overwrite: bool, owner: Owner | None) -> None:
        """Make the staging area, and record its owner and whether the job may replace an older output."""

    def is_writable_here(self) -> bool:
        """See `Output.is_writable_here`."""
        return True

    @abstractmethod
    def write(self, commit_message: CommitMessage) -> AbstractContextManager[BinaryIO]:
        """Write a part and fill in its commit message. A failure leaves nothing behind."""

    @abstractmethod
    def publish(self, commit_messages: Sequence[CommitMessage], manifest: dict[str, Any]) -> None:
        """See `Output.publish`. The manifest is complete, and the commit messages are in part order."""

    @abstractmethod
    def discard(self) -> None:
        """See `Output.discard`."""
