"""Writing files. Nothing is visible until `commit`, which makes a file, a tree or an append appear."""

import errno
import io
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from aiomr.dfs import limits, paths
from aiomr.dfs import protocol as m
from aiomr.dfs.chunks import format as chunk_format
from aiomr.dfs.client.client import Backoff, DfsClient, ask_coordinator
from aiomr.dfs.client.connection import BlockingConnection, Unreachable
from aiomr.dfs.paths import StorePath
from aiomr.errors import ClusterError
from aiomr.net.address import Address

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

ABANDON_TIMEOUT = 2.0


def check_count(entries: int, name: str) -> None:
    if entries > limits.MAX_UPLOAD:
        text = f"One put takes at most {limits.MAX_UPLOAD:,} files and directories. Put it in parts"
        raise OSError(errno.E2BIG, text, name)


class Upload:
    """Leaving the `with` block without a commit abandons it. Threads may store chunks concurrently."""

    def __init__(
        self,
        client: DfsClient,
        destination: m.Destination,
        files: Sequence[StorePath] = ((),),
        directories: Sequence[StorePath] = (),
    ) -> None:
        """The paths are relative to the destination, which is itself `()`."""
        self.url = paths.url_of(destination.path)
        check_count(len(files) + len(directories), self.url)
        for path in *directories, *files:
            paths.check(destination.path + path)
        self._client = client
        self._destination = destination
        self._directories = sorted(directories)
        self._ids = {path: paths.new_file_id(destination.path) for path in files}
        self._sizes = dict.fromkeys(files, 0)
        # The coordinator treats the closing of this connection as the writer's death.
        self._connection: BlockingConnection | None = None
        self._lock = threading.Lock()
        self._open = False

    def __enter__(self) -> Self:
        try:
            self.chunk_size: int = self._ask(
                m.Begin(list(self._ids.values()), self._destination), m.Begun
            ).chunk_size
        except BaseException:
            self.__exit__()
            raise
        self._open = True
        return self

    def __exit__(self, *_: object) -> None:
        was_open, self._open = self._open, False
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            if was_open and connection.is_reusable:
                with suppress(Unreachable, OSError, ClusterError):
                    ask_coordinator(connection, m.Abandon(list(self._ids.values())), m.Ok, ABANDON_TIMEOUT)
            self._client.connections.give_back(connection)

    def check_size(self, path: StorePath, size: int) -> None:
        if size > limits.MAX_CHUNKS * self.chunk_size:
            text = (
                f"A put or an append writes at most {limits.MAX_CHUNKS:,} chunks to a file. "
                "Split it, or start the coordinator with a larger --chunk-size"
            )
            raise OSError(errno.EFBIG, text, paths.url_of(self._destination.path + path))

    def store(self, path: StorePath, index: int, data: chunk_format.Buffer) -> None:
        """Put one chunk on as many workers as should and can have it, and wait until it is durable."""
        url = paths.url_of(self._destination.path + path)
        self.check_size(path, index * self.chunk_size + len(data))
        chunk, wait = paths.chunk_id(self._ids[path], index), Backoff(self._client)
        while not (outcome := self._replicate(chunk, data)).stored:
            reasons = *outcome.refused.values(), *outcome.unreachable.values()
            faults = "; ".join(reason for reason in reasons if reason != m.NO_ROOM)
            if not faults:
                if not wait.again("no worker has room", limits.ROOM_WAIT):
                    raise OSError(errno.ENOSPC, "No worker has room for it", url)
            elif not outcome.unreachable or not wait.again(faults):
                raise OSError(errno.EIO, f"No worker could store it: {faults}", url)
        with self._lock:
            self._sizes[path] += len(data)

    def commit(self) -> None:
        items = [m.Item(path) for path in self._directories]
        items += [m.Item(path, file, self._sizes[path]) for path, file in self._ids.items()]
        try:
            self._ask(m.Commit(paths.new_id(), self._destination, items, self.chunk_size, time.time()), m.Ok)
        except ClusterError as error:
            if not self._destination.append:
                raise
            raise ClusterError(
                f"{error.message} The append to {self.url} may or may not have landed.",
                "Once the coordinator is back, look at the file before you repeat the append.",
            ) from None
        self._open = False

    def _replicate(self, chunk: str, data: chunk_format.Buffer) -> m.Written:
        """Try each worker at most once."""
        total = m.Written([], {}, {})
        while True:
            if not self._open:
                raise OSError(errno.ECANCELED, "The upload has ended", self.url)
            failed = [*total.refused, *total.unreachable]
            place = m.Place(chunk, len(data), self._client.worker, total.stored, failed)
            if not (peers := self._ask(place, m.WritePipeline).peers):
                return total
            written = self._send(chunk, data, peers)
            total.stored.extend(written.stored)
            total.refused.update(written.refused)
            total.unreachable.update(written.unreachable)
            if len(written.stored) == len(peers):
                return total

    def _send(self, chunk: str, data: chunk_format.Buffer, peers: list[m.Peer]) -> m.Written:
        first, *rest = peers
        try:
            with self._client.connections.borrow(Address.parse(first.address)) as connection:
                connection.send(m.WriteChunk(chunk, len(data), rest), limits.WRITE_TIMEOUT * len(peers))
                for batch in chunk_format.add_checksums(chunk, data):
                    connection.send_data(batch)
                written: m.Written = connection.receive(m.Written)
        except Unreachable as error:
            return m.Written([], {}, {first.id: f"cannot reach {first.name} at {error}"})
        if first.id not in (*written.stored, *written.refused):  # another worker has taken over its port
            written.unreachable[first.id] = f"{first.name} is no longer at {first.address}"
        return written

    def _ask(self, request: m.NamespaceRequest, expected: Any) -> Any:
        def exchange() -> Any:
            with self._lock:
                if self._connection and not self._connection.is_reusable:
                    self._connection.close()
                    self._connection = None
                if self._connection is None:
                    self._connection = self._client.connections.take(self._client.address)
                    if self._open:
                        ask_coordinator(self._connection, m.Resume(list(self._ids.values())), m.Ok)
                return ask_coordinator(self._connection, request, expected | m.RetryLater)

        try:
            return self._client.with_retries(exchange)
        except OSError as error:
            error.filename = error.filename or self.url
            raise


class DfsWriter(io.RawIOBase):
    """The one file of an upload. It holds a chunk in memory, to send it again if a worker fails."""

    def __init__(self, upload: Upload) -> None:
        self.name = upload.url
        self._upload = upload
        self._pending = bytearray()
        self._stored = 0  # chunks

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._stored * self._upload.chunk_size + len(self._pending)

    def write(self, data: "ReadableBuffer", /) -> int:
        if len(self._pending) == self._upload.chunk_size:
            self._store()
        taken = memoryview(data).cast("B")[: self._upload.chunk_size - len(self._pending)]
        self._pending += taken
        return len(taken)

    def commit(self) -> None:
        """May follow `close`."""
        if self._pending:
            self._store()
        self._upload.commit()

    def _store(self) -> None:
        self._upload.store((), self._stored, self._pending)
        self._pending = bytearray()
        self._stored += 1
