"""The store's blocking client, which any number of threads may share.

Trouble with a file is an `OSError` that names its URL, and a coordinator that stays away a `ClusterError`.
"""

import errno
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from aiomr.dfs import limits
from aiomr.dfs import protocol as m
from aiomr.dfs.access import ModeChange
from aiomr.dfs.client.connection import BlockingConnection, BlockingPool, Unreachable, as_exception
from aiomr.dfs.paths import StorePath, new_id
from aiomr.errors import ClusterError
from aiomr.net.address import Address
from aiomr.net.cluster_key import Key
from aiomr.protocol.users import current_user

REPLY_TIMEOUT = 30.0
PAUSES = 0.002, 0.5  # the first and the longest
NOTICE_AFTER = 1.0

T = TypeVar("T")


class DfsClient:
    def __init__(self, address: Address, key: Key, worker: str | None = None) -> None:
        """`worker` names the one on which this process runs, whose disk it then prefers."""
        self.address = address
        self.worker = worker
        self.connections = BlockingPool(key, relay=None if worker else address)
        self.retry_timeout = limits.RETRY_TIMEOUT
        self.on_wait: Callable[[str], None] = lambda reason: None
        self.failed_at: dict[str, float] = {}  # when each worker last failed to answer

    def close(self) -> None:
        self.connections.close()

    def stat(self, path: StorePath) -> m.FileStatus | None:
        return next(iter(self.ask(m.Stat(path), m.Listing).entries), None)

    def entries(
        self, path: StorePath, recursive: bool = False, on_refusal: Callable[[OSError], None] | None = None
    ) -> list[m.FileStatus]:
        """What a directory holds. Empty for anything else.

        The error for a directory below that the user may not list is raised, or else given to `on_refusal`.
        """

        def read_pages(connection: BlockingConnection) -> list[m.Listing]:
            pages = [ask_coordinator(connection, m.List(path, recursive), m.Listing)]
            while pages[-1].more:
                pages.append(connection.receive(m.Listing))
            return pages

        pages = self._with_coordinator(read_pages)
        for refusal in (as_exception(error) for page in pages for error in page.refusals):
            if not on_refusal:
                raise refusal
            on_refusal(refusal)
        return [entry for page in pages for entry in page.entries]

    def make_directories(self, path: StorePath, like: StorePath | None = None) -> None:
        self.ask(m.MakeDirectories(new_id(), path, like), m.Ok)

    def rename(self, source: StorePath, target: StorePath, *, replace: bool, parents: bool = False) -> None:
        self.ask(m.Rename(new_id(), source, target, replace, parents), m.Ok)

    def remove(self, path: StorePath) -> None:
        """Remove a file or a whole tree, if it is there."""
        self.ask(m.Remove(new_id(), path), m.Ok)

    def check_removal(self, path: StorePath, *, replace: bool) -> None:
        self.ask(m.CheckRemoval(path, replace), m.Ok)

    def set_access(
        self,
        path: StorePath,
        recursive: bool,
        mode: ModeChange | None = None,
        owner: str = "",
        group: str = "",
    ) -> None:
        self.ask(m.SetAccess(new_id(), path, recursive, mode, owner, group), m.Ok)

    def inherit_access(self, path: StorePath, replaced: StorePath) -> None:
        self.ask(m.InheritAccess(new_id(), path, replaced), m.Ok)

    def locate(self, files: list[str], offset: int = 0, count: int = sys.maxsize) -> m.Located:
        located: m.Located = self.ask(m.Locate(files, offset, count), m.Located)
        return located

    def health(self) -> m.Health:
        health: m.Health = self.ask(m.GetHealth(), m.Health)
        return health

    def run_fsck(self, delete_unknown: bool = False) -> m.FsckReport:
        report: m.FsckReport = self.ask(m.Fsck(delete_unknown), m.FsckReport)
        return report

    def backup(self) -> bytearray:
        return self._with_coordinator(
            lambda connection: connection.receive_data(
                ask_coordinator(connection, m.Backup(), m.Data, self.retry_timeout).size
            )
        )

    def scrub(self, worker: m.Peer) -> Iterator[m.Scrubbed]:
        """Have a worker verify all its chunks now."""
        try:
            with self.connections.borrow(Address.parse(worker.address)) as connection:
                connection.send(m.Scrub(), self.retry_timeout)
                while (progress := connection.receive(m.Scrubbed)).more:
                    yield progress
                yield progress
        except Unreachable as error:
            raise ClusterError(f"Cannot verify the chunks on {worker.name} at {error}.") from None

    def ask(self, request: m.NamespaceRequest, expected: Any) -> Any:
        return self._with_coordinator(lambda connection: ask_coordinator(connection, request, expected))

    def with_retries(self, exchange: Callable[[], T | m.RetryLater]) -> T:
        """Repeat an exchange while the coordinator is unreachable or answers RetryLater."""
        wait = Backoff(self)
        while True:
            try:
                reply = exchange()
            except Unreachable as error:
                if not wait.again(f"cannot reach the coordinator at {error}"):
                    raise ClusterError(
                        f"Cannot reach the coordinator at {error}.",
                        "Check that it is running, and the address.",
                    ) from None
                continue
            if not isinstance(reply, m.RetryLater):
                return reply
            if not wait.again(reply.reason):
                raise OSError(errno.ETIMEDOUT, f"Gave up after {self.retry_timeout:g} s: {reply.reason}")

    def _with_coordinator(self, action: Callable[[BlockingConnection], T]) -> T:
        def exchange() -> T:
            with self.connections.borrow(self.address) as connection:
                return action(connection)

        return self.with_retries(exchange)


def ask_coordinator(
    connection: BlockingConnection, request: m.NamespaceRequest, expected: Any, timeout: float = REPLY_TIMEOUT
) -> Any:
    return connection.ask(m.DfsRequest(current_user(), request), expected, timeout)


class Backoff:
    """Exponential backoff, until the client's retry timeout."""

    def __init__(self, client: DfsClient) -> None:
        self._client = client
        self._began = time.monotonic()
        self._pause = PAUSES[0]
        self._notified = False

    def again(self, reason: str, at_most: float = math.inf) -> bool:
        """Pause, unless it is time to give up."""
        waited = time.monotonic() - self._began
        if waited >= min(self._client.retry_timeout, at_most):
            return False
        if waited > NOTICE_AFTER and not self._notified:
            self._notified = True
            self._client.on_wait(reason)
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, PAUSES[1])
        return True
