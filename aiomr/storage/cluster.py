"""`aiomr://` URLs: which cluster's store they mean in this process. Importing this costs nothing."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

from aiomr.errors import UsageError
from aiomr.storage.backend import Backend
from aiomr.storage.schemes import backend_for, register

if TYPE_CHECKING:
    from aiomr.dfs.client.client import DfsClient
    from aiomr.storage.backends.dfs import DfsBackend


class _Choice(NamedTuple):
    address: str | None = None  # by default, the coordinator that `submit` would find
    key: Path | None = None
    worker: str | None = None  # the one that this process runs on


_choice: _Choice | UsageError = _Choice()


def use_cluster(address: str | None = None, key: Path | None = None, worker: str | None = None) -> None:
    """Serve `aiomr://` from this cluster, connecting on first use."""
    global _choice
    if _choice != (address, key, worker):
        _choice = _Choice(address, key, worker)
        register("aiomr", connect)


def refuse_store(refusal: UsageError) -> None:
    """Make every use of `aiomr://` raise this, until `use_cluster`."""
    global _choice
    _choice = refusal
    register("aiomr", connect)


def connect() -> Backend:
    from aiomr.dfs.client.client import DfsClient
    from aiomr.net.discovery import find_coordinator
    from aiomr.storage.backends.dfs import DfsBackend

    if isinstance(_choice, UsageError):
        raise _choice
    found = find_coordinator(_choice.address, _choice.key)
    if found is None:
        raise UsageError(
            "aiomr:// paths are in a cluster's store, and no coordinator is running on this machine.",
            "Start `aiomr coordinator` and a worker, or name a cluster with --connect or AIOMR_CONNECT.",
        )
    return DfsBackend(DfsClient(*found, _choice.worker))


def put(source: str | os.PathLike[str] | BinaryIO, url: str) -> None:
    """Store a local file, a directory or the rest of a stream at `url`, in place of what is there.

    Missing parents are made. All of it appears at once, or nothing does.
    """
    from aiomr.dfs import paths
    from aiomr.dfs.client import transfer

    scanned = transfer.LocalTree.scan(Path(source)) if isinstance(source, str | os.PathLike) else source
    transfer.put(client(), scanned, paths.parse(url), replace=True)


def remove(url: str) -> None:
    """Remove a file or a whole tree, if it is there."""
    cast("DfsBackend", backend_for("aiomr://")).remove(url)


def client() -> "DfsClient":
    return cast("DfsBackend", backend_for("aiomr://")).client
