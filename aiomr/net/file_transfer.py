"""Moving byte ranges between local files and a connection."""

import os
from pathlib import Path

from aiomr.net.connection import DATA_FRAME_SIZE, SILENCE_TIMEOUT, Connection, Rejected
from aiomr.net.disk import Disk

_disk = Disk()


async def send_range(connection: Connection, path: str | os.PathLike[str], offset: int, size: int) -> None:
    """Send exactly `size` bytes, or raise."""
    with open(path, "rb", buffering=0) as file:
        file.seek(offset)
        while size:
            wanted = min(size, DATA_FRAME_SIZE)
            piece = await _disk.move(wanted, file.read, wanted)
            if not piece:
                raise Rejected(f"{path} is cut short.")
            size -= len(piece)
            await connection.send_data(piece)


async def receive_range(
    connection: Connection, path: Path, offset: int, size: int, timeout: float = SILENCE_TIMEOUT
) -> None:
    """Write the next `size` bytes into an existing file, from `offset` on."""
    with open(path, "r+b") as file:
        file.seek(offset)
        async for piece in connection.receive_data(size, timeout):
            await _disk.move(len(piece), file.write, piece)


async def receive_file(connection: Connection, path: Path, size: int) -> None:
    """Write the next `size` bytes as a new file, which appears whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.touch()
        await receive_range(connection, draft, 0, size)
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
