"""Which clients are still there, or may yet come back."""

from aiomr.scheduler.limits import LEASE


class Leases:
    def __init__(self) -> None:
        self._connections: dict[str, int] = {}  # a client may reconnect before its old connection is missed
        self._deadlines: dict[str, float] = {}

    def joined(self, client: str) -> None:
        self._connections[client] = self._connections.get(client, 0) + 1
        self._deadlines.pop(client, None)

    def lost(self, client: str, time: float, goodbye: bool) -> None:
        left = self._connections.pop(client, 0) - 1
        if goodbye:
            self._deadlines[client] = time
        elif left > 0:
            self._connections[client] = left
        else:
            self.expect(client, time)

    def expect(self, client: str, time: float) -> None:
        if client not in self._connections:
            self._deadlines.setdefault(client, time + LEASE)

    def pop_ended(self, time: float) -> list[str]:
        ended = [client for client, deadline in self._deadlines.items() if deadline <= time]
        for client in ended:
            del self._deadlines[client]
        return ended
