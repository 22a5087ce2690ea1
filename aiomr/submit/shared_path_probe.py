"""The shared-path probe, which tests whether workers see the client's files. Path names alone cannot tell."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiomr.errors import ClusterError
from aiomr.protocol.messages import FilesFound, StatFiles
from aiomr.storage import File, expand

MAX_FILES_PER_REQUEST = 1000

StatFilesCall = Callable[[StatFiles], Awaitable[FilesFound]]


class SharedPathProbe:
    """Asks each target (a worker, or Spark's executors) once about each directory.

    A target that does not answer the probe is ignored.
    """

    def __init__(self) -> None:
        self.targets: dict[str, StatFilesCall] = {}
        self._visible: dict[tuple[str, str], bool] = {}  # by target and directory
        self._unresponsive: set[str] = set()

    async def shares(self, directory: Path) -> bool:
        """Whether every target sees a nonce file created in this directory."""
        if any(self._needs_probe(target, str(directory)) for target in self.targets):
            with tempfile.NamedTemporaryFile(dir=directory, prefix=".aiomr-nonce-") as nonce:
                await self._probe_all({str(directory): expand(nonce.name)[0]})
        return self._visible_to_all(str(directory))

    async def unshared_files(self, files: list[File]) -> list[File]:
        """The files that some target cannot see.

        An input's directory may be read-only, so one file's inode and change time stand in for a nonce.
        """
        samples = {os.path.dirname(file.url): file for file in files}
        await self._probe_all(samples)
        hidden = {directory for directory in samples if not self._visible_to_all(directory)}
        return [file for file in files if os.path.dirname(file.url) in hidden]

    def _needs_probe(self, target: str, directory: str) -> bool:
        return target not in self._unresponsive and (target, directory) not in self._visible

    def _visible_to_all(self, directory: str) -> bool:
        return all(self._visible.get((target, directory), True) for target in self.targets)

    async def _probe_all(self, samples: dict[str, File]) -> None:
        await asyncio.gather(
            *(self._probe(target, stat_files, samples) for target, stat_files in self.targets.items())
        )

    async def _probe(self, target: str, stat_files: StatFilesCall, samples: dict[str, File]) -> None:
        directories = [directory for directory in samples if self._needs_probe(target, directory)]
        try:
            while batch := directories[:MAX_FILES_PER_REQUEST]:
                del directories[:MAX_FILES_PER_REQUEST]
                reply = await stat_files(
                    StatFiles([(os.fsencode(samples[name].url), samples[name].version) for name in batch])
                )
                self._visible.update(zip(((target, name) for name in batch), reply.found, strict=True))
        except ClusterError:
            self._unresponsive.add(target)
