"""Progress on standard error: bars on a terminal, otherwise a periodic line of text."""

import sys
import time
from typing import TYPE_CHECKING

from aiomr.cli.process import can_draw_bars
from aiomr.cli.summary import duration, time_left
from aiomr.diagnosis.cache_use import cache_use
from aiomr.protocol.messages import LogLine
from aiomr.protocol.model import JobStatus, PhaseStatus
from aiomr.runners.base import JobListener
from aiomr.units import plural

if TYPE_CHECKING:
    from aiomr.cli.progress_bars import Bars

BARS_AFTER = 0.3  # seconds; a shorter job skips the cost of drawing bars
LINE_INTERVAL = 2.0  # seconds; grows to a tenth of the elapsed time


class Terminal(JobListener):
    """Verbosity -1 shows only what tasks print, and 1 adds the coordinator's notes."""

    def __init__(self, verbosity: int = 0) -> None:
        self.names_each_job = False
        self.is_logged = False  # whether it writes to a workflow's log, which has its steps' logs already
        self._verbosity = verbosity
        self._interactive = can_draw_bars()
        self._began = self._last_line = time.monotonic()
        self._started: dict[str, float] = {}
        self._bars: Bars | None = None

    def say(self, text: str) -> None:
        if self._verbosity >= 0:
            self._write(text + "\n")

    def notice(self, text: str) -> None:
        self.say(text)

    def log(self, line: LogLine) -> None:
        if (line.source or self._verbosity > 0) and not self.is_logged:
            self._write(line.text)

    def progress(self, status: JobStatus) -> None:
        now = time.monotonic()
        elapsed = now - self._started.setdefault(status.id, now)
        if status.state != "running":
            del self._started[status.id]
            if not self._started:
                self.stop_progress()
            elif self._bars:
                self._bars.remove(status.id)
            if status.state == "succeeded":
                self._say_done(status, elapsed)
        elif self._verbosity < 0 or self.is_logged or (status.is_workflow and not status.step):
            return
        elif self._interactive:
            if elapsed > BARS_AFTER:
                self._show_bars(status)
        elif now - self._last_line > max(LINE_INTERVAL, (now - self._began) / 10):
            self._last_line = now
            self.say(f"{status.name}: {describe_progress(status)}. {status.held_up_by}".removesuffix(". "))

    def stop_progress(self) -> None:
        if self._bars:
            self._bars.close()
        self._bars = None

    close = stop_progress

    def _say_done(self, status: JobStatus, elapsed: float) -> None:
        reuse = cache_use(status)
        if self.names_each_job:
            counters = [f"{name}: {n:,}" for name, n in sorted(status.counters.items())]
            self.say(
                "; ".join(filter(None, [f"{status.name}: done in {duration(elapsed)}", reuse, *counters]))
            )
        elif reuse:
            self.say(f"{status.name}: {reuse}.")

    def _show_bars(self, status: JobStatus) -> None:
        from aiomr.cli.progress_bars import Bars

        self._bars = self._bars or Bars()
        self._bars.show(status.id, status.step or status.name, phases(status), status.held_up_by)

    def _write(self, text: str) -> None:
        if self._bars:
            self._bars.write_above(text)
        else:
            sys.stderr.write(text)


def phases(status: JobStatus) -> dict[str, PhaseStatus]:
    return {"map": status.maps} | ({"reduce": status.reduces} if status.reduces.tasks else {})


def describe_progress(status: JobStatus) -> str:
    shown = ", ".join(
        f"{name} {int(100 * phase.fraction)}% ({phase.done}/{phase.tasks}{time_left(phase, ', ')})"
        for name, phase in phases(status).items()
    )
    if not status.is_workflow:
        return shown
    steps = status.stats.get("steps", 0)
    return f"step {steps + 1:,}, {status.step}: {shown}" if status.step else plural(steps, "step")
