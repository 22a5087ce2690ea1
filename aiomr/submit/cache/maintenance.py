"""Lists and prunes a cache. Only files with the cache's own names are ever touched."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from aiomr.storage import StorageContext, is_local
from aiomr.storage.backend import Entry
from aiomr.submit.cache.history import HISTORY_FILE, read_plans
from aiomr.tasks.cache_entries import ENTRY_SUFFIX, CacheFolder

ABANDONED_AFTER = 24 * 3600.0  # seconds from when a draft was begun

_ENTRY = rf"[0-9a-f]{{32}}{re.escape(ENTRY_SUFFIX)}"
_DRAFT = re.compile(rf"\.(?:{_ENTRY}|{HISTORY_FILE})\.(\d+)-[0-9a-f]{{8}}\.draft")


class CacheFile(NamedTuple):
    last_used: float  # seconds since 1970, or 0 if it is damaged
    kind: str  # "entry", "history" or "draft", which is also the order in which equally old files go
    job: str
    url: str
    size: int


def cache_files(url: str, storage: StorageContext) -> list[CacheFile]:
    """The least recently used come first."""
    folders = [entry.name for entry in storage.backend_for(url).children(url) if entry.kind == "directory"]
    return sorted(file for name in folders for file in _files_of(name, CacheFolder(url, name, storage)))


def prune(
    url: str, storage: StorageContext, now: float, older_than: float | None, max_size: int | None
) -> tuple[list[CacheFile], list[CacheFile]]:
    """Returns what has been removed and what is left. Damaged entries and abandoned drafts always go."""
    files, backend = cache_files(url, storage), storage.backend_for(url)
    size, removed, left = sum(file.size for file in files), list[CacheFile](), list[CacheFile]()
    for file in files:
        if file.kind == "draft":
            goes = now - file.last_used > ABANDONED_AFTER
        else:
            is_old = older_than is not None and now - file.last_used >= older_than
            goes = is_old or not file.last_used or (max_size is not None and size > max_size)
        (removed if goes else left).append(file)
        size -= file.size * goes
    emptied = {file.job for file in removed} - {file.job for file in left if file.kind != "history"}
    removed += (file for file in left if file.job in emptied)
    left = [file for file in left if file.job not in emptied]
    backend.for_each(lambda file: backend.remove(file.url), removed)
    for job in emptied if is_local(url) else ():
        with suppress(OSError):  # it is not empty
            os.rmdir(os.path.join(url, job))
    return removed, left


def _files_of(job: str, folder: CacheFolder) -> Iterator[CacheFile]:
    """An entry was last used by the latest plan that names it, or else when it was written."""
    children = [entry for entry in folder.backend.children(folder.url) if entry.kind == "file"]
    plans = read_plans(folder)
    planned = {name: plan.time for plan in reversed(plans) for name in plan.entries()}

    def last_used(entry: Entry) -> float:
        if entry.name in planned:
            return planned[entry.name]
        return record.written if (record := folder.record(entry.name)) else 0.0

    entries = [entry for entry in children if re.fullmatch(_ENTRY, entry.name)]
    for entry, when in zip(entries, folder.backend.for_each(last_used, entries), strict=True):
        yield CacheFile(when, "entry", job, entry.url, entry.size)
    for entry in children:
        if entry.name == HISTORY_FILE and plans:
            yield CacheFile(plans[0].time, "history", job, entry.url, entry.size)
        elif draft := _DRAFT.fullmatch(entry.name):
            yield CacheFile(float(draft[1]), "draft", job, entry.url, entry.size)
