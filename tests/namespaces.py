"""Hosts with networks of their own, joined by a bridge, whose links can be cut. Needs Linux and root.

    with Network("head", "a", "b") as network:
        subprocess.run([*network["a"].prefix, "ping", network["b"].ip])
        network.cut("a", "b", one_way=True)
        network.heal()

The namespaces have no names and no link to the real network. Each lasts as long as a process in it, and
its keeper ends when this process does, however that ends. So there is nothing to collide or be left behind.
"""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

from tests.servers.launch import locked, run

# Connections are tracked from the start, so that a cut can tell who dialled those that are already open.
_FIREWALL = """
table ip cuts {
    set callers { type ipv4_addr; }
    set callees { type ipv4_addr; }
    chain input {
        type filter hook input priority 0;
        ct direction original ip saddr @callers drop
        ct direction reply ip saddr @callees drop
    }
}
"""


def install():
    with locked("namespaces"):
        if not (shutil.which("ip") and shutil.which("nft")):
            run("apt-get", "update")
            run("apt-get", "install", "--yes", "--no-install-recommends", "iproute2", "nftables")


class Host:
    """`prefix` goes before a command to run it here. It execs, so the process's id is the command's."""

    def __init__(self, stack, ip):
        self.ip = ip
        keeper = ["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"]
        self._keeper = stack.enter_context(
            subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        )
        stack.callback(self._keeper.kill)
        assert self._keeper.stdout.readline(), "cannot make a network namespace, which needs root"
        self.pid = self._keeper.pid
        enter = f'exec nsenter --target {self.pid} --net --mount env --chdir "$PWD" "$@"'
        self.prefix = ["sh", "-c", enter, "sh"]

    def run(self, *command, input=""):
        done = subprocess.run([*self.prefix, *map(str, command)], input=input, capture_output=True, text=True)
        assert done.returncode == 0, f"{command} failed: {done.stderr}"
        return done.stdout

    def mount_disk(self, directory, size):
        """Put an empty disk of `size` bytes over a directory, for this host alone."""
        Path(directory).mkdir(parents=True, exist_ok=True)
        self.run("mount", "--types", "tmpfs", "--options", f"size={size}", "disk", directory)

    def path(self, path):
        """A path by which the test sees what this host sees at `path`."""
        return Path(f"/proc/{self.pid}/root{Path(path).absolute()}")


class Network(dict):
    """Its hosts by name, inside `with`. Stop what runs on them before leaving."""

    def __init__(self, *names):
        self._names = names

    def __enter__(self):
        install()
        with ExitStack() as stack:
            switch = Host(stack, None)
            wiring = ["link add name switch up type bridge"]
            for number, name in enumerate(self._names, 1):
                host = self[name] = Host(stack, f"10.0.0.{number}")
                wiring.append(f"link add name port{number} type veth peer name eth0 netns {host.pid}")
                wiring.append(f"link set port{number} master switch up")
            switch.run("ip", "-batch", "-", input="\n".join(wiring))
            for host in self.values():
                setup = f"link set lo up\naddress add {host.ip}/24 dev eth0\nlink set eth0 up"
                host.run("ip", "-batch", "-", input=setup)
                host.run("nft", "--file", "-", input=_FIREWALL)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def cut(self, caller, callee, *, one_way=False):
        """Drop the packets between two hosts; if `one_way`, only on connections that `caller` dials."""
        self[callee].run("nft", f"add element ip cuts callers {{ {self[caller].ip} }}")
        self[caller].run("nft", f"add element ip cuts callees {{ {self[callee].ip} }}")
        if not one_way:
            self.cut(callee, caller, one_way=True)

    def isolate(self, name):
        for other in self.keys() - {name}:
            self.cut(name, other)

    def mend(self, one, other):
        """Undo the cuts between two hosts."""
        for here, there in (one, other), (other, one):
            elements = [f"element ip cuts {side} {{ {self[there].ip} }}" for side in ("callers", "callees")]
            # Added first, since only what is there can be deleted.
            self[here].run("nft", "; ".join(f"{verb} {e}" for e in elements for verb in ("add", "delete")))

    def heal(self):
        """Undo every cut."""
        for host in self.values():
            host.run("nft", "flush set ip cuts callers; flush set ip cuts callees")
