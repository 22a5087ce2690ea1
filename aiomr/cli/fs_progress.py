"""The progress bar for copies into and out of the store, and for `fsck --verify`."""

import threading
import time
from typing import TYPE_CHECKING, Self

from aiomr.cli.fs_reports import printable, say
from aiomr.cli.process import can_draw_bars
from aiomr.units import format_size, plural

if TYPE_CHECKING:
    from rich.progress import Progress


class TransferProgress:
    """Counts bytes, from any thread. On a terminal it shows a bar, which vanishes at the end."""

    def __init__(self, label: str, total: int | None, quiet: bool) -> None:
        self._quiet = quiet
        self._done = 0
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._bar: Progress | None = None
        if not quiet and can_draw_bars():
            self._bar = _new_bar()
            self._task = self._bar.add_task(printable(label), total=total or None)

    def __enter__(self) -> Self:
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def advance(self, size: int) -> None:
        with self._lock:
            self._done += size
        if self._bar is not None:
            self._bar.advance(self._task, size)

    def print_summary(self, verb: str, files: int, destination: str) -> None:
        if not self._quiet:
            elapsed = time.monotonic() - self._started
            rate = f", at {format_size(self._done / elapsed)}/s" if elapsed > 0.5 else ""
            say(f"{verb} {plural(files, 'file')} ({format_size(self._done)}) {printable(destination)}{rate}.")


def _new_bar() -> "Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=5,
    )
