"""The store's blocking client, which any number of threads may share.

Trouble with a file is an `OSError` that names its URL, and a coordinator that stays away a `ClusterError`.
"""

import errno
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from aiomr.errors import ClusterError
from aiomr.net.address import Address
from aiomr.net.key import Key
from aiomr.store import limits
from aiomr.store import messages as m
from aiomr.store.line import Line, Lines, Unreachable
from aiomr.store.names import StorePath, new_id

REPLY_TIMEOUT = 30.0
PAUSES = 0.002, 0.5  # the first and the longest
NOTICE_AFTER = 1.0

T = TypeVar("T")


class Client:
    def __init__(self, address: Address, key: Key, worker: str | None = None) -> None:
        """`worker` names the one on which this process runs, whose disk it then prefers."""
        self.address = address
        self.worker = worker
        self.lines = Lines(key)
        self.patience = limits.PATIENCE
        self.on_wait: Callable[[str], None] = lambda reason: None
        self.shunned: dict[str, float] = {}  # when each worker last failed to answer

    def close(self) -> None:
        self.lines.close()

    def stat(self, path: StorePath) -> m.Entry | None:
        return next(iter(self.ask(m.Stat(path), m.Entries).entries), None)

    def entries(self, path: StorePath, recursive: bool = False) -> list[m.Entry]:
        """What a directory holds. Empty for anything else."""

        def read_pages(line: Line) -> list[m.Entry]:
            page = line.ask(m.List(path, recursive), m.Entries, REPLY_TIMEOUT)
            entries: list[m.Entry] = page.entries
            while page.more:
                page = line.receive(m.Entries)
                entries += page.entries
            return entries

        return self._converse(read_pages)

    def make_directories(self, path: StorePath) -> None:
        self.ask(m.MakeDirectories(new_id(), path), m.Ok)

    def rename(self, source: StorePath, target: StorePath, *, replace: bool, parents: bool = False) -> None:
        self.ask(m.Rename(new_id(), source, target, replace, parents), m.Ok)

    def remove(self, path: StorePath) -> None:
        """Remove a file or a whole tree, if it is there."""
        self.ask(m.Remove(new_id(), path), m.Ok)

    def locate(self, files: list[str], first: int = 0, count: int = limits.MAX_CHUNKS) -> m.Located:
        located: m.Located = self.ask(m.Locate(files, first, count), m.Located)
        return located

    def health(self) -> m.Health:
        health: m.Health = self.ask(m.GetHealth(), m.Health)
        return health

    def audit(self, delete_unknown: bool = False) -> m.Findings:
        findings: m.Findings = self.ask(m.Audit(delete_unknown), m.Findings)
        return findings

    def backup(self) -> bytearray:
        return self._converse(
            lambda line: line.receive_data(line.ask(m.Backup(), m.Data, self.patience).size)
        )

    def scrub(self, worker: m.Peer) -> Iterator[m.Scrubbed]:
        """Have a worker verify all its chunks now."""
        try:
            with self.lines.borrow(Address.parse(worker.address)) as line:
                line.send(m.Scrub(), self.patience)
                while (progress := line.receive(m.Scrubbed)).more:
                    yield progress
                yield progress
        except Unreachable as error:
            raise ClusterError(f"Cannot verify the chunks on {worker.name} at {error}.") from None

    def ask(self, request: m.Message, expected: Any) -> Any:
        return self._converse(lambda line: line.ask(request, expected, REPLY_TIMEOUT))

    def persist(self, exchange: Callable[[], T | m.Later]) -> T:
        """Repeat an exchange with the coordinator while it is away, or says to."""
        wait = Wait(self)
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
            if not isinstance(reply, m.Later):
                return reply
            if not wait.again(reply.reason):
                raise OSError(errno.ETIMEDOUT, f"Gave up after {self.patience:g} s: {reply.reason}")

    def _converse(self, talk: Callable[[Line], T]) -> T:
        def exchange() -> T:
            with self.lines.borrow(self.address) as line:
                return talk(line)

        return self.persist(exchange)


class Wait:
    """Growing pauses, up to the client's patience."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._began = time.monotonic()
        self._pause = PAUSES[0]
        self._told = False

    def again(self, reason: str, at_most: float = math.inf) -> bool:
        """Pause, unless it is time to give up."""
        waited = time.monotonic() - self._began
        if waited >= min(self._client.patience, at_most):
            return False
        if waited > NOTICE_AFTER and not self._told:
            self._told = True
            self._client.on_wait(reason)
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, PAUSES[1])
        return True
