"""Client leases. A lease lasts while its client is connected, and for a grace period after that."""

from aiomr.scheduler.limits import LEASE


class Leases:
    def __init__(self) -> None:
        self._connected: set[str] = set()
        self._deadlines: dict[str, float] = {}

    def joined(self, client: str) -> None:
        self._connected.add(client)
        self._deadlines.pop(client, None)

    def lost(self, client: str, time: float, goodbye: bool) -> None:
        self._connected.discard(client)
        self._deadlines[client] = time if goodbye else time + LEASE

    def expect(self, client: str, time: float) -> None:
        if client not in self._connected:
            self._deadlines.setdefault(client, time + LEASE)

    def pop_ended(self, time: float) -> list[str]:
        ended = [client for client, deadline in self._deadlines.items() if deadline <= time]
        for client in ended:
            del self._deadlines[client]
        return ended
