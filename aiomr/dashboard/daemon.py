"""Opens the dashboard's port and loads its token. The web server is imported only on the first request."""

import asyncio
import importlib
import os
import re
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiomr.coordinator.daemon import Coordinator
from aiomr.errors import UsageError
from aiomr.net.address import Address
from aiomr.net.background import BackgroundTasks

DEFAULT_ADDRESS = Address("127.0.0.1", 7461)
TOKEN_FILE = "dashboard-token"

_TOKEN = re.compile(rb"[\w-]{16,200}")


def listen(address: Address | None) -> socket.socket:
    """With no address this takes the default, or any free port if that is taken."""
    wanted = address or DEFAULT_ADDRESS
    try:
        return socket.create_server(wanted, family=socket.AF_INET6 if ":" in wanted.host else socket.AF_INET)
    except OSError as error:
        if address is None:
            return listen(Address(wanted.host, 0))
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UsageError(
            f"Cannot serve the dashboard on {address}: {reason}.",
            "Choose another with --dashboard HOST:PORT, or do without: --dashboard off.",
        ) from None


def load_token(state_dir: Path) -> str:
    """Made on first use, with mode 0600."""
    path = state_dir / TOKEN_FILE
    try:
        if not path.exists():
            with tempfile.NamedTemporaryFile("w", dir=state_dir, prefix=".token-", delete=False) as draft:
                print(secrets.token_hex(16), file=draft, flush=True)
                os.fsync(draft.fileno())
            os.rename(draft.name, path)
        token = path.read_bytes().strip()
    except OSError as error:
        raise UsageError(f"Cannot use {path}: {error.strerror}.", "Check --state-dir.") from None
    if not _TOKEN.fullmatch(token):
        raise UsageError(
            f"{path} does not hold a token: 16 to 200 letters, digits, - or _.",
            "Delete the file, and a new token will be made.",
        )
    return token.decode()


@asynccontextmanager
async def serve_dashboard(
    coordinator: Coordinator, listener: socket.socket, token: str
) -> AsyncIterator[None]:
    background = BackgroundTasks()
    background.start(_serve(coordinator, listener, token))
    try:
        yield
    finally:
        await background.stop()


async def _serve(coordinator: Coordinator, listener: socket.socket, token: str) -> None:
    loop, visited = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener.fileno(), visited.set)
    try:
        await visited.wait()
    finally:
        loop.remove_reader(listener.fileno())
    # In a thread, so that heartbeats are answered while aiohttp loads.
    server = await asyncio.to_thread(importlib.import_module, "aiomr.dashboard.server")
    await server.serve(coordinator, listener, token)
