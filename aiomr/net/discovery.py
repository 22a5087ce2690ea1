"""How `submit` finds the coordinator that this user has running on this machine."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aiomr.filesystem import try_lock
from aiomr.net.address import Address
from aiomr.net.key import Key, KeyPath, home


def _notice() -> Path:
    return home() / f"coordinator@{socket.gethostname()}"  # several hosts may share one home


@contextmanager
def announce(address: Address, key: Path) -> Iterator[None]:
    """Be the coordinator that is found, unless another one already is."""
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    for _ in range(100):
        if (notice := try_lock(_notice())) or running_coordinator():
            break
        time.sleep(0.01)  # someone who is only looking holds the lock for an instant
    if notice is None:
        yield
        return
    with notice:
        if address.is_wildcard:
            address = Address("::1" if ":" in address.host else "127.0.0.1", address.port)
        notice.truncate(0)
        print(address, key, sep="\n", file=notice, flush=True)
        yield


def running_coordinator() -> tuple[Address, Path] | None:
    """Its address and its key."""
    try:
        with _notice().open() as notice:
            try:
                fcntl.flock(notice, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                if len(lines := notice.read().splitlines()) == 2:
                    return Address.parse(lines[0]), Path(lines[1])
    except FileNotFoundError:
        pass
    return None


def find_coordinator(address: str | None, key: KeyPath) -> tuple[Address, Key] | None:
    """The one named, else AIOMR_CONNECT, else the one that this user has running on this machine."""
    if address := address or os.environ.get("AIOMR_CONNECT"):
        parsed = Address.parse(address)
        return parsed, Key.find(key, create=parsed.is_loopback)
    if running := running_coordinator():
        return running[0], Key.find(key or running[1], create=False)
    return None
