"""Moving byte ranges between local files and a connection."""

import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import aiofiles

from aiomr.filesystem import sync_path
from aiomr.net.connection import DATA_FRAME_SIZE, SILENCE_TIMEOUT, Connection, Rejected
from aiomr.net.disk import off_loop
from aiomr.protocol.messages import Payload

Opener = Callable[[Any, Any], AbstractAsyncContextManager[Any]]  # `aiofiles.open`, or `RunIO.open`


async def send_range(
    connection: Connection,
    path: str | os.PathLike[str],
    offset: int,
    size: int,
    opener: Opener = aiofiles.open,
) -> None:
    """Send exactly `size` bytes, or raise."""
    async with opener(path, "rb") as file:
        await file.seek(offset)
        while size:
            piece = await file.read(min(size, DATA_FRAME_SIZE))
            if not piece:
                raise Rejected(f"{path} is cut short.")
            size -= len(piece)
            await connection.send_data(piece)


async def send_file(connection: Connection, path: Path) -> None:
    """Send a Payload, and the whole file."""
    connection.send(Payload(size := path.stat().st_size))
    await send_range(connection, path, 0, size)


async def receive_range(
    connection: Connection,
    path: Path,
    offset: int,
    size: int,
    timeout: float = SILENCE_TIMEOUT,
    opener: Opener = aiofiles.open,
) -> None:
    """Write the next `size` bytes into an existing file, from `offset` on."""
    async with opener(path, "r+b") as file:
        await file.seek(offset)
        async for piece in connection.receive_data(size, timeout):
            await file.write(piece)


async def receive_file(connection: Connection, path: Path, size: int, *, sync: bool = False) -> None:
    """Write the next `size` bytes as a new file, which appears whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.touch()
        await receive_range(connection, draft, 0, size)
        if sync:
            await off_loop(sync_path)(draft)
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
