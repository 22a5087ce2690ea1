"""Resolves URLs to backends for one client or task, since `aiomr://a` differs from cluster to cluster."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aiomr.errors import UsageError
from aiomr.storage.backend import Backend
from aiomr.storage.schemes import scheme_of, shared_backend

if TYPE_CHECKING:
    from aiomr.storage.backends.dfs import DfsBackend


class StorageContext:
    """Binds `aiomr://` to one cluster's store, and connects to it on first use."""

    def __init__(
        self, address: str | None = None, key: Path | None = None, worker: str | None = None
    ) -> None:
        """With no `address` it is the coordinator that `submit` would find. A task names its `worker`."""
        self._address = address
        self._key = key
        self._worker = worker
        self._connected: tuple[int, DfsBackend] | None = None  # a forked child must make its own

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._address, self._key, self._worker)

    def backend_for(self, url: str) -> Backend:
        return self.dfs if is_in_store(url) else shared_backend(url)

    def same_store(self, other: "StorageContext") -> bool:
        """Whether the two certainly mean one store."""
        return other is self or (self._address is not None and self._address == other._address)

    @property
    def dfs(self) -> "DfsBackend":
        if self._connected is None or self._connected[0] != os.getpid():
            self._connected = os.getpid(), self._connect()
        return self._connected[1]

    def _connect(self) -> "DfsBackend":
        from aiomr.dfs.client.client import DfsClient
        from aiomr.net.discovery import find_coordinator
        from aiomr.storage.backends.dfs import DfsBackend

        found = find_coordinator(self._address, self._key)
        if found is None:
            raise UsageError(
                "aiomr:// paths are in a cluster's store, and no coordinator is running on this machine.",
                "Start `aiomr coordinator` and a worker, or name a cluster with --connect or AIOMR_CONNECT.",
            )
        return DfsBackend(DfsClient(*found, self._worker))


DEFAULT_STORAGE = StorageContext()  # for paths that no client was given


def is_in_store(url: str) -> bool:
    return scheme_of(url) == "aiomr"
