"""The receiving side of the shuffle: follows a job's log of finished maps, and fetches their runs.

The runs fetched for one partition are kept in a local file, its spool.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from aiomr.errors import ClusterError
from aiomr.net.address import Address
from aiomr.net.connection import SILENCE_TIMEOUT, Connection
from aiomr.net.disk import RunIO
from aiomr.net.file_transfer import receive_range
from aiomr.net.pool import CONNECTIONS_PER_PEER, ConnectionPool, PeerSemaphores
from aiomr.protocol.messages import FetchRuns, RunFollows, RunMissing
from aiomr.protocol.model import AttemptId, Failure, MapOutput
from aiomr.tasks.assignment import RunLocation

PARALLEL_FETCHES = 16  # for a whole worker
RUNS_PER_REQUEST = 256


class PeerConnections:
    """A worker's connections to other workers, limited both per peer and in total."""

    def __init__(self, pool: ConnectionPool) -> None:
        self.pool = pool
        self.run_io = RunIO()
        self.timeout = SILENCE_TIMEOUT
        self._total_limit = asyncio.Semaphore(PARALLEL_FETCHES)
        self._peer_limits = PeerSemaphores(CONNECTIONS_PER_PEER)

    @asynccontextmanager
    async def borrow(self, address: Address) -> AsyncIterator[Connection]:
        """Takes the per-peer limit first, so that fetches queued for a silent peer delay no others."""
        async with (
            self._peer_limits[address],
            self._total_limit,
            self.pool.borrow(address, self.timeout) as connection,
        ):
            yield connection


class ShuffleFetcher:
    """One job's spools on one worker."""

    def __init__(
        self, job: str, directory: Path, peers: PeerConnections, runs_file: Callable[[int, int], Path]
    ) -> None:
        self.job = job
        self.peers = peers
        self.runs_file = runs_file
        self.outputs: dict[int, MapOutput] = {}
        self._directory = directory
        self._epoch = 0
        self._spools: dict[int, Spool] = {}
        self._wanted: list[int] = []
        self._serial = itertools.count()

    def announce(self, epoch: int, outputs: list[MapOutput]) -> None:
        if epoch > self._epoch:
            self._epoch, self.outputs = epoch, {}
            self.drop_all()
        for output in outputs:
            replaced = self.outputs.get(output.index)
            self.outputs[output.index] = output
            for spool in self._spools.values():
                spool.expect(output, replaced)
        for spool in self._spools.values():
            if spool.readers or spool.partition in self._wanted:
                spool.start_fetches()

    def prefetch(self, partitions: list[int]) -> None:
        """A few spools that are no longer wanted are kept, in case their reducer does come."""
        keep = max(len(partitions), len(self._wanted), 1)
        self._wanted = partitions
        spare = [s for s in self._spools.values() if not s.readers and s.partition not in partitions]
        for spool in spare[:-keep]:
            self.drop(spool)
        for partition in partitions:
            self._spool(partition).start_fetches()

    @contextmanager
    def reading(self, partition: int) -> Iterator["Spool"]:
        spool = self._spool(partition)
        spool.readers += 1
        try:
            yield spool
        finally:
            spool.readers -= 1

    def drop(self, spool: "Spool") -> None:
        if self._spools.get(spool.partition) is spool:
            del self._spools[spool.partition]
        spool.discard()

    def drop_all(self) -> None:
        for spool in list(self._spools.values()):
            self.drop(spool)

    async def close(self) -> None:
        fetches = [fetch for spool in self._spools.values() for fetch in spool.fetches.values()]
        self.drop_all()
        await asyncio.gather(*fetches, return_exceptions=True)

    def _spool(self, partition: int) -> "Spool":
        if partition not in self._spools:
            self._spools[partition] = Spool(self, partition, self._directory / f"{next(self._serial)}.spool")
        return self._spools[partition]


