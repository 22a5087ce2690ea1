"""Requests to a coordinator, through connections that may break and restarts of the coordinator."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from aiomr.errors import ClusterError
from aiomr.net.address import Address
from aiomr.net.connection import Disconnected
from aiomr.net.file_transfer import send_range
from aiomr.net.key import Key
from aiomr.net.pool import ConnectionPool
from aiomr.protocol.messages import (
    Done,
    Message,
    Submit,
    Update,
    Watch,
)
from aiomr.protocol.model import JobPlan, JobStatus
from aiomr.runners.base import JobListener
from aiomr.version import PYTHON

RECONNECT_TIMEOUT = 600.0


RECONNECT_DELAY = 0.2


MAX_WATCHED_JOBS = 64  # each holds a connection; more wait their turn


T = TypeVar("T")


class CoordinatorClient:
    """Requests to one coordinator."""

    def __init__(self, address: Address, key: Key) -> None:
        self.address = address
        self.key = key
        self._requests = ConnectionPool(key)
        self._watches = ConnectionPool(key, MAX_WATCHED_JOBS)

    async def ask(self, request: Message, expected: Any) -> Any:
        async with self._requests.borrow(self.address) as connection:
            return await connection.ask(request, expected)

    async def submit(self, plan: JobPlan, bundle: Path) -> None:
        size = bundle.stat().st_size
        async with self._watches.borrow(self.address) as connection:  # which the watch will reuse
            connection.send(Submit(plan, PYTHON, size))
            await send_range(connection, bundle, 0, size)
            await connection.receive(Done)

    async def watch(self, job: str, listener: JobListener, *, follow: bool = True) -> JobStatus:
        """Pass on a job's log and progress, to its end if `follow`."""
        seen, waiting_for = 0, ""

        async def listen(connected: Callable[[], None]) -> JobStatus:
            nonlocal seen, waiting_for
            async with self._watches.borrow(self.address) as connection:
                connection.send(Watch(job, seen, follow))
                while True:
                    update: Update = await connection.receive(Update)
                    connected()
                    for line in update.log:
                        seen = line.number
                        listener.log(line)
                    if follow and update.status.waiting_for not in ("", waiting_for):
                        listener.notice(f"{update.status.name} is waiting for {update.status.waiting_for}.")
                    waiting_for = update.status.waiting_for
                    if update.last or update.status.state == "running":
                        listener.progress(update.status)
                    if update.last:
                        return update.status

        return await self.persist(listen, listener)

    async def persist(self, action: Callable[[Callable[[], None]], Awaitable[T]], listener: JobListener) -> T:
        """Repeat `action` while the coordinator is away. It calls its argument whenever it gets through."""
        lost_since: float | None = None
        told = False

        def connected() -> None:
            nonlocal lost_since, told
            if told:
                listener.notice("The coordinator is back.")
            lost_since, told = None, False

        while True:
            try:
                result = await action(connected)
                connected()
                return result
            except Disconnected as error:
                if lost_since is None:  # a kept connection may merely have gone stale
                    lost_since = time.monotonic()
                    continue
                if time.monotonic() - lost_since > RECONNECT_TIMEOUT:
                    raise ClusterError(f"Gave up on the coordinator. {error.message}") from None
                if not told:
                    listener.notice(f"Waiting for the coordinator. {error.message}")
                told = True
                await asyncio.sleep(RECONNECT_DELAY)

    def close(self) -> None:
        self._requests.close()
        self._watches.close()
