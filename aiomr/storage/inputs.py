"""Expanding input paths, directories and globs into files, and opening those files."""

import fnmatch
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from aiomr.errors import DataError, UsageError
from aiomr.storage import manifest
from aiomr.storage.backend import Backend, Entry, File, changed, is_http, join, redacted, split
from aiomr.storage.context import DEFAULT_STORAGE, StorageContext
from aiomr.storage.hive import FolderColumn, folder_columns
from aiomr.storage.known_outputs import KnownOutputs
from aiomr.storage.schemes import absolute, is_local
from aiomr.storage.table_formats import refuse_table, refuse_table_above

MAX_ENTRIES = 5_000_000
MAX_DEPTH = 200

_WILDCARD = re.compile(r"[*?\[]")
_LATE_PART = re.compile(r"\bpart-([1-9][0-9]{5})\Z")
_HIDDEN = ("_", ".")
_HINTS = {
    "dangling link": "Repair or remove the link.",
    "pipe or device": "Name it as an input of its own, or save its contents to a file first.",
}

Path = str | os.PathLike[str]


def is_stream(path: Path) -> bool:
    """Whether `path` can be read only once, or only by this process, so that it must be spooled."""
    path = os.path.expanduser(path)
    if path == "-":
        return True
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return False
    if stat.S_ISREG(mode):
        return os.path.abspath(path).startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    return not stat.S_ISDIR(mode)


def expand(
    pattern: Path,
    base: Path | None = None,
    storage: StorageContext = DEFAULT_STORAGE,
    *,
    missing_ok: bool = False,
) -> list[File]:
    """The files that a path, a directory or a glob stands for, in order of name.

    A relative local pattern starts from `base`, or else from the working directory.
    With `missing_ok`, a pattern that names nothing stands for no files, and any other fault still raises.
    """
    pattern = os.fspath(pattern)
    if not pattern or "\0" in pattern:
        raise UsageError(f"The input {pattern!r} is not a path.", "Name a file, a directory or a glob.")
    backend = storage.backend_for(pattern)
    try:
        return backend.locate(sorted(_Search(backend, missing_ok).files(pattern, base), key=_sort_key))
    except OSError as error:
        raise UsageError(
            f"Cannot read the input {error.filename or redacted(pattern)}: {error.strerror or error}.",
            "Check the path, and that you are allowed to read it.",
        ) from error
    except DataError as error:
        raise UsageError(error.message, error.hint) from None


def _sort_key(file: File) -> str:
    """By name, except that part-100000 follows part-99999: a colon sorts after every digit."""
    return _LATE_PART.sub(r"part-:\1", file.name) if "part-" in file.name else file.name


@contextmanager
def open_file(file: File, storage: StorageContext = DEFAULT_STORAGE) -> Iterator[BinaryIO]:
    """Read `file`, or raise `DataError` if, before or after, it is not what `expand` saw."""
    backend = storage.backend_for(file.url)
    _require_unchanged(backend, file)
    try:
        with backend.open(file) as reader:
            yield reader
    except Exception:
        _require_unchanged(backend, file)  # a change explains a failure to decode better than the failure
        raise
    _require_unchanged(backend, file)


def _require_unchanged(backend: Backend, file: File) -> None:
    entry = backend.stat(file.url)
    if entry is None or entry.kind != "file":
        raise changed(file, "vanished")
    has_grown = bool(file.generation) and entry.size > file.size
    if entry.version != file.version or (entry.size != file.size and not has_grown):
        raise changed(file)


