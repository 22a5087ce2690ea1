"""A script's standard error: counters, status, and text to pass on."""

import re
import sys
from collections import Counter

from aiomr.streaming.lines import BLOCK, WholeLines
from aiomr.tasks.context import TaskContext

_RECENT = 2000  # bytes shown with a failure
_COUNTER = re.compile(rb"counter:\s*([^,]*),([^,]*),([-+]?\d{1,19}),*\s*")


class Reporter:
    def __init__(self, task: TaskContext, prefix: bytes, place: str) -> None:
        self.place = place
        self._task = task
        self._prefix = prefix
        self._report = re.compile(b"^%b(.*)\n" % re.escape(prefix), re.MULTILINE)
        self._lines = WholeLines("Standard error")
        self._unbroken = 0
        self._recent = self._status = b""

    def note_progress(self) -> None:
        self._task._work += 1

    def take(self, data: bytes) -> bool:
        """Whether it held a report, which counts as progress. No data means the end."""
        block = self._lines.add(data)
        self._unbroken = 0 if block else self._unbroken + len(data)
        if self._unbroken > BLOCK:  # a flood with no line ends is no reason to fail
            block = self._lines.add(b"")
        reports = self._report.findall(block) if self._prefix in block else []
        if reports:
            block = self._report.sub(b"", block) + self._apply(reports)
        if block:
            self._recent = (self._recent + block[-_RECENT:])[-_RECENT:]
            sys.stderr.write(_text(block))
        return bool(reports)

    def recent(self) -> str:
        status = f"Its last status: {_text(self._status)}\n" if self._status else ""
        return status + (f"Its standard error ended with:\n{_text(self._recent)}" if self._recent else "")

    def _apply(self, reports: list[bytes]) -> bytes:
        """Apply counter and status reports. Returns a warning line for each malformed one."""
        warnings = b""
        for report, times in Counter(reports).items():
            if counter := _COUNTER.fullmatch(report):
                name = " ".join(_text(b"%b.%b" % counter.group(1, 2)).split())
                self._task.count(name, times * int(counter[3]))
            elif not report.startswith(b"status:"):
                warnings += b"Neither counter:GROUP,NAME,AMOUNT nor status:TEXT: %b\n" % report
        statuses = (report for report in reversed(reports) if report.startswith(b"status:"))
        self._status = next(statuses, self._status).removeprefix(b"status:").strip()[:_RECENT]
        return warnings


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
