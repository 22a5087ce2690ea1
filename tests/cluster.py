"""Real `aiomr` processes for tests: commands, and daemons on loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
AIOMR = [str(Path(sys.executable).with_name("aiomr"))]


def wait_until(condition, what="a condition", timeout=60):
    """Poll until `condition()` is true, and give its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def aiomr(*arguments, expect=0, prefix=(), **options):
    """Run a command to its end, and check its exit status."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("text", True)
    done = subprocess.run(
        [*prefix, *AIOMR, *map(str, arguments)], capture_output=True, timeout=150, **options
    )
    assert done.returncode == expect, f"exit status {done.returncode}:\n{done.stderr}"
    return done


def write_job(directory, source, name="job.py"):
    """A job file, with aiomr's names imported on its first line."""
    path = directory / name
    path.write_text("from aiomr import *" + textwrap.dedent(source))
    return path


def rows(text):
    return [line.split("\t") for line in text.splitlines()]


def read_parts(directory):
    return "".join(part.read_text() for part in sorted(Path(directory).glob("part-*")))


def manifest(directory):
    return json.loads((Path(directory) / "_SUCCESS").read_text())


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Process:
    """A command in the background, with its output in files."""

    def __init__(self, log, *arguments, prefix=(), **options):
        self._log, self._stdout = log, log.with_suffix(".out")
        with self._log.open("w") as stderr, self._stdout.open("w") as stdout:
            command = [*prefix, *AIOMR, *map(str, arguments)]
            self.popen = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, **options
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def stdout(self):
        return self._stdout.read_text()

    def wait_for(self, pattern, count=1):
        """The last match, once its standard error has matched so many times."""

        def matches():
            ended = self.popen.poll() is not None
            found = list(re.finditer(pattern, self.log))
            assert len(found) >= count or not ended, f"it ended without saying {pattern!r}:\n{self.log}"
            return found[-1] if len(found) >= count else None

        return wait_until(matches, f"{pattern!r} in {self._log}")

    def wait(self, expect=0):
        assert self.popen.wait(120) == expect, f"exit status {self.popen.returncode}:\n{self.log}"
        return self

    def descendants(self):
        return psutil.Process(self.popen.pid).children(recursive=True)

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        with suppress(ProcessLookupError):
            self.popen.send_signal(signal.SIGKILL)
        self.popen.wait()


class Cluster:
    """Daemons that end with the `with` block. Their logs are then printed, for pytest to show."""

    def __init__(self, directory, show_logs=True):
        self.directory = directory
        self._show_logs = show_logs
        self.address = "127.0.0.1:0"
        self.coordinator = None
        self.workers = {}
        self._started = []

    def __enter__(self):
        self.directory.mkdir(exist_ok=True)
        return self

    def __exit__(self, *_):
        for process in reversed(self._started):
            process.kill()
            if self._show_logs:
                print(f"--- {' '.join(process.popen.args)}\n{process.log[-6000:]}")

    def start(self, *arguments, **options):
        self._started.append(Process(self.directory / f"{len(self._started)}.log", *arguments, **options))
        return self._started[-1]

    def start_coordinator(self, *flags, **options):
        """Called again, this restarts it on the same port and state directory."""
        state = self.directory / "state"
        # A home of its own, so that no other test's `submit` finds it.
        environment = os.environ | {
            "AIOMR_HOME": str(self.directory / "home"),
            "AIOMR_KEY": os.path.join(os.environ["AIOMR_HOME"], "cluster.pem"),
        }
        options.setdefault("env", environment)
        self.coordinator = self.start(
            "coordinator", "--listen", self.address, "--state-dir", state, *flags, **options
        )
        self.address = self.coordinator.wait_for(r"Listening on (\S+)\.")[1]
        return self.coordinator

    def start_worker(self, name, *flags, slots=1, wait=True, **options):
        """Called again with a name, this restarts that worker on its work directory."""
        flags = "--name", name, "--slots", slots, "--work-dir", self.work_dir(name), *flags
        self.workers[name] = self.start("worker", "--connect", self.address, *flags, **options)
        if wait:
            self.workers[name].wait_for("Joined")
        return self.workers[name]

    def start_workers(self, count, *flags, **options):
        for worker in [self.start_worker(f"w{n}", *flags, wait=False, **options) for n in range(count)]:
            worker.wait_for("Joined")

    def work_dir(self, name):
        return self.directory / name

    def run(self, command, *arguments, **options):
        return aiomr(command, *arguments, "--connect", self.address, **options)

    def submit_in_background(self, *arguments, **options):
        return self.start("submit", *arguments, "--connect", self.address, **options)

    def json(self, command, *arguments):
        return json.loads(self.run(command, *arguments, "--json").stdout)