class Spool:
    """One partition's runs. Those of other workers are copied into one file; our own are read in place.

    Within an epoch every attempt of a map has the same output, so a copy outlives the attempt it came from.
    """

    def __init__(self, shuffle: ShuffleFetcher, partition: int, path: Path) -> None:
        self.partition = partition
        self.readers = 0
        self.fetches: dict[str, asyncio.Task[Failure | OSError | None]] = {}  # by the holder's address
        self._shuffle = shuffle
        self._path = path
        self._size = 0
        self._discarded = False
        self._changed = asyncio.Event()  # a fetch has ended, or a run has moved
        self._sources: dict[int, RunLocation] = {}
        self._missing: dict[str, dict[int, MapOutput]] = defaultdict(dict)  # by address, then by map
        for output in shuffle.outputs.values():
            self.expect(output)

    def expect(self, output: MapOutput, replaced: MapOutput | None = None) -> None:
        if replaced:
            self._missing[replaced.address].pop(replaced.index, None)
            self._changed.set()
        if output.index in self._sources:
            return
        own = self._shuffle.runs_file(output.index, output.number)
        if own.exists():
            self._sources[output.index] = RunLocation(output.index, output.number, str(own))
        else:
            self._missing[output.address][output.index] = output

    def start_fetches(self) -> None:
        """Fetch what is missing, in the background."""
        for address, missing in self._missing.items():
            fetch = self.fetches.get(address)
            if missing and not self._discarded and (fetch is None or fetch.done()):
                self.fetches[address] = asyncio.create_task(self._fetch(address))
                self.fetches[address].add_done_callback(lambda _: self._changed.set())

    async def complete(self) -> Failure | None:
        """Fetch all that can be fetched, and return the failure that prevented the rest."""
        self.start_fetches()
        while needed := [self.fetches[a] for a, missing in self._missing.items() if missing]:
            if self._discarded:
                break
            if not all(fetch.done() for fetch in needed):
                self._changed.clear()
                await self._changed.wait()
            elif isinstance(problem := needed[0].result(), OSError):
                raise problem
            elif problem:
                return problem
            else:
                self.start_fetches()
        return Failure("killed") if self._discarded else None

    def sources(self) -> list[RunLocation]:
        return [self._sources[index] for index in sorted(self._sources)]

    def invalidate(self, maps: list[AttemptId]) -> None:
        """Forget runs that a reducer found corrupt, so that they are fetched again."""
        for bad in maps:
            if self._sources.pop(bad.index, None) and (output := self._shuffle.outputs.get(bad.index)):
                self._missing[output.address][output.index] = output

    def discard(self) -> None:
        self._discarded = True
        for fetch in self.fetches.values():
            fetch.cancel()
        try:
            held = self._path.open("rb", buffering=0)
        except OSError:
            self._path.unlink(missing_ok=True)
        else:  # unlink now, and close in a thread: freeing the blocks may take seconds
            self._path.unlink(missing_ok=True)
            asyncio.get_running_loop().run_in_executor(None, held.close)

    async def _fetch(self, address: str) -> Failure | OSError | None:
        peers, missing = self._shuffle.peers, self._missing[address]
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()
            while missing:
                async with peers.borrow(Address.parse(address)) as connection:
                    batch = list(itertools.islice(missing.values(), RUNS_PER_REQUEST))
                    failure = await self._fetch_batch(connection, batch, missing)
                if failure:
                    return failure
        except ClusterError as error:
            return Failure("unreachable", error.message, list(map(self._attempt, missing.values())))
        except OSError as error:
            return error
        return None

    async def _fetch_batch(
        self, connection: Connection, batch: list[MapOutput], missing: dict[int, MapOutput]
    ) -> Failure | None:
        timeout, run_io = self._shuffle.peers.timeout, self._shuffle.peers.run_io
        connection.send(FetchRuns(self._shuffle.job, self.partition, [(o.index, o.number) for o in batch]))
        lost, reason = [], ""
        for output in batch:
            reply = await connection.receive(RunFollows | RunMissing, timeout)
            if isinstance(reply, RunMissing):
                lost.append(self._attempt(output))
                reason = reply.reason
                continue
            offset, self._size = self._size, self._size + reply.size
            await receive_range(connection, self._path, offset, reply.size, timeout, run_io.open)
            if missing.get(output.index) == output:
                del missing[output.index]
                extent = offset, reply.size, reply.records
                self._sources[output.index] = RunLocation(
                    output.index, output.number, str(self._path), extent
                )
        return Failure("bad-run", reason, lost) if lost else None

    def _attempt(self, output: MapOutput) -> AttemptId:
        return AttemptId(self._shuffle.job, "map", output.index, output.number)
