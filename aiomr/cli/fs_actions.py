"""The implementations of the `aiomr fs` commands."""

import errno
import glob
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from aiomr.cli.fs_progress import TransferProgress
from aiomr.cli.fs_reports import printable, say
from aiomr.cli.process import on_termination_signals
from aiomr.dfs.access import parse_mode
from aiomr.dfs.client import transfer
from aiomr.dfs.client.client import DfsClient
from aiomr.dfs.namespace import backup
from aiomr.dfs.paths import SCHEME, StorePath, in_temporary, parse, require_permanent, url_of
from aiomr.dfs.protocol import FileStatus, WorkerUse
from aiomr.errors import AiomrError, UsageError
from aiomr.protocol.users import is_name
from aiomr.storage import StorageContext, expand, is_local, open_file
from aiomr.units import MiB, format_size, plural

# Any other errno is reported as a usage error.
_FAILURE_ERRNOS = {errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.ETIMEDOUT}
_HINTS = {
    errno.ENOENT: "Check the path.",
    errno.EEXIST: "Choose another name, or replace it with --overwrite.",
    errno.EACCES: "Check the path. `aiomr fs ls -l` shows owners and modes, and an owner may change a mode.",
    errno.EIO: "See `aiomr fs fsck`, and start any worker that is down.",
    errno.ENOSPC: "Make room, or add a worker. `aiomr fs df` shows what the store has left.",
    errno.ETIMEDOUT: "`aiomr workers` lists the live workers.",
}


@contextmanager
def connected(address: str | None, key: Path | None, verb: str) -> Iterator[StorageContext]:
    """Connect to the store. Fails at once if the coordinator is down, but waits if it goes down later."""
    on_termination_signals(signal.default_int_handler)
    storage = StorageContext(address, key)
    client = storage.dfs.client
    retry_timeout, client.retry_timeout = client.retry_timeout, 0
    try:
        client.stat(())
        client.retry_timeout = retry_timeout
        client.on_wait = cache(lambda reason: say(f"Waiting: {printable(reason)}."))  # each reason once
        yield storage
        sys.stdout.flush()
    except BrokenPipeError:  # a reader such as `head` has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        kind = AiomrError if error.errno in _FAILURE_ERRNOS else UsageError
        raise kind(failure(verb, error), _HINTS.get(error.errno or 0, "")) from None
    finally:
        client.retry_timeout = 0  # threads that are still waiting give up


def failure(verb: str, error: OSError) -> str:
    filename = f" {error.filename}" if error.filename else ""
    return printable(f"Cannot {verb}{filename}: {error.strerror or error}.")


def put(client: DfsClient, sources: list[str], target: str, overwrite: bool, quiet: bool) -> None:
    into = len(sources) > 1 or _is_directory(client, target)
    is_one_directory = len(sources) == 1 and os.path.isdir(sources[0])
    if into and is_one_directory and not target.endswith("/") and store_path(target):
        # Unlike cp, do not nest it: repeating a put would leave two copies for a job to read.
        if store_path(target)[-1] != os.path.basename(os.path.abspath(sources[0])):
            url = url_of(store_path(target))
            raise UsageError(
                f"{url} is already a directory.",
                f"To put {sources[0]} inside it, write {url}/. To replace it, remove it first.",
            )
        into = False
    plans: dict[StorePath, transfer.LocalTree | None] = {}
    for text in sources:
        require_local(text, "Write: aiomr fs put LOCAL... PATH")
        if text == "-" and into:
            raise UsageError("Standard input has no name.", "Give it one: aiomr fs put - aiomr://NAME")
        path = (*store_path(target), os.path.basename(os.path.abspath(text))) if into else store_path(target)
        if path in plans:
            raise UsageError(f"Two sources would both become {url_of(path)}.", "Put them one at a time.")
        plans[require_permanent(path)] = None if text == "-" else transfer.LocalTree.scan(Path(text))
    for path, source in plans.items():
        size = sum(source.files.values()) if source else None
        with TransferProgress(url_of(path), size, quiet) as progress:
            transfer.put(client, source or sys.stdin.buffer, path, overwrite, progress.advance)
        progress.print_summary("Stored", len(source.files) if source else 1, f"as {url_of(path)}")


