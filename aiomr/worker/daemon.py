"""The worker daemon: keeps a session with the coordinator, and answers its peers."""

import asyncio
import logging
import math
import os
import socket
import time
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import NoReturn

from msgspec import Struct

from aiomr.dfs.protocol import ChunkRequest, Peer
from aiomr.errors import ClusterError
from aiomr.net.address import Address
from aiomr.net.background import ThrottledLog
from aiomr.net.cluster_key import Key
from aiomr.net.connection import Connection, Disconnected, Rejected
from aiomr.net.disk import off_loop
from aiomr.net.endpoints import Listener, dial
from aiomr.net.pool import ConnectionPool
from aiomr.packages.distributions import describe_module
from aiomr.packages.platforms import Platform
from aiomr.protocol.messages import Done, FetchRuns, GetHost, Host, Identify, Register, StatFiles, Welcome
from aiomr.protocol.model import WorkerInfo
from aiomr.protocol.packages import FindModules, ModulesFound
from aiomr.units import plural
from aiomr.version import PYTHON
from aiomr.worker.environments import Environments
from aiomr.worker.local_jobs import LocalJobs
from aiomr.worker.process_pool import ProcessPool
from aiomr.worker.running_attempts import RunningAttempts
from aiomr.worker.session import CoordinatorSession
from aiomr.worker.shared_path_probe import stat_files
from aiomr.worker.shuffle_fetcher import PeerConnections
from aiomr.worker.shuffle_server import send_runs
from aiomr.worker.startup import ForkServer
from aiomr.worker.work_dir import WorkDir

REDIAL_DELAYS = 0.05, 1.0  # the first and the longest
WORK_DIR_CHECK_INTERVAL = 1.0

_PeerRequest = FetchRuns | Identify | StatFiles | FindModules | ChunkRequest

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
    gpus: tuple[str, ...] = ()
    max_memory: int | None = None  # of the worker and all its processes
    coordinator_timeout: float = math.inf  # after which it gives up on a coordinator that it cannot reach


