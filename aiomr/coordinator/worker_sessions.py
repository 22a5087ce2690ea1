"""The coordinator's end of each worker's session, which carries both task and chunk server messages."""

import itertools

import msgspec

from aiomr.coordinator.dfs_service import ChunkServerMessage, DfsService
from aiomr.coordinator.dispatcher import Dispatcher
from aiomr.errors import ClusterError
from aiomr.net.address import Address
from aiomr.net.cluster_key import Key
from aiomr.net.connection import Connection, Rejected
from aiomr.net.endpoints import dial
from aiomr.protocol.messages import (
    AttemptOutcome,
    Done,
    Drain,
    Heartbeat,
    Identify,
    Register,
    TaskOutput,
    Welcome,
)
from aiomr.protocol.model import WorkerInfo
from aiomr.scheduler.events import AttemptEnded, WorkerDraining, WorkerHeartbeat, WorkerJoined, WorkerLost
from aiomr.version import PYTHON

DIAL_BACK_TIMEOUT = 5.0

_TaskMessage = Heartbeat | AttemptOutcome | TaskOutput | Drain
_Incoming = _TaskMessage | ChunkServerMessage


def require_same_python(python: str, who: str) -> None:
    """Pickled code runs only on the Python that made it."""
    if python != PYTHON:
        raise Rejected(
            f"{who} runs {python}, but this cluster runs {PYTHON}.",
            "Use the same version of Python for the coordinator, its workers and submit.",
        )


class WorkerSessions:
    def __init__(self, dispatcher: Dispatcher, dfs: DfsService, key: Key | None, timeout: float) -> None:
        """With a `key`, it dials each worker back, to test the address that others will be given."""
        self._dispatcher = dispatcher
        self._dfs = dfs
        self._key = key
        self._timeout = timeout
        self._live: dict[str, Register] = {}  # by the name that each was given

    async def serve(self, connection: Connection, register: Register) -> None:
        require_same_python(register.python, f"The worker {register.info.name}")
        if self._key:
            await self._dial_back(register.info, self._key)
        info = msgspec.structs.replace(register.info, name=self._free_name(register))
        self._live[info.name] = register
        self._dispatcher.workers[info.id] = connection
        try:
            connection.send(
                Welcome(info.name, min(1.0, self._timeout / 10), self._timeout, self._dfs.cluster)
            )
            if not register.drained:
                self._dispatcher.tell(WorkerJoined(info, register.holds, register.jobs))
            while True:
                # The scheduler dismisses a silent worker sooner, but it does not watch one that has drained.
                message = await connection.receive(_Incoming, 2 * self._timeout)
                if isinstance(message, _TaskMessage):
                    self._on_message(info, message)
                else:
                    await self._dfs.receive(connection, message)
        finally:
            del self._dispatcher.workers[info.id]
            if self._live.get(info.name) is register:
                del self._live[info.name]
            self._dispatcher.tell(WorkerLost(info.id))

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
            connection = await dial(Address.parse(worker.address), key, DIAL_BACK_TIMEOUT)
            try:
                await connection.ask(Identify(worker.id), Done, DIAL_BACK_TIMEOUT)
            finally:
                connection.close()
        except ClusterError as error:
            raise Rejected(
                f"The worker {worker.name} is not to be found at the address it gave. {error.message}",
                "Start it with --advertise HOST:PORT, an address at which the other hosts can reach it.",
            ) from None

    def _free_name(self, register: Register) -> str:
        """The name asked for, with a number if a different worker has it."""
        wanted = register.info.name
        for name, other in self._live.items():
            # Hosts made from one disk image have the same home, and must not keep evicting each other.
            if (other.home, other.info.host) == (register.home, register.info.host):
                return name
        names = itertools.chain([wanted], (f"{wanted}-{n}" for n in itertools.count(2)))
        return next(name for name in names if name not in self._live)