def get(storage: StorageContext, source: str, local: str, overwrite: bool, quiet: bool) -> None:
    if local == "-":
        return cat(storage, [source])
    require_local(local, "Write: aiomr fs get PATH LOCAL")
    client, path, target = storage.dfs.client, store_path(source), Path(local)
    found = transfer.listing(client, path)
    if local.endswith("/") or target.is_dir():
        if not path:
            raise UsageError("The top of the store has no name.", "Name a new directory to copy it to.")
        target /= path[-1]
    if os.path.lexists(target):
        if found[0].is_directory or not target.is_file():
            raise UsageError(printable(f"{target} exists."), "Choose another name, or remove it first.")
        if not overwrite:
            raise UsageError(printable(f"{target} exists."), _HINTS[errno.EEXIST])
    if not path:
        found = [entry for entry in found if not in_temporary(entry.path)]
    target.parent.mkdir(parents=True, exist_ok=True)
    with TransferProgress(url_of(path), sum(entry.size for entry in found), quiet) as progress:
        transfer.get(client, path, found, target, progress.advance)
    progress.print_summary("Copied", sum(not entry.is_directory for entry in found), f"to {target}")


def cat(storage: StorageContext, patterns: list[str]) -> None:
    files = [file for pattern in patterns for file in expand(url_of(store_path(pattern)), storage=storage)]
    for file in files:
        with open_file(file, storage) as reader:
            while piece := reader.read(MiB):
                sys.stdout.buffer.write(piece)


def entries(
    client: DfsClient, paths: list[str], recursive: bool, include_hidden: bool, itself: bool
) -> tuple[list[tuple[str, FileStatus]], list[OSError]]:
    """Also returns the errors of the directories below that the user may not list."""
    found, refusals = [], list[OSError]()
    for path in _expand_globs(client, paths):
        top = _existing(client, path)
        is_listed = top.is_directory and not itself
        found += [
            (url_of(path + entry.path), entry)
            for entry in (client.entries(path, recursive, refusals.append) if is_listed else [top])
            if include_hidden or not any(name.startswith(".") for name in entry.path)
        ]
    return found, refusals


def make_directories(client: DfsClient, texts: list[str]) -> None:
    for path in [require_permanent(store_path(text)) for text in texts]:
        client.make_directories(path)


def change_mode(client: DfsClient, mode: str, texts: list[str], recursive: bool) -> None:
    change = parse_mode(mode)
    _change_each(client, texts, lambda path: client.set_access(path, recursive, change))


def change_owner(client: DfsClient, text: str, texts: list[str], recursive: bool) -> None:
    owner, _, group = text.partition(":")
    names = list(filter(None, [owner, group]))
    if not names or not all(map(is_name, names)) or "," in group or "/" in text:
        raise UsageError(
            f"{text!r:.80} is not an owner.", "Give USER, USER:GROUP or :GROUP, and then the path."
        )
    _change_each(client, texts, lambda path: client.set_access(path, recursive, owner=owner, group=group))


def _change_each(client: DfsClient, texts: list[str], change: Callable[[StorePath], None]) -> None:
    """As in a shell, a path that is refused does not stop the others."""
    paths, refusals = _expand_globs(client, texts), []
    for path in paths:
        try:
            change(path)
        except (PermissionError, FileNotFoundError) as error:
            refusals.append(failure("change", error))
    if refusals:
        changed = len(paths) - len(refusals)
        raise UsageError(
            "\n".join(refusals), f"Changed the other {plural(changed, 'path')}." if changed else ""
        )


