"""The contract of an output committer, which turns the parts of accepted attempts into a job's output."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from msgspec import Struct


class CommitMessage(Struct, array_like=True):
    """One attempt's part. The token, by which its `Staging` finds it again, is set by that staging."""

    index: int
    attempt: int
    size: int = 0
    token: str = ""


class OutputCommitter(ABC):
    """Where one job's parts wait unseen, and the steps by which they become its output."""

    @abstractmethod
    def create(self, overwrite: bool) -> None:
        """Make the area, and note in it whether the job may replace an older output."""

    @abstractmethod
    def write(self, commit_message: CommitMessage) -> AbstractContextManager[BinaryIO]:
        """Take a part and fill in its receipt. A failure leaves nothing."""

    @abstractmethod
    def publish(self, commit_messages: Sequence[CommitMessage], manifest: dict[str, Any]) -> None:
        """See `Output.publish`. The manifest is complete, and the receipts are in part order."""

    @abstractmethod
    def discard(self) -> None:
        """See `Output.discard`."""
