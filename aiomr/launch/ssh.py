"""Calls the host agent through the user's own ssh. Only the path of a Python ever stands in the command."""

import asyncio
import json
import re
import shlex
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from subprocess import PIPE
from typing import IO, Any

import aiofiles

from aiomr.errors import ClusterError, UsageError
from aiomr.launch.host_agent import MARK, PIECE
from aiomr.version import THIS_PYTHON

REPLY_TIMEOUT = 120.0
EXIT_TIMEOUT = 5.0

# The first of a setting counts, so those in the user's --ssh win.
_SETTINGS = "BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=10", "ClearAllForwardings=yes"
_MODULES = (
    *("errors", "filesystem", "packages.platforms", "packages.expiry", "packages.installer"),
    *("launch.detached", "launch.reachability", "launch.host_agent"),
)  # each after those that it imports
_PYTHONS = f"python{THIS_PYTHON}", "python3", "python"

# The login shell may be csh or fish, so these hold no exclamation mark, backslash or line break.
_BOOT = "import sys; exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))"
_VERSION = "import platform as p; print(p.python_implementation() + p.python_version())"
_FIND_PYTHON = (
    f'for p do case $p in "~/"*) p=$HOME/${{p#??}};; esac; v=$("$p" -c "{_VERSION}" 2>/dev/null); '
    f'case $v in CPython{THIS_PYTHON}.*) exec "$p" -I -c "{_BOOT}";; ?*) echo "aiomr-found $v" >&2;; esac; '
    "done; echo aiomr-no-python >&2"
)
_LOADER = """
import sys, types
for name, source in {sources!a}:
    sys.modules[name] = module = types.ModuleType(name)
    package, _, own_name = name.rpartition(".")
    setattr(sys.modules.setdefault(package, types.ModuleType(package)), own_name, module)
    exec(compile(source, name, "exec"), vars(module))
module.main()
"""


class RemoteAgent:
    """Its methods raise ClusterError."""

    def __init__(self, process: asyncio.subprocess.Process, errors: IO[bytes]) -> None:
        assert process.stdin and process.stdout
        self._process, self._requests, self._replies = process, process.stdin, process.stdout
        self._errors = errors

    async def call(self, method: str, *arguments: Any, timeout: float = REPLY_TIMEOUT) -> Any:
        await self.send(json.dumps([method, arguments]).encode() + b"\n")
        return await self.reply(timeout)

    async def send_file(self, id: str, path: Path, on_sent: Callable[[int], None]) -> None:
        await self.send(json.dumps(["receive", [id, path.stat().st_size]]).encode() + b"\n")
        async with aiofiles.open(path, "rb") as file:
            while (piece := await file.read(PIECE)) and await self.send(piece):
                on_sent(len(piece))
        await self.reply(REPLY_TIMEOUT)

    async def send(self, data: bytes) -> bool:
        """False if the other end has gone, in which case the next reply says why."""
        # uvloop raises RuntimeError on a closed pipe.
        with suppress(ConnectionError, RuntimeError, TimeoutError):
            self._requests.write(data)
            await asyncio.wait_for(self._requests.drain(), REPLY_TIMEOUT)
            return True
        return False

    async def reply(self, timeout: float) -> Any:
        try:
            async with asyncio.timeout(timeout):
                while line := (await self._replies.readline()).decode(errors="replace"):
                    if line.startswith(MARK):
                        if "error" in (reply := json.loads(line.removeprefix(MARK))):
                            raise ClusterError(reply["error"])
                        return reply["result"]
                status = await self._process.wait()
        except TimeoutError:
            raise ClusterError(f"It did not answer for {timeout:g} s.") from None
        self._errors.seek(0)
        raise _explain(self._errors.read().decode(errors="replace"), status)


@asynccontextmanager
async def connect(
    ssh: Sequence[str], host: str, python: str | None, cluster: str, logins: asyncio.Semaphore
) -> AsyncIterator[RemoteAgent]:
    remote = shlex.join(["exec", "sh", "-c", _FIND_PYTHON, "sh", *([python] if python else _PYTHONS)])
    command = *ssh, "-T", *(f"-o{setting}" for setting in _SETTINGS), "--", host, remote
    async with AsyncExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        async with logins:
            try:
                process = await asyncio.create_subprocess_exec(
                    *command, stdin=PIPE, stdout=PIPE, stderr=errors, limit=PIECE
                )
            except OSError as error:
                raise UsageError(
                    f"Cannot run {ssh[0]}: {error.strerror}.", "Install it, or use --ssh."
                ) from None
            stack.push_async_callback(_end, process)
            agent, loader = RemoteAgent(process, errors), _loader()
            await agent.send(b"%d\n%s%s\n" % (len(loader), loader, json.dumps(cluster).encode()))
            await agent.reply(REPLY_TIMEOUT)
        yield agent


async def _end(process: asyncio.subprocess.Process) -> None:
    assert process.stdin
    process.stdin.close()
    try:
        await asyncio.wait_for(process.wait(), EXIT_TIMEOUT)
    except TimeoutError:
        process.kill()
        await process.wait()


@cache
def _loader() -> bytes:
    specs = filter(None, (find_spec(f"aiomr.{name}") for name in _MODULES))
    return _LOADER.format(
        sources=[(spec.name, Path(spec.origin or "").read_bytes()) for spec in specs]
    ).encode()


def _explain(printed: str, status: int) -> ClusterError:
    if "aiomr-no-python" in printed:
        found = " and ".join(dict.fromkeys(re.findall(r"aiomr-found (?:CPython)?(\S+)", printed)))
        return ClusterError(
            f"It has {f'Python {found}' if found else 'no Python at --python or on its PATH'}, "
            f"and a job's code runs only on this machine's version, {THIS_PYTHON}.",
            f"Install Python {THIS_PYTHON} there, or name it with --python PATH.",
        )
    said = "\n".join(printed.strip().splitlines()[-3:]) or f"ssh exited with status {status}."
    hint = "`ssh HOST true` must work without a question, so accept its host key and use a key or an agent."
    return ClusterError(said, hint if re.search("Permission denied|Host key", said) and status == 255 else "")
