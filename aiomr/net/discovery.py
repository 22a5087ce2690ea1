"""How `submit` finds the coordinator that this user has running on this machine."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from aiomr.filesystem import try_lock
from aiomr.net.address import Address
from aiomr.net.home import home

if TYPE_CHECKING:
    from aiomr.net.cluster_key import Key, KeyPath


def this_allocation() -> str:
    """The Slurm job in which this process runs, if any."""
    return job if (job := os.environ.get("SLURM_JOB_ID", "")).isdigit() else ""


def scope(allocation: str) -> str:
    """Several hosts may share one home, and several Slurm jobs one host."""
    return socket.gethostname() + (allocation and f"+{allocation}")


def discovery_file(allocation: str) -> Path:
    return home() / f"coordinator@{scope(allocation)}"


@contextmanager
def announce(address: Address, key: Path, allocation: str = "") -> Iterator[bool]:
    """Publish this coordinator's address and key path for local clients, unless another already has.

    Yields False if AIOMR_HOME cannot be written, which need not stop a coordinator.
    With an `allocation`, only the commands of that Slurm job find it.
    """
    if address.is_wildcard:
        address = Address("::1" if ":" in address.host else "127.0.0.1", address.port)
    with ExitStack() as stack:
        try:
            if file := _lock_discovery_file(allocation):
                stack.enter_context(file).truncate(0)
                os.write(file.fileno(), os.fsencode(f"{address}\n{key}\n"))
            writable = True
        except OSError:
            writable = False
        yield writable


def _lock_discovery_file(allocation: str) -> TextIO | None:
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    for _ in range(100):
        if (file := try_lock(discovery_file(allocation))) or announced(allocation):
            break
        time.sleep(0.01)  # a client that reads the file holds its lock for an instant
    return file


def running_coordinator() -> tuple[Address, Path] | None:
    """The address and key path of this user's coordinator on this machine, if one is running."""
    allocation = this_allocation()
    return (announced(allocation) if allocation else None) or announced("")


def announced(allocation: str) -> tuple[Address, Path] | None:
    try:
        with discovery_file(allocation).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                if len(lines := file.read().splitlines()) == 2:
                    return Address.parse(lines[0]), Path(lines[1])
    except OSError:
        pass
    return None


def find_coordinator(address: str | None, key: "KeyPath") -> "tuple[Address, Key] | None":
    """The one named, else AIOMR_CONNECT, else the one that this user has running on this machine."""
    if address := address or os.environ.get("AIOMR_CONNECT"):
        found = Address.parse(address)
        create = found.is_loopback
    elif running := running_coordinator():
        found, key, create = running[0], key or running[1], False
    else:
        return None
    from aiomr.net.cluster_key import Key  # TLS is slow to import, and an embedded cluster needs it later

    return found, Key.find(key, create=create)
