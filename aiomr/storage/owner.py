"""The owner of a staging area: the client process that its job cannot outlive."""

import os
import socket
import time
from contextlib import suppress

from msgspec import Struct

_CLOCK_ERROR = 60.0  # seconds by which a process's start time may seem to move, as the clock is set


class Owner(Struct, frozen=True):
    output: str  # the URL that the staging area is for
    host: str
    pid: int
    seen: float  # a time at which it was alive

    @classmethod
    def this_process(cls, output: str) -> "Owner":
        return cls(output, _this_host(), os.getpid(), time.time())

    def has_ended(self) -> bool:
        """False in any doubt, as for a process on another host."""
        if self.host != _this_host() or self.pid == os.getpid():
            return False
        import psutil

        try:
            process = psutil.Process(self.pid)
            is_reused = process.create_time() > self.seen + _CLOCK_ERROR
            return is_reused or process.status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)


def _this_host() -> str:
    """Containers may share a host name and a volume, and still not see each other's processes."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()
