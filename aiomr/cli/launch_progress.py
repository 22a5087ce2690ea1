"""Shows what `aiomr up` and `aiomr down` are doing at each host."""

import time

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

LINE_INTERVAL = 5.0  # between a host's lines, where there is no terminal to update


class LaunchProgress:
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        self._progress = Progress(
            *columns, console=self._console, transient=True, disable=not self._console.is_interactive
        )
        self._rows: dict[str, TaskID] = {}
        self._last_line: dict[str, float] = {}
        if self._console.is_interactive:
            self._progress.start()

    def say(self, text: str) -> None:
        self._console.out(text, highlight=False)

    def show(self, host: str, doing: str | None) -> None:
        if host not in self._rows:
            self._rows[host] = self._progress.add_task(host, total=None)
        self._progress.update(self._rows[host], description=f"{host}: {doing}", visible=doing is not None)
        now = time.monotonic()
        if doing and self._progress.disable and now - self._last_line.setdefault(host, now) > LINE_INTERVAL:
            self._last_line[host] = now
            self.say(f"{host}: {doing}")

    def close(self) -> None:
        if self._console.is_interactive:
            self._progress.stop()
