"""The coordinator that `up` runs on this machine, and what `up` and `down` ask of it."""

import asyncio
import re
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

import psutil

from aiomr.errors import ClusterError, UsageError
from aiomr.launch.detached import POLL_INTERVAL, Detached, last_lines
from aiomr.launch.record import launch_directory
from aiomr.net.address import Address
from aiomr.net.cluster_key import Key
from aiomr.net.discovery import announced, this_allocation
from aiomr.net.home import home
from aiomr.net.interfaces import external_host
from aiomr.protocol.messages import Jobs, ListJobs, ListWorkers, Workers
from aiomr.protocol.model import WorkerInfo
from aiomr.runners.coordinator_client import CoordinatorClient
from aiomr.units import plural, some_of

AIOMR = sys.executable, "-P", "-m", "aiomr"
START_TIMEOUT = 60.0
JOIN_TIMEOUT = 60.0  # for a worker that has been started
COORDINATOR_TIMEOUT = 900  # after which a worker that has lost its coordinator ends


class Display(Protocol):
    def say(self, text: str) -> None: ...

    def show(self, host: str, doing: str | None) -> None:
        """What is going on at a host, or None once that is over."""


class Head:
    def __init__(self) -> None:
        self.process = Detached(launch_directory(), "coordinator")
        self._client: CoordinatorClient | None = None

    def refuse_other_coordinator(self) -> None:
        if (found := announced(this_allocation())) and not self.process.is_running():
            raise UsageError(
                f"A coordinator that `aiomr up` did not start is running here, at {found[0]}.",
                "Stop it first, or set AIOMR_HOME to another directory for this cluster.",
            )

    async def start(self, command: Sequence[str | Path]) -> None:
        self.process.start(command, {"AIOMR_HOME": str(home())})
        deadline = time.monotonic() + START_TIMEOUT
        while not (announced(this_allocation()) and self.dashboard()):
            if not self.process.is_running() or time.monotonic() > deadline:
                self.process.stop()
                raise ClusterError(f"The coordinator did not start:\n{last_lines(self.process.log)}")
            await asyncio.sleep(POLL_INTERVAL)

    @property
    def client(self) -> CoordinatorClient:
        if not self._client:
            if not (found := announced(this_allocation())):
                raise ClusterError(f"The coordinator has ended:\n{last_lines(self.process.log)}")
            self._client = CoordinatorClient(found[0], Key(found[1]))
        return self._client

    def dashboard(self) -> str:
        with self.process.log.open(errors="replace") as log:
            return next(
                (found[0] for line in log if (found := re.search(r"The dashboard is at \S+", line))), ""
            )

    async def workers(self) -> list[WorkerInfo]:
        reply: Workers = await self.client.ask(ListWorkers(), Workers)
        return [worker.info for worker in reply.workers]

    async def drain(self, timeout: float, display: Display) -> None:
        """Wait for the running jobs, and for the clients, which may still have results to fetch."""
        deadline, said = time.monotonic() + timeout, False
        with suppress(ClusterError), closing(self.client) as client:
            while True:
                listing: Jobs = await client.ask(ListJobs("entries"), Jobs)
                cluster: Workers = await client.ask(ListWorkers(), Workers)
                names = [job.status.name for job in listing.jobs if job.ended is None]
                if not (cluster.workers and (names or cluster.clients)):
                    return
                names = names or [plural(cluster.clients, "connected client")]
                if time.monotonic() >= deadline:
                    return display.say(f"Not waiting any longer for {some_of(names)}.")
                if not said:
                    display.say(
                        f"Waiting up to {timeout:g} s for {some_of(names)}. To stop now, use --timeout 0."
                    )
                said = True
                await asyncio.sleep(5 * POLL_INTERVAL)


def own_addresses(listen: Address, caller: str = "") -> list[str]:
    """Where other hosts may find this one, the likeliest first. `caller` is where one saw ssh come from."""
    if not listen.is_wildcard:
        return [listen.host]
    own = {found.address for interface in psutil.net_if_addrs().values() for found in interface}
    guesses = external_host(socket.AF_INET6 if ":" in listen.host else socket.AF_INET), socket.gethostname()
    return list(dict.fromkeys(filter(None, [caller if caller in own else "", *guesses])))
