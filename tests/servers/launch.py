"""Installing a server once for a checkout, and running it for as long as a block lasts."""

import fcntl
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

HOME = Path(os.environ.get("AIOMR_TEST_SERVERS") or Path(__file__).parents[2] / ".servers").absolute()
START_SECONDS = 120


@contextmanager
def locked(name):
    HOME.mkdir(parents=True, exist_ok=True)
    with open(HOME / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def installed(name, install):
    """The directory that `install(directory)` has filled, now or in an earlier run."""
    directory = HOME / name
    with locked(name):
        if not (directory / "complete").exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            install(directory)
            (directory / "complete").touch()
    return directory


def run(*command, cwd=None):
    if not shutil.which(command[0]):
        raise RuntimeError(f"The test servers need `{command[0]}` on PATH; see docs/storage.md.")
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-4000:]}")


def install_from_conda_forge(packages, prefix):
    with locked("conda"):
        channel = "--override-channels", "-c", "conda-forge"
        run("micromamba", "create", "-y", "-p", prefix, *channel, *packages.split())


def free_ports(count):
    """Ports below the range that the kernel hands out, so that no other test is given one meanwhile.

    Hold `locked("ports")` until the server has bound them.
    """
    ports = []
    for port in range(20000 + os.getpid() % 400 * 20, 32000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise RuntimeError("no free ports")


class Processes(ExitStack):
    """Servers whose data is thrown away, so that they can be killed outright at the end."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.running = {}

    def start(self, name, command, env=None):
        with open(self.directory / f"{name}.log", "wb") as log:
            process = subprocess.Popen(
                command, cwd=self.directory, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.running[name] = process
        self.callback(process.wait)
        self.callback(process.kill)

    def wait_until(self, ready, not_yet):
        """Poll `ready`, which may raise `not_yet`. Fails with the logs if a server ends or is too slow."""
        deadline, last_error = time.monotonic() + START_SECONDS, None
        while time.monotonic() < deadline and all(p.poll() is None for p in self.running.values()):
            try:
                if ready():
                    return
            except not_yet as error:
                last_error = error
            time.sleep(0.1)
        logs = [(self.directory / f"{name}.log").read_text()[-3000:] for name in self.running]
        raise RuntimeError("\n".join(["A test server did not start:", *logs])) from last_error
