"""What a client keeps in the cluster's store: copies of its input files, and temporary directories.

It all lies in one directory, which the coordinator deletes when the client's lease ends. A client may stay
open for weeks, so each item is also removed as soon as it is no longer needed.
"""

import os
import threading
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import BinaryIO

from aiomr.errors import AiomrError
from aiomr.filesystem import FileIdentity, file_identity
from aiomr.storage import File, StorageContext, expand
from aiomr.submit.temp_dirs import TempDir
from aiomr.submit.threads import start_thread

KEEP_UNUSED = 600.0  # seconds for which a copy waits for another job to read it
SWEEP_INTERVAL = 30.0


@dataclass(eq=False)
class _Copy:
    original: str
    identity: FileIdentity | None  # the original's when it was copied; None if a change could go unnoticed
    file: File
    users: int = 1
    last_used: float = 0.0

    def is_current(self) -> bool:
        return self.identity is not None and self.identity == file_identity(self.original)


class StagedCopies:
    """Safe to use from several threads. `reuse` and `add` block."""

    def __init__(self, storage: StorageContext, client_id: str) -> None:
        self._storage = storage
        self._directory = f"aiomr://.tmp/{client_id}"
        self._lock = threading.Lock()
        self._copies: dict[str, _Copy] = {}  # by their own URLs
        self._garbage: SimpleQueue[str] = SimpleQueue()  # URLs to remove; an empty one only wakes the sweeper
        self._sweeping = False
        self._closed = False

    def new_directory(self) -> TempDir:
        directory = TempDir()
        directory.url = self._new_url()
        directory.close = weakref.finalize(directory, self._garbage.put, directory.url)
        directory.close.atexit = False
        return directory

    def reuse(self, originals: Iterable[File]) -> dict[str, File]:
        """The copies that are still good, by their originals' URLs. Each must be released."""
        wanted = {file.url for file in originals}
        with self._lock:
            candidates = [copy for copy in self._copies.values() if copy.original in wanted]
        if not (current := [copy for copy in candidates if copy.is_current()]):
            return {}
        # A lease can end under a live client, as when a laptop sleeps.
        stored = {entry.url for entry in self._storage.dfs.children(self._directory)}
        with self._lock:
            stored &= self._copies.keys()
            good = {copy.original: copy for copy in current if copy.file.url in stored}
            for copy in good.values():
                copy.users += 1
        return {original: copy.file for original, copy in good.items()}

    def add(self, original: File, source: BinaryIO) -> File:
        """Copy a file into the store. The copy must be released."""
        identity = file_identity(original.url)
        url = self._new_url() + "".join(filter(str.isascii, Path(original.url).suffix))
        try:
            self._storage.dfs.put(source, url)
            file = expand(url, storage=self._storage)[0]
        except BaseException:
            self._garbage.put(url)
            raise
        with self._lock:
            self._copies[file.url] = _Copy(original.url, identity, file)
        return file

    def release(self, files: Iterable[File]) -> None:
        """A job has ended. Files that are not copies are ignored."""
        with self._lock:
            for url in {file.url for file in files} & self._copies.keys():
                self._copies[url].users -= 1
                self._copies[url].last_used = time.monotonic()
            if self._copies:
                self._garbage.put("")

    def close(self) -> None:
        self._closed = True
        self._garbage.put("")

    def _new_url(self) -> str:
        with self._lock:
            if not self._sweeping:
                start_thread(self._sweep_until_closed, "aiomr-sweeper")
            self._sweeping = True
        return f"{self._directory}/{os.urandom(6).hex()}"

    def _sweep_until_closed(self) -> None:
        doomed: set[str] = set()
        while not self._closed:
            with suppress(Empty):
                doomed.add(self._garbage.get(timeout=SWEEP_INTERVAL))
                while True:
                    doomed.add(self._garbage.get_nowait())
            doomed = (doomed | self._expire()) - {""}
            for url in list(doomed):
                with suppress(OSError, AiomrError):  # the next sweep tries again
                    if not self._closed:
                        self._storage.dfs.remove(url)
                    doomed.remove(url)

    def _expire(self) -> set[str]:
        """Forget the unused copies that are old or out of date, and return their URLs."""
        oldest = time.monotonic() - KEEP_UNUSED
        with self._lock:
            unused = [copy for copy in self._copies.values() if not copy.users]
        expired = [copy for copy in unused if copy.last_used < oldest or not copy.is_current()]
        with self._lock:
            return {self._copies.pop(copy.file.url).file.url for copy in expired if not copy.users}
