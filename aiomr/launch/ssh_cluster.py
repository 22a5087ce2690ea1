"""Starts, mends and stops the workers of a cluster through ssh."""

import asyncio
import hashlib
import socket
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path

from aiomr.errors import ClusterError
from aiomr.launch import ssh
from aiomr.launch.detached import POLL_INTERVAL
from aiomr.launch.head import AIOMR, COORDINATOR_TIMEOUT, JOIN_TIMEOUT, Display, Head, own_addresses
from aiomr.launch.host_list import worker_name
from aiomr.launch.installation import Installation
from aiomr.launch.record import Record, SshHost
from aiomr.net.address import DEFAULT_PORT, Address
from aiomr.net.discovery import this_allocation
from aiomr.net.home import home
from aiomr.packages.environments import LocalEnvironment
from aiomr.packages.installer import BUILD_TIMEOUT
from aiomr.packages.platforms import Platform
from aiomr.packages.requirements import Requirements
from aiomr.packages.wheels import wheel_path
from aiomr.protocol.packages import Wheel
from aiomr.submit.threads import in_thread
from aiomr.units import format_size, plural

AT_ONCE = 32  # hosts
LOGINS_AT_ONCE = 8  # an sshd that they all go through drops logins beyond ten


class SshCluster:
    def __init__(self, record: Record, head: Head, display: Display) -> None:
        self._record = record
        self._head = head
        self._display = display
        # So that two clusters on one host and login keep apart.
        self._id = _digest(socket.gethostname(), str(home()), this_allocation())[:12]
        self._wheels: dict[tuple[object, ...], asyncio.Future[list[Wheel]]] = {}
        self._reached: dict[str, str] = {}  # the first name of each host, by its id
        self._logins = asyncio.Semaphore(LOGINS_AT_ONCE)

    async def up(self, hosts: Mapping[str, SshHost]) -> dict[str, str]:
        """Returns why each host that failed did."""
        record = self._record
        self._environments = {
            file: LocalEnvironment.find(Requirements.read([file]), self._display.say)
            for file in {host.requirements for host in hosts.values()}
            if file
        }
        if not self._head.process.is_running():
            record.listen = record.listen or str(_free_address())
            flags = f"--listen={record.listen}", f"--key={record.key}", f"--allocation={this_allocation()}"
            await self._head.start([*AIOMR, "coordinator", *flags])
            record.listen = str(Address.parse(record.listen)._replace(port=self._head.client.address.port))
            record.save()
        return await self._on_each(hosts, lambda name: self._bring_up(name, hosts[name]))

    async def down(self, names: list[str], drain_timeout: float = 0) -> dict[str, str]:
        """Returns why each host that failed did. Those are forgotten too."""

        async def stop(name: str) -> None:
            async with self._connect(name, self._record.hosts[name]) as agent:
                self._display.show(name, "draining" if drain_timeout else "stopping")
                await agent.call("stop", drain_timeout, timeout=drain_timeout + ssh.REPLY_TIMEOUT)

        failures = await self._on_each(names, stop)
        self._record.hosts = {name: host for name, host in self._record.hosts.items() if name not in names}
        self._record.save()
        return failures

    async def _on_each(
        self, names: Iterable[str], action: Callable[[str], Awaitable[None]]
    ) -> dict[str, str]:
        turns, failures = asyncio.Semaphore(AT_ONCE), dict.fromkeys(names, "")

        async def attempt(name: str) -> None:
            async with turns:
                try:
                    await action(name)
                except ClusterError as error:
                    failures[name] = str(error)
                finally:
                    self._display.show(name, None)

        for error in filter(None, await asyncio.gather(*map(attempt, failures), return_exceptions=True)):
            raise error
        return {name: why for name, why in failures.items() if why}

    def _connect(self, name: str, host: SshHost) -> AbstractAsyncContextManager[ssh.RemoteAgent]:
        self._display.show(name, "connecting")
        return ssh.connect(host.ssh, name, host.python, self._id, self._logins)

    async def _bring_up(self, name: str, host: SshHost) -> None:
        record = self._record
        async with self._connect(name, host) as agent:
            facts = await agent.call("describe")
            if (other := self._reached.setdefault(facts["id"], name)) != name:
                return self._display.say(f"{name} is the same host as {other}.")
            await self._install(agent, name, host, Platform.parse(facts["platform"]))
            earlier = {worker.id for worker in await self._head.workers()}
            is_new = await self._start_worker(agent, name, host, facts["caller"])
            slots = await self._joined(agent, earlier if is_new else set())
        record.hosts.pop(record.names.get(facts["id"], name), None)
        record.hosts[name], record.names[facts["id"]] = host, name
        record.save()
        outcome = "has joined" if is_new else "is up already"
        self._display.say(f"{name} {outcome}, with {plural(slots, 'slot')}.")

    async def _install(self, agent: ssh.RemoteAgent, name: str, host: SshHost, platform: Platform) -> None:
        self._display.show(name, "packing")
        wheels = await self._wheels_for(host, platform)
        await self._send(agent, name, await agent.call("missing", [wheel.id for wheel in wheels]))
        self._display.show(name, "installing")
        contents = {wheel.name: wheel.id for wheel in wheels}
        await agent.call("install", _digest(*sorted(contents.values())), contents, timeout=BUILD_TIMEOUT)

    async def _start_worker(self, agent: ssh.RemoteAgent, name: str, host: SshHost, caller: str) -> bool:
        """Returns False if the same one is running already."""
        self._display.show(name, "starting")
        record, listen = self._record, Address.parse(self._record.listen)
        addresses = [host.advertise] if host.advertise else own_addresses(listen, caller)
        flags = [f"--name={worker_name(name)}", f"--coordinator-timeout={COORDINATOR_TIMEOUT}"]
        flags += host.worker.arguments
        key, was_known = Path(record.key).read_text(), name in record.hosts
        record.hosts.setdefault(name, host)  # so that `down` finds the worker if this is interrupted
        record.save()
        try:
            return bool(await agent.call("start", key, addresses, listen.port, flags, host.worker.work_dir))
        except ClusterError:
            if not was_known:  # nothing has been started
                del record.hosts[name]
                record.save()
            raise

    async def _wheels_for(self, host: SshHost, platform: Platform) -> list[Wheel]:
        if (key := (host.requirements, host.wheel_dir, platform)) not in self._wheels:
            wheel_dir = Path(host.wheel_dir) if host.wheel_dir else None
            installation = Installation(self._environments.get(host.requirements or ""), wheel_dir)
            self._wheels[key] = in_thread(partial(installation.wheels_for, platform, self._display.say))
        return await self._wheels[key]

    async def _send(self, agent: ssh.RemoteAgent, name: str, ids: list[str]) -> None:
        files = {id: wheel_path(id) for id in ids}
        sent, total = 0, sum(file.stat().st_size for file in files.values())

        def on_sent(size: int) -> None:
            nonlocal sent
            sent += size
            self._display.show(
                name, f"sending {plural(len(ids), 'package')}: {sent / total:.0%} of {format_size(total)}"
            )

        for id, file in files.items():
            await agent.send_file(id, file, on_sent)

    async def _joined(self, agent: ssh.RemoteAgent, earlier: set[str]) -> int:
        """Returns its slots. `earlier` are the ids of sessions that cannot be this worker's."""
        deadline = time.monotonic() + JOIN_TIMEOUT
        while True:
            name, log = await agent.call("check")
            for worker in await self._head.workers():
                if worker.id not in earlier and worker.name == name:
                    return worker.slots
            if time.monotonic() > deadline:
                raise ClusterError(f"Its worker has not joined after {JOIN_TIMEOUT:g} s. {log}")
            await asyncio.sleep(2 * POLL_INTERVAL)


def _free_address() -> Address:
    """The usual port, unless another user of this machine has it."""
    with suppress(OSError), socket.create_server(("", DEFAULT_PORT)):
        return Address("0.0.0.0", DEFAULT_PORT)
    return Address("0.0.0.0", 0)


def _digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
