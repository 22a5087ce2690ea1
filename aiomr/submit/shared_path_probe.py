"""The shared-path probe, which tests whether workers see the client's files. Path names alone cannot tell."""

import asyncio
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiomr.errors import ClusterError
from aiomr.protocol.messages import FilesFound, StatFiles
from aiomr.storage import File, expand

MAX_FILES_PER_REQUEST = 1000
MAX_REMEMBERED = 10_000  # answers
RETRY_SECONDS = 60.0  # before a target that did not answer is asked again

StatFilesCall = Callable[[StatFiles], Awaitable[FilesFound]]
_Subject = tuple[str, str]  # a file's path and version, or a directory's path and ""


class SharedPathProbe:
    """Asks every target (a worker, or Spark's executors), and remembers until there is a new target to ask.

    A target that does not answer is ignored. If it is a worker, it declines the tasks that it cannot run.
    """

    def __init__(self) -> None:
        self.targets: dict[str, StatFilesCall] = {}
        self._visible: dict[_Subject, bool] = {}  # to all of `_asked`
        self._asked: set[str] = set()
        self._unresponsive: dict[str, float] = {}  # when each last failed to answer

    def ignored(self, target: str) -> bool:
        return target in self._unresponsive

    async def shares(self, directory: Path) -> bool:
        """Whether every target sees a nonce file created in this directory."""
        self._refresh()
        if (subject := (str(directory), "")) in self._visible:
            return self._visible[subject]
        with tempfile.NamedTemporaryFile(dir=directory, prefix=".aiomr-nonce-") as nonce:
            return (await self._probe_all({subject: expand(nonce.name)[0]}))[subject]

    async def unshared_files(self, files: list[File]) -> list[File]:
        """The files of each directory in which some target cannot see one.

        An input's directory may be read-only, so its files' inodes and change times stand in for a nonce.
        """
        self._refresh()
        samples = {(file.url, file.version): file for file in _sample(files)}
        visible = {subject: self._visible[subject] for subject in samples if subject in self._visible}
        visible |= await self._probe_all({s: file for s, file in samples.items() if s not in visible})
        hidden = {os.path.dirname(path) for (path, _), found in visible.items() if not found}
        return [file for file in files if os.path.dirname(file.url) in hidden]

    def _refresh(self) -> None:
        recently = time.monotonic() - RETRY_SECONDS
        self._unresponsive = {t: when for t, when in self._unresponsive.items() if when > recently}
        responsive = self.targets.keys() - self._unresponsive.keys()
        if responsive != self._asked or len(self._visible) > MAX_REMEMBERED:
            self._asked, self._visible = responsive, {}

    async def _probe_all(self, samples: dict[_Subject, File]) -> dict[_Subject, bool]:
        remembered, files = self._visible, list(samples.values())  # another job may refresh meanwhile
        answers = await asyncio.gather(*(self._probe(t, self.targets[t], files) for t in self._asked))
        visible = {subject: all(found[i] for found in answers if found) for i, subject in enumerate(samples)}
        remembered.update(visible)
        return visible

    async def _probe(self, target: str, stat_files: StatFilesCall, files: list[File]) -> list[bool] | None:
        found: list[bool] = []
        try:
            for start in range(0, len(files), MAX_FILES_PER_REQUEST):
                batch = files[start : start + MAX_FILES_PER_REQUEST]
                found += (await stat_files(StatFiles([(os.fsencode(f.url), f.version) for f in batch]))).found
        except ClusterError:
            self._unresponsive[target] = time.monotonic()
            return None
        return found


def _sample(files: list[File]) -> list[File]:
    """As many files as fit in one request, and at least one of each directory.

    One would not always do: a host that was cloned from the client's has the older files of a directory.
    """
    if len(files) <= MAX_FILES_PER_REQUEST:
        return files
    by_directory = defaultdict(list)
    for file in files:
        by_directory[os.path.dirname(file.url)].append(file)
    share = max(1, MAX_FILES_PER_REQUEST // len(by_directory))
    return [file for group in by_directory.values() for file in group[:: -(len(group) // share + 1)]]