class _Search:
    """Expands one pattern. Each entry is paired with its name as the user would write it."""

    def __init__(self, backend: Backend, missing_ok: bool) -> None:
        self._backend = backend
        self._missing_ok = missing_ok
        self._outputs = KnownOutputs(backend)
        self._entries_seen = 0

    def files(self, pattern: str, base: Path | None) -> list[File]:
        files = self._find(pattern, base)
        self._outputs.require_unchanged()
        return files

    def _find(self, pattern: str, base: Path | None) -> list[File]:
        url = absolute(pattern, base)
        if entry := self._backend.stat(url):
            self._look_above(entry)
            return list(self._files_in(entry, pattern, len(pattern)))
        wildcard = None if is_http(url) else _WILDCARD.search(pattern)
        if not wildcard:
            if self._missing_ok:
                return []
            where = f" (looked for {url})" if is_local(url) and url != pattern else ""
            raise UsageError(f"The input {redacted(pattern)} does not exist{where}.", "Check the path.")
        start, _ = split(pattern[: wildcard.start()])
        steps = [step for step in pattern[len(start) :].split("/") if step]
        root = self._backend.stat(absolute(start, base))
        if root:
            self._look_above(root)
        matches = {name: entry for entry, name in self._matches(root, start, steps)} if root else {}
        if pattern.endswith("/"):
            matches = {name: entry for name, entry in matches.items() if entry.kind == "directory"}
        if not matches and not self._missing_ok:
            raise UsageError(
                f"No file matches the input {pattern}.",
                "Check the pattern. Wildcards skip names that start with _ or a dot.",
            )
        files = (file for name, entry in matches.items() for file in self._files_in(entry, name, len(start)))
        return list({file.url: file for file in files}.values())

    def _matches(self, entry: Entry, name: str, steps: list[str]) -> Iterator[tuple[Entry, str]]:
        if not steps or steps == ["**"]:
            yield entry, name
            return
        if entry.kind != "directory":
            return
        step, *rest = steps
        if step == "**":
            for below, below_name in self._walk(entry, name):
                yield from self._matches(below, below_name, rest)
        elif literal := self._backend.stat(join(entry.url, step)):
            yield from self._matches(literal, join(name, step), rest)
        elif _WILDCARD.search(step):
            for child in self._children(entry, hidden=step.startswith(_HIDDEN)):
                if fnmatch.fnmatchcase(child.name, step):
                    yield from self._matches(child, join(name, child.name), rest)

    def _files_in(self, top: Entry, top_name: str, named: int) -> Iterator[File]:
        """The first `named` characters of each name are the directory that the user named."""
        for entry, name in self._walk(top, top_name):
            if entry.kind == "file":
                columns: tuple[FolderColumn, ...] = ()
                if "=" in name:
                    types = self._outputs.partition_columns(entry.url)
                    columns = folder_columns(name[named:].split("/")[:-1], types)
                yield File(entry.url, name, entry.size, entry.version, (), columns)
            elif entry.kind != "directory":
                raise UsageError(f"The input {name} is a {entry.kind}.", _HINTS[entry.kind])

    def _walk(self, entry: Entry, name: str, above: tuple[str, ...] = ()) -> Iterator[tuple[Entry, str]]:
        """`entry` and all below it, without following a link back to an ancestor directory."""
        if entry.kind != "directory":
            yield entry, name
        elif (identity := entry.version or entry.url) not in above:
            if len(above) >= MAX_DEPTH:
                raise UsageError(
                    f"The input {name} lies more than {MAX_DEPTH} directories deep.",
                    "Name a directory nearer to the files.",
                )
            yield entry, name
            above = (*above, identity)
            for child in self._children(entry):
                yield from self._walk(child, join(name, child.name), above)

    def _children(self, directory: Entry, hidden: bool = False) -> list[Entry]:
        entries = self._backend.children(directory.url)
        if directory.version and self._backend.stat(directory.url) != directory:
            raise manifest.Replaced(directory.url)  # or it would pass for a directory with fewer files
        self._entries_seen += len(entries)
        if self._entries_seen > MAX_ENTRIES:
            raise UsageError(
                f"An input holds more than {MAX_ENTRIES:,} files and directories, at {directory.url}.",
                "Narrow it, or join small files into larger ones.",
            )
        if hidden:
            return entries
        refuse_table(self._backend, directory.url, entries)
        entries = self._outputs.checked(directory.url, entries)
        return [entry for entry in entries if not entry.name.startswith(_HIDDEN)]

    def _look_above(self, directory: Entry) -> None:
        if directory.kind == "directory":
            refuse_table_above(self._backend, directory.url)
            self._outputs.look_above(directory.url)