class Worker:
    def __init__(self, options: WorkerOptions, key: Key, forks: ForkServer) -> None:
        self.options = options
        self.registered = asyncio.Event()
        self._key = key
        self._forks = forks
        self._peers = PeerConnections(ConnectionPool(key))
        self._name = options.name or socket.gethostname()
        self._id = ""
        self._log = ThrottledLog(log)
        self._listener: Listener | None = None
        self._listening_as: Address | None = None  # as asked for, perhaps with no port
        self._session: CoordinatorSession | None = None
        self._draining = False
        self._drained = asyncio.Event()  # set once it takes no more part in jobs

    async def run(self) -> None:
        """Work until drained or cancelled. Raises if the coordinator refuses this worker."""
        options = self.options
        async with AsyncExitStack() as stack:
            setting = "TMPDIR" if options.bundles else "--work-dir"
            self._work_dir = stack.enter_context(closing(WorkDir.claim(options.work_dir, setting)))
            self._chunks = None
            if options.keeps_chunks:
                from aiomr.dfs.chunks.coordinator_link import CoordinatorLink

                self._chunks = CoordinatorLink(self._key, self._work_dir.path / "chunks")
            stack.callback(self._peers.pool.close)
            processes = ProcessPool(self._forks, options.slots, options.gpus)
            environments = Environments(
                self._work_dir.path, self._forks, options.coordinator, self._peers.pool
            )
            self._jobs = LocalJobs(
                self._work_dir, options.bundles or options.coordinator, self._peers, processes, environments
            )
            stack.push_async_callback(self._jobs.close)
            self._attempts = RunningAttempts(self._jobs)
            stack.push_async_callback(self._attempts.kill_all)
            stack.push_async_callback(self._stop_listening)
            if self._chunks:
                stack.push_async_callback(self._chunks.close)
            await processes.fork_ahead()
            duties = [self._keep_dialling(), self._leave_once_drained(), self._keep_work_dir()]
            duties.append(environments.expire())
            if options.max_memory:
                from aiomr.worker.memory_guard import guard_memory

                duties.append(guard_memory(options.max_memory))
            tasks = list(map(asyncio.create_task, duties))
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def drain(self) -> None:
        """Take no more attempts, and leave once the cluster no longer needs this worker."""
        log.info("Draining. Another SIGTERM stops this worker at once.")
        self._draining = True
        if self._session:
            self._session.drain()

    async def _leave_once_drained(self) -> None:
        await self._drained.wait()
        if self._chunks:  # last, since the drain's own attempts may have stored more
            await self._chunks.leave()

    async def _keep_work_dir(self) -> NoReturn:
        """The jobs and the chunk server each find out for themselves what they have lost."""
        work_dir = self._work_dir
        while True:
            await asyncio.sleep(WORK_DIR_CHECK_INTERVAL)
            if not work_dir.is_intact():
                try:
                    work_dir.restore()
                    log.warning("%s was wiped, and has been made again.", work_dir.path)
                except OSError as error:
                    self._log.warning(error.errno, f"Cannot make {work_dir.path} again: {error.strerror}.")

    async def _stop_listening(self) -> None:
        if listener := self._listener:
            self._listener = None
            await listener.close()

    async def _keep_dialling(self) -> NoReturn:
        delay, last_error, self._last_contact = REDIAL_DELAYS[0], "", time.monotonic()
        while True:
            if time.monotonic() - self._last_contact > (timeout := self.options.coordinator_timeout):
                raise ClusterError(f"Gave up on the coordinator after {timeout:g} s. {last_error}")
            if self._draining:  # its attempts ended with its session
                self._drained.set()
            try:
                with closing(await dial(self.options.coordinator, self._key)) as connection:
                    info, welcome = await self._register(connection)
                    delay, last_error = REDIAL_DELAYS[0], ""
                    await self._work(connection, info, welcome)
            except ClusterError as error:
                # Once it has been accepted, a worker keeps retrying after any network error.
                if not isinstance(error, Disconnected) and not self.registered.is_set():
                    raise
                if error.message != last_error:
                    log.warning("Waiting for the coordinator at %s. %s", self.options.coordinator, error)
                last_error = error.message
            except Exception as error:
                if not self.registered.is_set():
                    raise
                self._log.warning(type(error), f"Joining again after an unexpected error: {error!r}.", error)
            await asyncio.sleep(delay)
            delay = min(2 * delay, REDIAL_DELAYS[1])

    async def _listen(self, connection: Connection) -> Address:
        """Listen where this coordinator's other hosts can reach us, and return the address to give them."""
        listen, advertise, host = self.options.listen, self.options.advertise, connection.local_host
        shared = ""
        if Address(host, 0).is_loopback and not (advertise and advertise.is_loopback):
            # As when this host's own name resolves to 127.0.1.1.
            shared = (await connection.ask(GetHost(), Host)).host
            host = shared or host
        if listen is None:
            everywhere = "::" if ":" in host else "0.0.0.0"
            listen = Address(everywhere if shared and advertise else host, advertise.port if advertise else 0)
        if self._listener is None or listen != self._listening_as:
            await self._stop_listening()
            self._listener, self._listening_as = Listener(listen, self._key, self._serve_peer), listen
        if shared and self._listener.is_loopback:
            log.warning("Other hosts cannot reach %s. To admit them, leave out --listen.", listen.host)
        given = advertise or self._listener.address
        return Address(host if given.is_wildcard else given.host, given.port or self._listener.address.port)

    async def _register(self, connection: Connection) -> tuple[WorkerInfo, Welcome]:
        options, address = self.options, await self._listen(connection)
        self._id = os.urandom(6).hex()
        info = WorkerInfo(
            self._id,
            self._name,
            socket.gethostname(),
            str(address),
            options.slots,
            options.memory,
            len(options.gpus),
            str(Platform.here()),
        )
        jobs = self._jobs.by_id
        holds = [attempt for job in jobs.values() for attempt in job.holds()]
        identity, mains = self._work_dir.identity, self._attempts.mains()
        register = Register(info, PYTHON, identity, holds, list(jobs), self._drained.is_set(), mains)
        welcome: Welcome = await connection.ask(register, Welcome)
        self._name, self._peers.timeout = welcome.name, welcome.timeout
        size = plural(options.slots, "slot") + (f" and {plural(info.gpus, 'GPU')}" if info.gpus else "")
        log.info(
            "Joined %s as %s, with %s; listening on %s and working in %s.",
            *(options.coordinator, self._name, size, address, self._work_dir.path),
        )
        return info, welcome

    async def _work(self, connection: Connection, info: WorkerInfo, welcome: Welcome) -> NoReturn:
        identity = f"{self._work_dir.identity}@{info.host}"  # hosts may be made from one disk image
        peer = Peer(identity, welcome.name, info.host, info.address, "")
        self._session = CoordinatorSession(
            connection, welcome, self._jobs, self._attempts, self._chunks, self._drained.set
        )
        self.registered.set()
        if self._draining:
            self._session.drain()
        try:
            await self._session.run(peer)
        finally:
            self._session, self._last_contact = None, time.monotonic()

    async def _serve_peer(self, connection: Connection) -> None:
        while True:
            match await connection.receive(_PeerRequest, None):
                case FetchRuns() as request:
                    await send_runs(
                        connection, request, self._jobs.by_id.get(request.job), self._peers.run_io
                    )
                case Identify(worker) if worker == self._id:
                    connection.send(Done())
                case Identify():
                    raise Rejected(f"Another worker, {self._name}, answers there.")
                case StatFiles() as request:
                    connection.send(await off_loop(stat_files)(request))
                case FindModules() as request:
                    connection.send(await off_loop(_find_modules)(request))
                case request if self._chunks:
                    await self._chunks.answer(connection, request)
            await connection.drain()  # or replies pile up for a peer that asks without reading


def _find_modules(request: FindModules) -> ModulesFound:
    directories = list(map(os.fsdecode, request.other_directories))
    return ModulesFound([describe_module(top, directories) for top in request.modules])
