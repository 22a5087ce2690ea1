"""The namespace manager's input events and output commands. `worker` is always a `Peer.id`.

A batch's `SaveRecord`s and `EraseRecord`s are durable before any other command runs or any reply is sent.
"""

from msgspec import Struct

from aiomr.dfs.namespace.records import EraseRecord, SaveRecord
from aiomr.dfs.protocol import ChunkOrder, ChunkReport, Inventory


class DfsTick(Struct, frozen=True):
    pass


class ChunkServerJoined(Struct, frozen=True):
    """Replaces any earlier session of the same worker."""

    inventory: Inventory


class ChunkServerReported(Struct, frozen=True):
    worker: str
    report: ChunkReport


class ChunkServerLost(Struct, frozen=True):
    worker: str


class ClientDisconnected(Struct, frozen=True):
    """A client's connection closed."""

    connection: int


class ClientExpired(Struct, frozen=True):
    client: str


DfsEvent = (
    DfsTick | ChunkServerJoined | ChunkServerReported | ChunkServerLost | ClientDisconnected | ClientExpired
)


class Send(Struct, frozen=True):
    worker: str
    order: ChunkOrder


class ExpectClient(Struct, frozen=True):
    """This client has temporary files, so a `ClientExpired` must follow even if it never connects."""

    client: str


class DfsNote(Struct, frozen=True):
    text: str


DfsCommand = SaveRecord | EraseRecord | Send | ExpectClient | DfsNote
