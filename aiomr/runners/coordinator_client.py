"""The client for a coordinator's requests, which survives broken connections and coordinator restarts."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from aiomr.errors import ClusterError
from aiomr.net.address import Address
from aiomr.net.cluster_key import Key
from aiomr.net.connection import Disconnected
from aiomr.net.file_transfer import send_range
from aiomr.net.pool import ConnectionPool
from aiomr.protocol.messages import Done, Message, Submit, Update, Watch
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

    async def submit(self, plan: JobPlan, bundle: Path | None) -> None:
        await self.upload(Submit(plan, PYTHON, bundle.stat().st_size if bundle else 0), bundle)

    async def upload(self, request: Message, file: Path | None) -> None:
        async with self._watches.borrow(self.address) as connection:  # a job's watch will reuse it
            connection.send(request)
            if file:
                await send_range(connection, file, 0, file.stat().st_size)
            await connection.receive(Done)

    async def watch(self, job: str, listener: JobListener, *, follow: bool = True) -> JobStatus:
        """Forward a job's log and progress to `listener`, until the job ends if `follow` is set."""
        last_line, waiting_for = 0, ""

        async def listen(connected: Callable[[], None]) -> JobStatus:
            nonlocal last_line, waiting_for
            async with self._watches.borrow(self.address) as connection:
                connection.send(Watch(job, last_line, follow))
                while True:
                    update: Update = await connection.receive(Update)
                    connected()
                    for line in update.log:
                        last_line = line.number
                        listener.log(line)
                    if follow and update.status.waiting_for not in ("", waiting_for):
                        listener.notice(f"{update.status.name} is waiting for {update.status.waiting_for}.")
                    waiting_for = update.status.waiting_for
                    if update.last or update.status.state == "running":
                        listener.progress(update.status)
                    if update.last:
                        return update.status

        return await self.retry(listen, listener)

    async def retry(self, action: Callable[[Callable[[], None]], Awaitable[T]], listener: JobListener) -> T:
        """Retry `action` while the coordinator is unreachable.

        `action` gets a callback to call after each reply, which resets the reconnect timeout.
        """
        lost_since: float | None = None
        notified = False

        def connected() -> None:
            nonlocal lost_since, notified
            if notified:
                listener.notice("The coordinator is back.")
            lost_since, notified = None, False

        while True:
            try:
                result = await action(connected)
                connected()
                return result
            except Disconnected as error:
                if lost_since is None:  # a pooled connection may merely have gone stale
                    lost_since = time.monotonic()
                    continue
                if time.monotonic() - lost_since > RECONNECT_TIMEOUT:
                    raise ClusterError(f"Gave up on the coordinator. {error.message}") from None
                if not notified:
                    listener.notice(f"Waiting for the coordinator. {error.message}")
                notified = True
                await asyncio.sleep(RECONNECT_DELAY)

    def close(self) -> None:
        self._requests.close()
        self._watches.close()
