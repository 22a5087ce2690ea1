"""The coordinator's end of each worker's session, which carries both task and chunk server messages."""

import asyncio
import itertools
import logging
import socket
from contextlib import closing
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import msgspec

from aiomr.coordinator.dispatcher import Dispatcher
from aiomr.dfs.protocol import ChunkServerMessage
from aiomr.errors import ClusterError
from aiomr.net.address import Address
from aiomr.net.cluster_key import Key
from aiomr.net.connection import Connection, Disconnected, Rejected
from aiomr.net.endpoints import Listener, dial
from aiomr.net.interfaces import external_host
from aiomr.protocol.messages import (
    AttemptOutcome,
    Done,
    Drain,
    Heartbeat,
    Host,
    Identify,
    Register,
    TaskOutput,
    Welcome,
)
from aiomr.protocol.model import WorkerInfo
from aiomr.scheduler.events import AttemptEnded, WorkerDraining, WorkerHeartbeat, WorkerJoined, WorkerLost
from aiomr.version import PYTHON

if TYPE_CHECKING:
    from aiomr.coordinator.dfs_service import DfsService

DIAL_BACK_TIMEOUT = 5.0
CLONE_TIMEOUT = 2.0  # the longest that a restarted worker waits, if its old address has fallen silent

_TaskMessage = Heartbeat | AttemptOutcome | TaskOutput | Drain
_Incoming = _TaskMessage | ChunkServerMessage

log = logging.getLogger("aiomr.coordinator")


def require_same_python(python: str, who: str) -> None:
    """Pickled code runs only on the Python that made it."""
    if python != PYTHON:
        raise Rejected(
            f"{who} runs {python}, but this cluster runs {PYTHON}.",
            "Use the same version of Python for the coordinator, its workers and submit.",
        )


class WorkerSessions:
    def __init__(
        self,
        dispatcher: Dispatcher,
        dfs: "DfsService | None",
        listener: Listener,
        key: Key | None,
        timeout: float,
    ) -> None:
        """With a `key`, it dials each worker back, to test the address that others will be given."""
        self._dispatcher = dispatcher
        self._dfs = dfs
        self._key = key
        self._timeout = timeout
        self._live: dict[str, Register] = {}  # by the name that each was given
        self._listener = listener
        self._proven_host = ""  # at which a worker on another host has reached this one
        self._guesses: WeakKeyDictionary[Connection, str] = WeakKeyDictionary()  # given before that

    def host(self, connection: Connection) -> Host:
        """Where a worker on this host must listen for other hosts to reach it."""
        if self._listener.is_loopback or self._proven_host:
            return Host(self._proven_host)
        guess = external_host(socket.AF_INET6 if ":" in self._listener.address.host else socket.AF_INET)
        self._guesses[connection] = guess
        return Host(guess)

    async def serve(self, connection: Connection, register: Register) -> None:
        require_same_python(register.python, f"The worker {register.info.name}")
        if self._key:
            await self._dial_back(register.info, self._key)
            self._learn_host(connection)
            await self._refuse_clone(register, self._key)
        info = msgspec.structs.replace(register.info, name=self._free_name(register))
        self._live[info.name] = register
        self._dispatcher.workers[info.id] = connection
        try:
            cluster = self._dfs.cluster if self._dfs else None
            connection.send(Welcome(info.name, min(1.0, self._timeout / 10), self._timeout, cluster))
            if not register.drained:
                self._dispatcher.tell(WorkerJoined(info, register.holds, register.jobs, register.mains))
            while True:
                # The scheduler dismisses a silent worker sooner, but it does not watch one that has drained.
                message = await connection.receive(_Incoming, 2 * self._timeout)
                if isinstance(message, _TaskMessage):
                    self._on_message(info, message)
                elif self._dfs:
                    await self._dfs.receive(connection, message)
        finally:
            del self._dispatcher.workers[info.id]
            if self._live.get(info.name) is register:
                del self._live[info.name]
            self._dispatcher.tell(WorkerLost(info.id))

    async def relay(self, client: Connection, address: str) -> None:
        """Join a client that cannot reach a worker to it, until either hangs up. No other host is dialled."""
        if not self._key or all(live.info.address != address for live in self._live.values()):
            raise Rejected(f"The coordinator has no worker at {address}.")
        try:
            worker = await dial(Address.parse(address), self._key, DIAL_BACK_TIMEOUT)
        except Disconnected as error:
            raise Rejected(error.message) from None
        client.send(Done())
        requests = asyncio.create_task(client.forward_to(worker))
        requests.add_done_callback(lambda _: worker.close())
        try:
            await worker.forward_to(client)  # to its end, since a worker may reply and hang up
        finally:
            requests.cancel()
            await asyncio.gather(requests, return_exceptions=True)

    def _on_message(self, worker: WorkerInfo, message: _TaskMessage) -> None:
        match message:
            case Heartbeat(progress):
                self._dispatcher.workers[worker.id].send(Done())
                self._dispatcher.tell(WorkerHeartbeat(worker.id, progress))
            case AttemptOutcome(attempt, outcome):
                self._dispatcher.tell(AttemptEnded(worker.id, attempt, outcome))
            case TaskOutput(attempt, text):
                self._dispatcher.log(attempt.job, f"{attempt} on {worker.name}", text)
            case Drain():
                self._dispatcher.tell(WorkerDraining(worker.id))

    async def _dial_back(self, worker: WorkerInfo, key: Key) -> None:
        try:
            await _identify(worker, key, DIAL_BACK_TIMEOUT)
        except ClusterError as error:
            raise Rejected(
                f"The worker {worker.name} is not to be found at the address it gave. {error.message}",
                "Start it with --advertise HOST:PORT, an address at which the other hosts can reach it.",
            ) from None

    async def _refuse_clone(self, register: Register, key: Key) -> None:
        """A worker replaces the session that has its identity only if that session's worker is gone."""
        gone = None
        while (name := self._name_of_earlier(register)) and (earlier := self._live[name]) is not gone:
            try:
                await _identify(earlier.info, key, CLONE_TIMEOUT)
            except ClusterError:
                gone = earlier
            else:
                raise Rejected(
                    f"The worker {name}, at {earlier.info.address}, has the same host name as "
                    f"{register.info.name} and a copy of the same work directory.",
                    "Delete the file `identity` in this worker's --work-dir, and start it again.",
                )

    def _name_of_earlier(self, register: Register) -> str | None:
        """Hosts that are made from one disk image have the same home, and differ by their host names."""
        identity = register.home, register.info.host
        return next((n for n, other in self._live.items() if (other.home, other.info.host) == identity), None)

    def _learn_host(self, connection: Connection) -> None:
        """A host with several networks may have guessed wrong. Its workers then join again, and ask again."""
        if self._proven_host or connection.is_local:
            return
        self._proven_host = connection.local_host
        for asker, guess in list(self._guesses.items()):
            if guess != self._proven_host:
                log.info("Other hosts reach this one at %s, so a worker here moves there.", self._proven_host)
                asker.close()

    def _free_name(self, register: Register) -> str:
        """The name asked for, with a number if a different worker has it."""
        if name := self._name_of_earlier(register):
            return name
        wanted = register.info.name
        names = itertools.chain([wanted], (f"{wanted}-{n}" for n in itertools.count(2)))
        return next(name for name in names if name not in self._live)


async def _identify(worker: WorkerInfo, key: Key, timeout: float) -> None:
    """Raises ClusterError unless this very session's worker answers at its address."""
    with closing(await dial(Address.parse(worker.address), key, timeout)) as connection:
        await connection.ask(Identify(worker.id), Done, timeout)
