"""What `up` and `down` do on a host. It arrives through ssh, with the few modules that it imports.

Each request is a line of JSON on standard input. Each reply is a line that starts with MARK, since a shell's
start-up files may print too.
"""

import json
import os
import re
import socket
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiomr.errors import AiomrError, ClusterError
from aiomr.launch.detached import Detached, last_lines, write_private
from aiomr.launch.reachability import first_reachable
from aiomr.packages import expiry, installer
from aiomr.packages.platforms import Platform

MARK = "aiomr-reply "
PIECE = 1 << 20


class Agent:
    """Hosts may share one home, so what belongs to one host carries its name."""

    def __init__(self, cluster: str) -> None:
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        self._root = Path(os.environ.get("AIOMR_HOME") or Path(state, "aiomr")).absolute() / "hosted"
        self._wheels = self._root / "wheels"
        self._name = f"{cluster}@{socket.gethostname()}"
        self._own = self._root / self._name
        self._worker = Detached(self._own, "worker")

    def describe(self) -> dict[str, str]:
        """The id is the same by whichever name the host is reached."""
        for directory in self._root.parent, self._root, self._wheels, self._own:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (self._own / "id").symlink_to(os.urandom(8).hex())
        caller = os.environ.get("SSH_CONNECTION", "").partition(" ")[0]
        return {"platform": str(Platform.here()), "caller": caller, "id": os.readlink(self._own / "id")}

    def missing(self, ids: list[str]) -> list[str]:
        return [id for id in ids if not expiry.is_kept(self._wheels / id)]

    def receive(self, id: str, size: int) -> None:
        with tempfile.NamedTemporaryFile(dir=self._wheels, delete=False) as draft:
            try:
                while size:
                    if not (piece := sys.stdin.buffer.read(min(size, PIECE))):
                        raise EOFError
                    size -= draft.write(piece)
                draft.flush()
                os.fsync(draft.fileno())
            except BaseException:
                os.unlink(draft.name)
                raise
        os.rename(draft.name, self._wheels / id)

    def install(self, id: str, wheels: dict[str, str]) -> None:
        """uv comes out of its own wheel."""

        def build(path: Path) -> None:
            files = {name: self._wheels / id for name, id in wheels.items()}
            with zipfile.ZipFile(
                next(file for name, file in files.items() if name.startswith("uv-"))
            ) as wheel:
                member = next(name for name in wheel.namelist() if name.endswith("/scripts/uv"))
                with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                    os.chmod(uv := wheel.extract(member, scratch), 0o700)
                    installer.install_wheels(uv, path, files)

        self._installation = self._root / "installations" / f"{id}-{sys.executable.replace('/', '_')[-100:]}"
        self._in_use = expiry.claim(self._installation, build)
        expiry.remove_unused(self._installation.parent)
        expiry.remove_unused(self._wheels)

    def start(
        self, key: str, hosts: list[str], port: int, arguments: list[str], work_dir: str | None
    ) -> bool:
        """Returns False if the same worker is running already. Any other is replaced."""
        key_file, settings = self._own / "cluster.pem", self._own / "command.json"
        work = (
            Path(work_dir, f"aiomr-{self._name}").expanduser().absolute() if work_dir else self._own / "work"
        )
        python = installer.python_in(self._installation / expiry.CONTENTS)
        command = [str(python), "-P", "-m", "aiomr", "worker", f"--connect={first_reachable(hosts, port)}"]
        command += f"--key={key_file}", f"--work-dir={work}", *arguments
        wanted = json.dumps(command).encode()
        if self._worker.is_running() and (settings.read_bytes(), key_file.read_text()) == (wanted, key):
            return False
        try:
            work.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ClusterError(f"Cannot work in {work}: {error.strerror}.", "Change --work-dir.") from None
        self._worker.stop()
        write_private(key_file, key.encode())
        write_private(settings, wanted)
        path = f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        self._worker.start(command, {"PATH": path}, [self._in_use])
        return True

    def check(self) -> tuple[str | None, str]:
        """The name that the worker was last given, and the end of its log. Raises if it has ended."""
        log = self._worker.log
        if not self._worker.is_running():
            raise ClusterError(f"Its worker ended:\n{last_lines(log)}")
        names = re.findall(r" Joined \S+ as (\S+), with", log.read_text(errors="replace"))
        return names[-1] if names else None, f"{log} ends:\n{last_lines(log)}"

    def stop(self, drain_timeout: float) -> None:
        self._worker.stop(drain_timeout)
        (self._own / "cluster.pem").unlink(missing_ok=True)


def main() -> None:
    agent = Agent(json.loads(sys.stdin.buffer.readline()))
    _reply(result=None)
    while line := sys.stdin.buffer.readline():
        method, arguments = json.loads(line)
        try:
            _reply(result=getattr(agent, method)(*arguments))
        except (AiomrError, OSError) as error:
            _reply(error=str(error))
            return  # the rest of a file may be on its way


def _reply(**reply: Any) -> None:
    print(f"\n{MARK}{json.dumps(reply)}", flush=True)
