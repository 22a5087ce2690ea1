"""Whether a cluster's workers see the client's files. It is tested, never guessed from names."""

import asyncio
import os
import tempfile
from pathlib import Path

from aiomr.errors import ClusterError
from aiomr.net.address import Address
from aiomr.net.endpoints import Pool
from aiomr.net.key import Key
from aiomr.net.messages import Look, Seen
from aiomr.scheduler.model import WorkerInfo
from aiomr.storage import File, expand

LOOK_TIMEOUT = 5.0
MOST_LOOKS = 1000  # files in one request


class Sight:
    """Each worker is asked once about each directory. One that does not answer has no say."""

    def __init__(self, key: Key) -> None:
        self.workers: list[WorkerInfo] = []
        self._pool = Pool(key)
        self._sees: dict[tuple[str, str], bool] = {}  # by the worker's id and the directory
        self._silent: set[str] = set()

    async def shares(self, directory: Path) -> bool:
        """Whether every worker finds a nonce file there."""
        if any(self._unasked(worker, str(directory)) for worker in self.workers):
            with tempfile.NamedTemporaryFile(dir=directory, prefix=".aiomr-nonce-") as nonce:
                await self._ask_all({str(directory): expand(nonce.name)[0]})
        return self._all_see(str(directory))

    async def unseen(self, files: list[File]) -> list[File]:
        """An input's directory may be read-only, so its own inode and time of change stand in for a nonce."""
        await self._ask_all({os.path.dirname(file.url): file for file in files})
        directories = {os.path.dirname(file.url) for file in files}
        hidden = {directory for directory in directories if not self._all_see(directory)}
        return [file for file in files if os.path.dirname(file.url) in hidden]

    def close(self) -> None:
        self._pool.close()

    def _unasked(self, worker: WorkerInfo, directory: str) -> bool:
        return worker.id not in self._silent and (worker.id, directory) not in self._sees

    def _all_see(self, directory: str) -> bool:
        return all(self._sees.get((worker.id, directory), True) for worker in self.workers)

    async def _ask_all(self, samples: dict[str, File]) -> None:
        await asyncio.gather(*(self._ask(worker, samples) for worker in self.workers))

    async def _ask(self, worker: WorkerInfo, samples: dict[str, File]) -> None:
        directories = [directory for directory in samples if self._unasked(worker, directory)]
        try:
            while batch := directories[:MOST_LOOKS]:
                del directories[:MOST_LOOKS]
                look = Look([(os.fsencode(samples[name].url), samples[name].version) for name in batch])
                async with self._pool.borrow(Address.parse(worker.address), LOOK_TIMEOUT) as connection:
                    seen: Seen = await connection.ask(look, Seen, LOOK_TIMEOUT)
                self._sees.update(zip(((worker.id, name) for name in batch), seen.found, strict=True))
        except ClusterError:
            self._silent.add(worker.id)
