"""The `aiomr cache` commands."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from aiomr.cli import options as o
from aiomr.errors import UsageError
from aiomr.units import format_size, parse_duration, parse_size, plural

if TYPE_CHECKING:
    from aiomr.storage import StorageContext
    from aiomr.submit.cache.maintenance import CacheFile

app = Typer(help="List and prune a cache of finished tasks.", no_args_is_help=True, rich_markup_mode=None)

Directory = Annotated[str, Argument(metavar="DIR", envvar="AIOMR_CACHE", help="The cache.")]


@app.command()
def ls(directory: Directory, connect: o.Connect = None, key: o.KeyFile = None, json: o.Json = False) -> None:
    """Show how much the cache holds for each job, and when that was last used."""
    from aiomr.cli.tables import print_json, print_table
    from aiomr.submit.cache.maintenance import cache_files

    with _opened(directory, connect, key) as (url, storage):
        files = sorted(cache_files(url, storage), key=lambda file: file.job)
    jobs = [(job, list(own)) for job, own in groupby(files, lambda file: file.job)]
    rows = [(job, _tasks(own), sum(file.size for file in own), own[-1].last_used) for job, own in jobs]
    if json:
        print_json([dict(zip(("job", "tasks", "size", "last_used"), row, strict=True)) for row in rows])
        return
    print_table(
        ["JOB", "TASKS", "SIZE", "LAST USED"],
        [
            [job, f"{tasks:,}", format_size(size), time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(used))]
            for job, tasks, size, used in rows
        ],
    )


@app.command()
def prune(
    directory: Directory,
    older_than: Annotated[
        str | None,
        Option(
            metavar="AGE", help="Remove what has not been used for so long. Default: 30d, without --max-size."
        ),
    ] = None,
    max_size: Annotated[
        str | None, Option(metavar="SIZE", help="Remove the least recently used, until this much is left.")
    ] = None,
    connect: o.Connect = None,
    key: o.KeyFile = None,
) -> None:
    """Remove old entries. This is safe while jobs are running."""
    from aiomr.submit.cache import maintenance

    age = None if older_than is None and max_size is not None else parse_duration(older_than or "30d")
    size = None if max_size is None else 0 if max_size == "0" else parse_size(max_size)
    with _opened(directory, connect, key) as (url, storage):
        removed, left = maintenance.prune(url, storage, time.time(), age, size)
    print(f"Removed {_amount(removed)}. That leaves {_amount(left)}.")


@contextmanager
def _opened(directory: str, address: str | None, key: Path | None) -> Iterator[tuple[str, "StorageContext"]]:
    from aiomr.storage import StorageContext
    from aiomr.submit.cache.location import cache_url

    storage = StorageContext(address, key)
    try:
        url = cache_url(directory, storage)
        if storage.backend_for(url).stat(url) is None:
            raise UsageError(f"There is no cache at {directory}.", "Give the directory that --cache names.")
        yield url, storage
    except OSError as error:
        raise UsageError(
            f"Cannot use {error.filename or directory}: {error.strerror or error}.",
            "Check the path, and your rights to it.",
        ) from None


def _tasks(files: "list[CacheFile]") -> int:
    return sum(file.kind == "entry" for file in files)


def _amount(files: "list[CacheFile]") -> str:
    return f"{plural(_tasks(files), 'task')} ({format_size(sum(file.size for file in files))})"
