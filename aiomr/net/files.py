"""Moving byte ranges between local files and a connection, with the disk work off the event loop."""

import asyncio
import os
from pathlib import Path

import aiofiles

from aiomr.net.connection import PATIENCE, PIECE, Connection, Rejected

# Handing work to a thread costs more than moving this much through the page cache.
_QUICK = 64 * 1024


async def send_range(connection: Connection, path: str | os.PathLike[str], offset: int, size: int) -> None:
    """Send exactly `size` bytes, or raise."""
    with open(path, "rb", buffering=0) as file:
        file.seek(offset)
        while size:
            wanted = min(size, PIECE)
            piece = file.read(wanted) if wanted <= _QUICK else await asyncio.to_thread(file.read, wanted)
            if not piece:
                raise Rejected(f"{path} is cut short.")
            size -= len(piece)
            await connection.send_data(piece)


async def receive_range(
    connection: Connection, path: Path, offset: int, size: int, timeout: float = PATIENCE
) -> None:
    """Write the next `size` bytes into an existing file, from `offset` on."""
    if size <= _QUICK:
        data = b"".join([piece async for piece in connection.receive_data(size, timeout)])
        with open(path, "r+b") as small:
            small.seek(offset)
            small.write(data)
        return
    async with aiofiles.open(path, "r+b") as file:
        await file.seek(offset)
        batch: list[memoryview] = []
        batched = 0
        async for piece in connection.receive_data(size, timeout):
            batch.append(piece)
            batched += len(piece)
            if batched >= PIECE:
                await file.writelines(batch)
                batch, batched = [], 0
        await file.writelines(batch)


async def receive_file(connection: Connection, path: Path, size: int) -> None:
    """Write the next `size` bytes as a new file, which appears whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.touch()
        await receive_range(connection, draft, 0, size)
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
