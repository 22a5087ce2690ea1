"""A worker's environments: each is built once from the coordinator's wheels, and has its own fork server."""

import asyncio
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import msgspec

from aiomr.net.address import Address
from aiomr.net.disk import off_loop
from aiomr.net.file_transfer import receive_file
from aiomr.net.pool import ConnectionPool
from aiomr.packages import expiry, installer
from aiomr.packages.distributions import installed
from aiomr.packages.environments import ENVIRONMENTS, key_of, put_in_front, uv_path
from aiomr.packages.platforms import Platform
from aiomr.protocol.messages import Payload
from aiomr.protocol.packages import Environment, FetchWheel, Wheel
from aiomr.worker.startup import ForkServer

IDLE_SECONDS = 300.0  # for which an environment's fork server outlasts its last job


@dataclass
class _InUse:
    opening: asyncio.Task[ForkServer]
    resources: ExitStack
    jobs: set[str] = field(default_factory=set)
    idle_since: float = 0.0


class Environments:
    def __init__(self, work_dir: Path, base: ForkServer, coordinator: Address, pool: ConnectionPool) -> None:
        self._directory = work_dir / ENVIRONMENTS
        self._base = base
        self._coordinator = coordinator
        self._pool = pool
        self._in_use: dict[str, _InUse] = {}
        self._on_base: set[str] = set()  # the jobs whose packages this worker's own Python has

    async def fork_server(self, job: str, description: Path) -> ForkServer | None:
        """None if this worker's own Python has the very packages. Raises BuildFailed."""
        if job in self._on_base:
            return None
        environment = msgspec.json.decode(description.read_bytes(), type=Environment)
        key = key_of(environment.packages)
        if key not in self._in_use and await off_loop(_has_all)(environment.packages):
            self._on_base.add(job)
            return None
        used = self._in_use.get(key)
        if not used or (used.opening.done() and not expiry.is_built(self._directory / key)):
            if used:  # its build failed, or its files have been wiped
                used.resources.close()
            resources = ExitStack()
            opening = asyncio.create_task(self._open(self._directory / key, environment, resources))
            used = self._in_use[key] = _InUse(opening, resources, used.jobs if used else set())
        used.jobs.add(job)
        return await asyncio.shield(used.opening)

    def release(self, job: str) -> None:
        self._on_base.discard(job)
        for used in self._in_use.values():
            if job in used.jobs:
                used.jobs.remove(job)
                used.idle_since = time.monotonic()

    async def expire(self) -> NoReturn:
        while True:
            await asyncio.sleep(IDLE_SECONDS / 5)
            for key, used in list(self._in_use.items()):
                if (
                    not used.jobs
                    and used.opening.done()
                    and time.monotonic() - used.idle_since > IDLE_SECONDS
                ):
                    self._in_use.pop(key).resources.close()
            await off_loop(expiry.remove_unused)(self._directory)

    async def close(self) -> None:
        """Call this once every task process has been stopped."""
        for used in self._in_use.values():
            used.opening.cancel()
            await asyncio.gather(used.opening, return_exceptions=True)
            used.resources.close()

    async def _open(self, directory: Path, environment: Environment, resources: ExitStack) -> ForkServer:
        def build(path: Path) -> None:
            installer.install_wheels(uv_path(), path, files)
            put_in_front(path)

        self._directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._directory) as scratch:
            wheels = [] if expiry.is_built(directory) else _wheels_for_this_host(environment)
            files = {wheel.name: await self._fetch(wheel, Path(scratch, wheel.id)) for wheel in wheels}
            resources.enter_context(await off_loop(expiry.claim)(directory, build))
        python = installer.python_in(directory / expiry.CONTENTS)
        return resources.enter_context(closing(self._base.sibling(python)))

    async def _fetch(self, wheel: Wheel, path: Path) -> Path:
        async with self._pool.borrow(self._coordinator) as connection:
            await receive_file(connection, path, (await connection.ask(FetchWheel(wheel.id), Payload)).size)
        return path


def _has_all(packages: list[str]) -> bool:
    own = installed()
    return all((found := own.get(package.split()[0])) and found.identity == package for package in packages)


def _wheels_for_this_host(environment: Environment) -> list[Wheel]:
    here = Platform.here()
    for platform, wheels in environment.wheels.items():
        if here.runs_builds_of(Platform.parse(platform)):
            return wheels
    raise installer.BuildFailed(
        f"The job's packages are for {' and '.join(environment.wheels)}, and this host is {here}.",
        "Submit the job again, so that it brings packages for the present workers.",
    )
