"""What the catalog is told, and what it asks for. `worker` is always a `Peer.id`.

A batch's `Save`s and `Erase`s are durable before any other command is carried out or any reply is sent.
"""

from msgspec import Struct

from aiomr.store.messages import Inventory, Order, Report
from aiomr.store.records import Erase, Save


class Tick(Struct, frozen=True):
    pass


class Joined(Struct, frozen=True):
    """Replaces any earlier session of the same worker."""

    inventory: Inventory


class Reported(Struct, frozen=True):
    worker: str
    report: Report


class Lost(Struct, frozen=True):
    worker: str


class HungUp(Struct, frozen=True):
    """A client's connection closed."""

    connection: int


class LeaseEnded(Struct, frozen=True):
    client: str


Event = Tick | Joined | Reported | Lost | HungUp | LeaseEnded


class Send(Struct, frozen=True):
    worker: str
    order: Order


class ExpectClient(Struct, frozen=True):
    """This client has temporary files, so a `LeaseEnded` must come for it even if it never connects."""

    client: str


class Note(Struct, frozen=True):
    text: str


Command = Save | Erase | Send | ExpectClient | Note
