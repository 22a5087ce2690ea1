"""Whether those who run tasks see the client's files. It is tested, never guessed from names."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiomr.errors import ClusterError
from aiomr.protocol.messages import FilesFound, StatFiles
from aiomr.storage import File, expand

MAX_FILES_PER_REQUEST = 1000  # files in one request

Ask = Callable[[StatFiles], Awaitable[FilesFound]]


class SharedPathProbe:
    """Each witness is asked once about each directory. One that does not answer has no say."""

    def __init__(self) -> None:
        self.targets: dict[str, Ask] = {}
        self._sees: dict[tuple[str, str], bool] = {}  # by the witness and the directory
        self._silent: set[str] = set()

    async def shares(self, directory: Path) -> bool:
        """Whether every witness finds a nonce file there."""
        if any(self._unasked(target, str(directory)) for target in self.targets):
            with tempfile.NamedTemporaryFile(dir=directory, prefix=".aiomr-nonce-") as nonce:
                await self._ask_all({str(directory): expand(nonce.name)[0]})
        return self._all_see(str(directory))

    async def unseen(self, files: list[File]) -> list[File]:
        """An input's directory may be read-only, so its own inode and time of change stand in for a nonce."""
        samples = {os.path.dirname(file.url): file for file in files}
        await self._ask_all(samples)
        hidden = {directory for directory in samples if not self._all_see(directory)}
        return [file for file in files if os.path.dirname(file.url) in hidden]

    def _unasked(self, target: str, directory: str) -> bool:
        return target not in self._silent and (target, directory) not in self._sees

    def _all_see(self, directory: str) -> bool:
        return all(self._sees.get((target, directory), True) for target in self.targets)

    async def _ask_all(self, samples: dict[str, File]) -> None:
        await asyncio.gather(*(self._ask(target, ask, samples) for target, ask in self.targets.items()))

    async def _ask(self, target: str, ask: Ask, samples: dict[str, File]) -> None:
        directories = [directory for directory in samples if self._unasked(target, directory)]
        try:
            while batch := directories[:MAX_FILES_PER_REQUEST]:
                del directories[:MAX_FILES_PER_REQUEST]
                seen = await ask(
                    StatFiles([(os.fsencode(samples[name].url), samples[name].version) for name in batch])
                )
                self._sees.update(zip(((target, name) for name in batch), seen.found, strict=True))
        except ClusterError:
            self._silent.add(target)
