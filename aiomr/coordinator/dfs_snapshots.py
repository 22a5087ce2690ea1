"""Periodic backups of the store's namespace, written to --snapshot-dir."""

import asyncio
import logging
import os
from datetime import UTC, datetime
from pathlib import Path

from aiomr.coordinator.dfs_service import DfsService
from aiomr.dfs.namespace import backup
from aiomr.errors import UsageError
from aiomr.net.disk import off_loop

KEPT_SNAPSHOTS = 48

log = logging.getLogger("aiomr.coordinator")


class Snapshots:
    def __init__(self, dfs: DfsService, directory: Path) -> None:
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {directory}: {error.strerror}.", "Check --snapshot-dir.") from None
        if not os.access(directory, os.W_OK | os.X_OK):
            raise UsageError(f"Cannot write to {directory}.", "Check --snapshot-dir.")
        self._dfs = dfs
        self._directory = directory
        # An empty store leaves no snapshot that could be mistaken for the one to restore.
        self._saved = -1 if dfs.health().files else dfs.changes

    async def run(self, interval: float) -> None:
        while True:
            if (changes := self._dfs.changes) != self._saved:
                try:
                    await off_loop(self._write)(await self._dfs.backup())
                    self._saved = changes
                except OSError as error:
                    log.warning("Cannot write a snapshot to %s: %s.", self._directory, error.strerror)
            await asyncio.sleep(interval)

    def _write(self, data: bytes) -> None:
        """Prunes only this cluster id's snapshots, so a coordinator that lost its state keeps older ones."""
        suffix = f"-{self._dfs.cluster}.backup"
        path = self._directory / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}{suffix}"
        backup.write(path, data)
        for old in sorted(set(self._directory.glob(f"*Z{suffix}")) - {path})[: 1 - KEPT_SNAPSHOTS]:
            old.unlink(missing_ok=True)
