"""Progress bars in a notebook. They are plain HTML, so they need no widget or extension."""

import sys
import time
from typing import Any

from msgspec import Struct

from aiomr.diagnosis.cache_use import cache_use
from aiomr.protocol.model import JobStatus, PhaseStatus
from aiomr.runners.base import JobListener

BARS_AFTER = 0.3  # seconds; a shorter job shows only its diagnosis
REDRAW_INTERVAL = 0.2


def default_listener() -> JobListener:
    """Progress bars under a Jupyter kernel. IPython in a terminal has no kernel and cannot show HTML."""
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return NotebookProgress(ipython.display.DisplayHandle) if ipython and in_notebook else JobListener()


class _JobDisplay(Struct):
    started: float
    due: float  # when to redraw next
    handle: Any = None


class NotebookProgress(JobListener):
    def __init__(self, new_handle: Any) -> None:
        self._new_handle = new_handle
        self._jobs: dict[str, _JobDisplay] = {}

    def progress(self, status: JobStatus) -> None:
        now = time.monotonic()
        shown = self._jobs.setdefault(status.id, _JobDisplay(now, now + BARS_AFTER))
        if status.state != "running":
            del self._jobs[status.id]
            if not (shown.handle or status.diagnosis.findings or cache_use(status)):
                return
        elif now < shown.due:
            return
        shown.due = now + REDRAW_INTERVAL
        view = _view(status, now - shown.started)
        if shown.handle:
            shown.handle.update(view, raw=True)
        else:
            shown.handle = self._new_handle()
            shown.handle.display(view, raw=True)


def _view(status: JobStatus, seconds: float) -> dict[str, str]:
    from html import escape

    state = f"{status.state}, {seconds:,.1f} s" if seconds else status.state
    notes = [f"{finding.message} {finding.hint}" for finding in status.diagnosis.findings]
    if status.state == "succeeded" and (sentence := cache_use(status)):
        notes.insert(0, f"{sentence[0].upper()}{sentence[1:]}.")
    bars = _bar("map", status.maps) + (_bar("reduce", status.reduces) if status.reduces.tasks else "")
    # The classes keep MathJax from reading a user's dollar signs as mathematics.
    html = (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(status.name)}</b> {state}{bars}'
        f"{''.join(f'<p>{escape(note)}</p>' for note in notes)}</div>"
    )
    return {"text/html": html, "text/plain": "\n".join([f"{status.name}: {state}", *notes])}


def _bar(label: str, phase: PhaseStatus) -> str:
    return (
        f'<div><span style="display: inline-block; width: 4em">{label}</span>'
        f'<progress value="{phase.fraction:.3f}" style="width: 20em; max-width: 50%"></progress> '
        f"{phase.done:,} of {phase.tasks:,} tasks</div>"
    )
