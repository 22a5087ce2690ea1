"""A cluster in which every daemon, and the client, has a host of its own, and each daemon a small disk."""

import os
import shutil
from contextlib import suppress

from aiomr.dfs.limits import RESERVE
from tests.cluster import Cluster

DISK = RESERVE + (16 << 20)


class Site(Cluster):
    """`network` has the hosts `head` and `desk`, and one named after each worker."""

    def __init__(self, directory, network):
        super().__init__(directory)
        self.network = network
        self.address = f"{network['head'].ip}:7460"
        for name in network.keys() - {"desk"}:
            network[name].mount_disk(self._mount_point(name), DISK)

    def start(self, command, *arguments, **options):
        if command == "worker":
            host = arguments[arguments.index("--work-dir") + 1].name
        else:
            host = "head" if command == "coordinator" else "desk"
        return super().start(command, *arguments, **options | {"prefix": self.network[host].prefix})

    def start_clone(self, name, host):
        """Start a second worker of this name on another host, from a copy of the first's work directory."""
        self.wipe_disk(host)
        with suppress(shutil.Error):  # the original deletes files meanwhile
            shutil.copytree(self.disk(name), self.disk(host), dirs_exist_ok=True)
        flags = "--name", name, "--slots", 1, "--work-dir", self.work_dir(host)
        return self.start("worker", "--connect", self.address, *flags)

    def run(self, command, *arguments, **options):
        return super().run(command, *arguments, prefix=self.network["head"].prefix, **options)

    def disk(self, host):
        return self.network[host].path(self._mount_point(host))

    def fill_disk(self, host, leave=0):
        with suppress(OSError), (self.disk(host) / "filler").open("wb", buffering=0) as filler:
            filler.truncate(max(0, filler.write(bytes(DISK)) - leave))

    def clear_disk(self, host):
        (self.disk(host) / "filler").unlink(missing_ok=True)

    def wipe_disk(self, host):
        for entry in self.disk(host).iterdir():
            shutil.rmtree(entry, ignore_errors=True) if entry.is_dir() else entry.unlink(missing_ok=True)

    def leftovers(self):
        places = [self.disk("head") / "bundles", *(self.disk(name) / "jobs" for name in self.workers)]
        # A wiped directory counts until its worker has made it again.
        return [path for place in places for path in (place.iterdir() if place.exists() else [place])]

    def processes(self):
        """The ids of all that run on its hosts."""
        keepers = {host.pid for host in self.network.values()}
        networks = set(map(_network_of, keepers))
        everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
        return [pid for pid in everyone if pid not in keepers and _network_of(pid) in networks]

    def _mount_point(self, host):
        return self.directory / "state" if host == "head" else self.work_dir(host)


def _network_of(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")
