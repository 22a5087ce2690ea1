"""Whoever is told how jobs are going."""

import sys

from aiomr.errors import JobFailed
from aiomr.net.messages import LogLine
from aiomr.scheduler.model import JobStatus


class Watcher:
    """The default: what tasks print, and why nothing is happening, go to stderr."""

    def notice(self, text: str) -> None:
        print(f"aiomr: {text}", file=sys.stderr)

    def log(self, line: LogLine) -> None:
        if line.source:
            sys.stderr.write(line.text)

    def progress(self, status: JobStatus) -> None:
        """Called with each new status of a job, its last included."""


class Unwatched(Watcher):
    def log(self, line: LogLine) -> None:
        pass


def require_success(status: JobStatus) -> JobStatus:
    if status.state == "failed":
        raise JobFailed(f"{status.name} failed. {status.error}")
    if status.state == "cancelled":
        raise JobFailed(f"{status.name} was cancelled. {status.error}".rstrip())
    return status
