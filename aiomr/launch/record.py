"""What `up` has started from this machine, or from this Slurm job, for the next `up` and for `down`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from aiomr.errors import UsageError
from aiomr.filesystem import try_lock
from aiomr.launch.detached import write_private
from aiomr.net.discovery import scope, this_allocation
from aiomr.net.home import home

VERSION = 1


class WorkerSettings(Struct, frozen=True):
    arguments: list[str] = []  # of `aiomr worker`
    work_dir: str | None = None  # in which each worker makes a directory of its own


class SshHost(Struct, frozen=True):
    ssh: list[str]
    python: str | None
    worker: WorkerSettings
    advertise: str | None = None
    requirements: str | None = None
    wheel_dir: str | None = None


class Record(Struct):
    version: int = VERSION
    listen: str = ""  # the coordinator's address, to which its workers come back after a restart
    key: str = ""  # its path
    hosts: dict[str, SshHost] = {}
    names: dict[str, str] = {}  # the one under which each host is in `hosts`, by its id
    is_slurm: bool = False

    def save(self) -> None:
        write_private(launch_directory() / "cluster.json", msgspec.json.encode(self))


def launch_directory() -> Path:
    return home() / f"up@{scope(this_allocation())}"


@contextmanager
def locked_record() -> Iterator[Record]:
    """Only one `up` or `down` runs at a time."""
    directory = launch_directory()
    try:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        if (lock := try_lock(directory / "lock")) is None:
            raise UsageError("Another `aiomr up` or `aiomr down` is running here.", "Wait for it to end.")
    except OSError as error:
        hint = "Set AIOMR_HOME to a directory that you can write to."
        raise UsageError(f"Cannot write to {directory}: {error.strerror}.", hint) from None
    with lock:
        yield _read(directory / "cluster.json")


def _read(path: Path) -> Record:
    try:
        record = msgspec.json.decode(path.read_bytes(), type=Record)
    except FileNotFoundError:
        return Record()
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is damaged: {error}.", "Delete it, and name the hosts again.") from None
    if record.version > VERSION:
        raise UsageError(f"A later release of aiomr wrote {path}.", "Run `aiomr down` with that release.")
    return record
