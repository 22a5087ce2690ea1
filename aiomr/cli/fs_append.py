"""`aiomr fs append`. An append cannot be taken back, so the likely mistakes are refused first."""

import glob
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from aiomr.cli.fs_actions import require_local, store_path
from aiomr.cli.fs_progress import TransferProgress
from aiomr.cli.fs_reports import printable, say
from aiomr.dfs.client import transfer
from aiomr.dfs.client.client import DfsClient
from aiomr.dfs.paths import SCHEME, StorePath, require_permanent, url_of
from aiomr.errors import UsageError
from aiomr.formats.compression import compression

_USAGE = "Write: aiomr fs append LOCAL... PATH, with - for standard input."
_TAIL = 256  # bytes, by which text is told from other data


class _TailKeeper(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._tail = b""

    def read(self, size: int = -1, /) -> bytes:
        data = self._stream.read(size)
        self._tail = (self._tail + data[-_TAIL:])[-_TAIL:]
        return data

    @property
    def ends_within_a_line(self) -> bool:
        is_text = "".join(self._tail.decode(errors="ignore").split()).isprintable()
        return is_text and self._tail[-1:] not in (b"", b"\r", b"\n")


def append(client: DfsClient, sources: list[str], target: str, quiet: bool) -> None:
    path = _destination(client, sources, target)
    url, unfinished = url_of(path), list[str]()
    for text in sources:
        _check_source(text, url)
    files = {text: transfer.LocalTree.scan(Path(text)) for text in sources if text != "-"}

    def streams() -> Iterator[BinaryIO]:
        for text in sources:
            for _, stream in files[text].opened() if text in files else [((), sys.stdin.buffer)]:
                yield cast(BinaryIO, keeper := _TailKeeper(stream))
                if keeper.ends_within_a_line and not compression(url):
                    unfinished.append(text if text in files else "Standard input")

    total = None if "-" in sources else sum(files[text].files[()] for text in sources)
    with TransferProgress(url, total, quiet) as progress:
        transfer.append(client, streams(), path, progress.advance)
    progress.print_summary("Appended", len(sources), f"to {url}")
    if unfinished and not quiet:
        say(
            printable(f"{unfinished[0]} does not end with a line break, so what follows joins its last line.")
        )


def _destination(client: DfsClient, sources: list[str], target: str) -> StorePath:
    if not sources or target == "-":
        raise UsageError("Name what to append, and then where.", _USAGE)
    path = require_permanent(store_path(target))
    url, found = printable(url_of(path)), client.stat(path)
    if target.endswith("/") or (found and found.is_directory):
        raise UsageError(f"{url} names a directory.", "Name the file to append to.")
    is_local_name = target not in sources and os.path.isfile(target)
    if not found and not target.lower().startswith(SCHEME) and (is_local_name or glob.has_magic(target)):
        raise UsageError(
            f"{url} does not exist, and its name is that of a local file or a glob.",
            f"End the command with one path in the store. To make this one, write it as {url}.",
        )
    return path


def _check_source(text: str, url: str) -> None:
    require_local(text, _USAGE)
    if os.path.isdir(text):
        raise UsageError(printable(f"{text} is a directory."), "Name the files in it.")
    if os.path.isfile(text) and compression(text) != compression(url):
        raise UsageError(
            printable(f"By their names, {text} and {url} are not compressed in the same way."),
            "No job could read the mixture. Convert it, and pipe the result to `aiomr fs append - PATH`.",
        )
