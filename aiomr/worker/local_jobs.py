"""A worker's state for each job: its bundle, map outputs, fetched shuffle data and task processes."""

import asyncio
import os
import zipfile
from contextlib import suppress
from pathlib import Path

from aiomr.net.address import Address
from aiomr.net.background import BackgroundTasks
from aiomr.net.connection import Disconnected
from aiomr.net.disk import off_loop
from aiomr.net.file_transfer import receive_file
from aiomr.protocol.messages import FetchBundle, Payload
from aiomr.protocol.model import AttemptId
from aiomr.worker.environments import Environments
from aiomr.worker.process_pool import ProcessPool
from aiomr.worker.shuffle_fetcher import PeerConnections, ShuffleFetcher
from aiomr.worker.work_dir import WorkDir, remove

BUNDLE_TRIES = 3


class LocalJob:
    def __init__(self, job: str, path: Path, bundles: Address | Path, peers: PeerConnections) -> None:
        """`bundles` is the coordinator, or the directory in which it keeps them."""
        self.id = job
        self.path = path
        self.scratch = path / "scratch"
        self.shuffle = ShuffleFetcher(job, self.scratch, peers, self.runs_file)
        self._bundles = bundles
        self._peers = peers
        self._fetch: asyncio.Task[None] | None = None
        self._spares: list[Path] = []
        self._members: list[str] = []  # of the bundle, once it is unpacked
        self._top_members: list[str] = []  # those that the engine reads, and no task has reason to remove
        self.wipes = 0  # how often its files have been found deleted
        remove(self.scratch)  # left by an earlier process

    def runs_file(self, index: int, number: int) -> Path:
        """Where a map attempt's output is, once it is whole."""
        return self.path / f"{index}.{number}.runs"

    def keep_spare(self, directory: Path) -> None:
        """Keep an attempt's scratch directory for the next. Removing one can wait seconds on a busy disk."""
        with suppress(OSError):
            self._spares.append(directory.rename(self.scratch / f"spare{len(self._spares)}"))

    def reuse_spare(self, directory: Path) -> None:
        if self._spares:
            with suppress(OSError):
                self._spares.pop().rename(directory)

    def holds(self) -> list[AttemptId]:
        names = (file.name.split(".") for file in self.path.glob("*.runs"))
        return [AttemptId(self.id, "map", int(index), int(number)) for index, number, _ in names]

    async def bundle(self) -> Path:
        """The unpacked bundle, fetched once for all attempts."""
        # Retry, since a pooled connection or a fetch in flight may date from before a coordinator restart,
        # and the directory may be wiped under a fetch.
        for tries_left in reversed(range(BUNDLE_TRIES)):
            if self._fetch is None or (self._fetch.done() and self._fetch.exception()):
                self._fetch = asyncio.create_task(self._fetch_bundle())
            try:
                await asyncio.shield(self._fetch)
                break
            except (Disconnected, FileNotFoundError):
                if not tries_left:
                    raise
        return self.scratch / "bundle"

    async def check(self, *, thorough: bool) -> None:
        """If files of the bundle have been deleted, count a wipe and start again from nothing."""
        wipes, directory = self.wipes, self.scratch / "bundle"
        if thorough:  # modules and side data may be thousands of files
            whole = await off_loop(_all_exist)(directory, self._members)
        else:
            whole = _all_exist(directory, self._top_members)
        if not whole and wipes == self.wipes:
            self.wipes += 1
            self._fetch, self._members, self._top_members, self._spares = None, [], [], []
            self.shuffle.drop_all()

    async def close(self) -> None:
        """Stop all transfers, and keep only the map outputs."""
        await self.shuffle.close()
        if self._fetch:
            self._fetch.cancel()
            await asyncio.gather(self._fetch, return_exceptions=True)
        await off_loop(remove)(self.scratch)

    async def _fetch_bundle(self) -> None:
        self.scratch.mkdir(parents=True, exist_ok=True)
        archive = self.scratch / "bundle.zip"
        if isinstance(self._bundles, Path):
            archive.unlink(missing_ok=True)  # left by a try that failed
            archive.symlink_to(self._bundles / self.id)
        else:
            async with self._peers.pool.borrow(self._bundles) as connection:
                payload = await connection.ask(FetchBundle(self.id), Payload, self._peers.timeout)
                await receive_file(connection, archive, payload.size)
        unpacking = asyncio.create_task(off_loop(_unpack)(archive, self.scratch / "bundle"))
        try:
            self._members = await asyncio.shield(unpacking)
            self._top_members = [name for name in self._members if "/" not in name]
        finally:
            await unpacking  # a thread cannot be cancelled, and must not write after the clean-up


class LocalJobs:
    def __init__(
        self,
        work_dir: WorkDir,
        bundles: Address | Path,
        peers: PeerConnections,
        processes: ProcessPool,
        environments: Environments,
    ) -> None:
        self.environments = environments
        self.processes = processes
        self.work_dir = work_dir
        self._bundles = bundles
        self._peers = peers
        self._cleanups = BackgroundTasks()
        self._closing = False
        self.by_id: dict[str, LocalJob] = {}
        for job in work_dir.jobs():
            self.get(job)

    def get(self, job: str) -> LocalJob:
        if job not in self.by_id:
            self.by_id[job] = LocalJob(job, self.work_dir.job(job), self._bundles, self._peers)
        return self.by_id[job]

    def forget(self, job: str, attempts: list[asyncio.Task[None]]) -> None:
        """Delete a job's files, once its cancelled attempts have ended."""
        self._cleanups.start(self._clean_up(job, attempts))

    async def close(self) -> None:
        """Stop every task process and transfer. Map outputs stay, for a restart."""
        self._closing = True
        self.processes.retire_idle()  # they exit while the files are deleted
        await self._cleanups.finish()
        await asyncio.gather(self.processes.close(), *(job.close() for job in self.by_id.values()))
        await self.environments.close()

    async def _clean_up(self, job: str, attempts: list[asyncio.Task[None]]) -> None:
        await asyncio.gather(*attempts, return_exceptions=True)
        self.processes.forget(job)
        self.environments.release(job)
        if local := self.by_id.pop(job, None):
            await local.close()
            await off_loop(remove)(local.path)
        if not self.by_id and not self._closing:
            await self.processes.fork_ahead()


def _unpack(archive: Path, directory: Path) -> list[str]:
    remove(directory)  # what a wipe has left
    with zipfile.ZipFile(archive) as bundle:
        bundle.extractall(directory)
    archive.unlink()
    return bundle.namelist()


def _all_exist(directory: Path, names: list[str]) -> bool:
    return all(os.access(os.path.join(directory, name), os.F_OK) for name in names)
