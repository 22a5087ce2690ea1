"""The worker daemon: keeps a session with the coordinator, and answers its peers."""

import asyncio
import logging
import os
import socket
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from aiomr.dfs.chunks.service import ChunkService
from aiomr.dfs.protocol import ChunkRequest
from aiomr.errors import ClusterError
from aiomr.net.address import Address
from aiomr.net.background import BackgroundTasks
from aiomr.net.connection import Connection, Disconnected, Rejected
from aiomr.net.endpoints import Listener, dial
from aiomr.net.key import Key
from aiomr.net.pool import ConnectionPool
from aiomr.protocol.messages import PYTHON, Done, FetchRuns, Identify, Register, StatFiles, Welcome
from aiomr.protocol.model import WorkerInfo
from aiomr.units import plural
from aiomr.worker.local_jobs import LocalJob
from aiomr.worker.process_pool import ProcessPool
from aiomr.worker.session import CoordinatorSession
from aiomr.worker.shared_path_probe import stat_files
from aiomr.worker.shuffle_fetcher import PeerConnections
from aiomr.worker.shuffle_server import send_runs
from aiomr.worker.startup import ForkServer
from aiomr.worker.work_dir import WorkDir, remove

REDIAL_DELAYS = 0.05, 1.0  # the first and the longest

_PeerRequest = FetchRuns | Identify | StatFiles | ChunkRequest

log = logging.getLogger("aiomr.worker")


class WorkerOptions(Struct, frozen=True):
    coordinator: Address
    slots: int
    memory: int
    work_dir: Path | None = None
    name: str | None = None
    listen: Address | None = None
    advertise: Address | None = None
    keeps_chunks: bool = True
    bundles: Path | None = None  # the coordinator's own directory, if it runs in this process


class Worker:
    def __init__(self, options: WorkerOptions, key: Key, forks: ForkServer) -> None:
        self.options = options
        self.registered = asyncio.Event()
        self.processes = ProcessPool(forks, options.slots)
        self._key = key
        self._peers = PeerConnections(ConnectionPool(key))
        self._jobs: dict[str, LocalJob] = {}
        self._sweeps = BackgroundTasks()
        self._name = options.name or socket.gethostname()
        self._id = ""
        self._listener: Listener | None = None
        self._session: CoordinatorSession | None = None
        self._draining = False

    async def run(self) -> None:
        """Work until drained or cancelled. Raises if the coordinator refuses this worker."""
        with closing(WorkDir.claim(self.options.work_dir)) as self._work_dir:
            self._store = ChunkService(self.options.coordinator, self._key, self._work_dir.path / "chunks")
            try:
                for job in self._work_dir.jobs():
                    self.job(job)
                await self.processes.fork_ahead()
                await self._keep_dialling()
                await self._store.leave()  # last, since the drain's own attempts may have stored more
            finally:
                await self._store.close()
                if self._listener:
                    await self._listener.close()
                await self._sweeps.finish()
                await asyncio.gather(self.processes.close(), *(job.close() for job in self._jobs.values()))
                self._peers.pool.close()

    def drain(self) -> None:
        """Take no more attempts, and leave once the cluster no longer needs this worker."""
        log.info("Draining. Another SIGTERM stops this worker at once.")
        self._draining = True
        if self._session:
            self._session.drain()

    def job(self, job: str) -> LocalJob:
        if job not in self._jobs:
            bundles = self.options.bundles or self.options.coordinator
            self._jobs[job] = LocalJob(job, self._work_dir.job(job), bundles, self._peers)
        return self._jobs[job]

    def forget(self, job: str, attempts: list[asyncio.Task[None]]) -> None:
        """Delete a job's files, once its cancelled attempts have ended."""
        self._sweeps.start(self._sweep(job, attempts))

    async def _sweep(self, job: str, attempts: list[asyncio.Task[None]]) -> None:
        await asyncio.gather(*attempts, return_exceptions=True)
        self.processes.forget(job)
        if local := self._jobs.pop(job, None):
            await local.close()
            await asyncio.to_thread(remove, local.path)
        if not self._jobs and self._session:
            await self.processes.fork_ahead()

    async def _keep_dialling(self) -> None:
        delay, complaint = REDIAL_DELAYS[0], ""
        while not self._draining:
            try:
                with closing(await dial(self.options.coordinator, self._key)) as connection:
                    welcome = await self._register(connection)
                    delay, complaint = REDIAL_DELAYS[0], ""
                    await self._work(connection, welcome)
                    return
            except ClusterError as error:
                # Once it has been accepted, a worker outlasts whatever is wrong with the network.
                if not isinstance(error, Disconnected) and not self.registered.is_set():
                    raise
                if error.message != complaint:
                    log.warning(
                        "Waiting for the coordinator at %s. %s", self.options.coordinator, error.message
                    )
                complaint = error.message
            await asyncio.sleep(delay)
            delay = min(2 * delay, REDIAL_DELAYS[1])

    async def _register(self, connection: Connection) -> Welcome:
        options = self.options
        if self._listener is None:
            default = Address(connection.local_host, options.advertise.port if options.advertise else 0)
            self._listener = Listener(options.listen or default, self._key, self._serve_peer)
        host, port = options.advertise or self._listener.address
        if Address(host, port).is_wildcard:
            host = connection.local_host
        address = Address(host, port or self._listener.address.port)
        self._id = os.urandom(6).hex()
        info = WorkerInfo(
            self._id, self._name, socket.gethostname(), str(address), options.slots, options.memory
        )
        holds = [attempt for job in self._jobs.values() for attempt in job.holds()]
        register = Register(info, PYTHON, self._work_dir.identity, holds, list(self._jobs))
        welcome: Welcome = await connection.ask(register, Welcome)
        self._name, self._peers.timeout = welcome.name, welcome.timeout
        if options.keeps_chunks:
            identity = f"{self._work_dir.identity}@{info.host}"  # hosts may be made from one disk image
            self._store.join(identity, self._name, info.host, info.address)
        log.info(
            "Joined %s as %s, with %s; listening on %s and working in %s.",
            *(options.coordinator, self._name, plural(options.slots, "slot"), address, self._work_dir.path),
        )
        return welcome

    async def _work(self, connection: Connection, welcome: Welcome) -> None:
        self._session = CoordinatorSession(self, connection, welcome)
        self.registered.set()
        if self._draining:
            self._session.drain()
        try:
            await self._session.run()
        finally:
            self._session = None

    async def _serve_peer(self, connection: Connection) -> None:
        while True:
            match await connection.receive(_PeerRequest, None):
                case FetchRuns() as request:
                    await send_runs(connection, request, self._jobs.get(request.job))
                case Identify(worker) if worker == self._id:
                    connection.send(Done())
                case Identify():
                    raise Rejected(f"Another worker, {self._name}, answers there.")
                case StatFiles() as request:
                    connection.send(await asyncio.to_thread(stat_files, request))
                case request:
                    await self._store.answer(connection, request)