def remove(client: DfsClient, texts: list[str], recursive: bool, force: bool) -> None:
    """Checks every path first, so that nothing is removed if any of them is refused."""
    paths = _expand_globs(client, texts)
    for path in paths:
        entry = client.stat(path) if force else _existing(client, path)
        if not path:
            raise UsageError("The top of the store cannot be removed.", "Name what it holds.")
        if entry and entry.is_directory and not recursive:
            raise UsageError(printable(f"{url_of(path)} is a directory."), "Remove all it holds with -r.")
        client.check_removal(path, replace=False)
    for path in paths:
        client.remove(path)


def move(client: DfsClient, source: str, target: str, overwrite: bool) -> None:
    path, destination = store_path(source), store_path(target)
    _existing(client, path)
    if path != destination and _is_directory(client, target):
        destination += path[-1:]
    try:
        client.rename(path, destination, replace=overwrite, parents=True)
    except OSError as error:
        if error.filename != url_of(path):
            error.filename = f"{url_of(path)} to {url_of(destination)}"
        raise


def verify(client: DfsClient) -> int:
    """Have every worker read all its chunks. Returns the number of damaged or unreadable replicas."""
    workers = client.health().workers

    def scrub(worker: WorkerUse) -> int:
        failed = 0
        for scrubbed in client.scrub(worker.peer):
            if not client.retry_timeout:  # the command is ending
                break
            progress.advance(scrubbed.size)
            failed += scrubbed.damaged
        return failed

    threads = ThreadPoolExecutor(len(workers) or 1)
    try:
        with TransferProgress("verifying", sum(worker.bytes for worker in workers), quiet=False) as progress:
            return sum(threads.map(scrub, workers))
    finally:
        threads.shutdown(wait=False)


def back_up(client: DfsClient, file: Path) -> None:
    if str(file).lower().startswith(SCHEME[:-1]):
        raise UsageError("A backup must be kept outside the store.", "Name a local file.")
    try:
        data = client.backup()
    except PermissionError as error:
        raise UsageError(failure("back up", error), "Run it as the coordinator's user.") from None
    try:
        if file.exists() and not backup.is_backup(file):
            raise UsageError(f"{file} exists, and is not a backup.", "Choose another name.")
        backup.write(file, data)
    except OSError as error:
        error.filename = str(file)
        raise
    health = client.health()
    say(f"Saved the names of {plural(health.files, 'file')} ({format_size(health.bytes)}) in {file}.")


def require_local(text: str, usage: str) -> None:
    if not text or not is_local(text):
        raise UsageError(f"{text!r} is not a local path.", usage)


def store_path(text: str) -> StorePath:
    if not text or not (is_local(text) or text.lower().startswith(SCHEME)):
        raise UsageError(f"{text!r} is not a path in the store.", "Write aiomr://a/b, or just a/b.")
    return parse(text)


def _expand_globs(client: DfsClient, texts: list[str]) -> list[StorePath]:
    """Expand globs, taking a name that exists literally.

    As in a shell, wildcards skip dot names, and a pattern with no match stays as typed.
    """

    def step(directory: StorePath, pattern: str) -> list[StorePath]:
        if client.stat(literal := (*directory, pattern)):
            return [literal]
        if not glob.has_magic(pattern):
            return []
        names = (entry.path[0] for entry in client.entries(directory))
        visible = (name for name in names if pattern.startswith(".") or not name.startswith("."))
        return [(*directory, name) for name in visible if fnmatchcase(name, pattern)]

    found = []
    for path in map(store_path, texts):
        matches = [StorePath()]
        for pattern in path:
            matches = [match for directory in matches for match in step(directory, pattern)]
        found += matches or [path]
    return found


def _existing(client: DfsClient, path: StorePath) -> FileStatus:
    if entry := client.stat(path):
        return entry
    raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), url_of(path))


def _is_directory(client: DfsClient, text: str) -> bool:
    entry = client.stat(store_path(text))
    return text.endswith("/") or (entry is not None and entry.is_directory)
