"""Where a job's cache is."""

import os
from collections.abc import Iterable

from aiomr.dfs import paths
from aiomr.errors import UsageError
from aiomr.storage import File, Output, StorageContext, is_local
from aiomr.storage.backend import join
from aiomr.storage.schemes import absolute


def cache_url(path: str, storage: StorageContext) -> str:
    """The canonical URL of a cache that the user has named."""
    if not path or "\0" in path:
        raise UsageError(f"The cache {path!r} is not a path.", "Name a directory.")
    url = storage.backend_for(path).canonical(absolute(path))
    if url.startswith(paths.SCHEME):
        paths.require_permanent(paths.parse(url))
    if is_local(url) and os.path.exists(url) and not os.path.isdir(url):
        raise UsageError(
            f"The cache {path} is not a directory.", "Name a directory, which need not exist yet."
        )
    return url


def refuse_overlap(folder: str, inputs: Iterable[File], output: Output | None) -> None:
    """`folder` is the job's own in the cache."""
    ours = join(folder, "")
    if output and ours.startswith(join(output.url, "")):
        raise UsageError(f"The cache lies in the output {output.url}.", "Keep it somewhere else.")
    if inside := next((file for file in inputs if file.url.startswith(ours)), None):
        raise UsageError(
            f"The input {inside.name} is one of the cache's own files.",
            "Keep the cache outside the input, or give it a hidden name such as .cache.",
        )
