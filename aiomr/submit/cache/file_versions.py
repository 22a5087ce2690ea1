"""What identifies the contents of an input file, or of side data."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from aiomr.filesystem import settled_identity
from aiomr.storage import File, StorageContext, is_local, open_file
from aiomr.submit.inputs import ResolvedInput
from aiomr.tasks.cache_entries import copy_bytes

MAX_REMEMBERED = 100_000

_published: dict[str, File] = {}  # by URL


def note_published(parts: Iterable[File]) -> None:
    """A later step may name these by their path. They are written anew in each run, as a result is."""
    if len(_published) > MAX_REMEMBERED:
        _published.clear()
    _published.update((part.url, part) for part in parts)


def file_versions(input: ResolvedInput, storage: StorageContext) -> list[tuple[Any, ...]]:
    """For each file, all that a task can learn from it but its size."""
    version = _checksum if input.is_copy or input.is_result else _stored_version
    return [(file.name, repr(file.folder_columns), version(file, storage)) for file in input.files]


def path_versions(members: list[Path]) -> list[tuple[Any, ...]]:
    """For a shipped path, which comes first, and all that is below it."""
    return sorted(
        (str(path.relative_to(members[0].parent)), () if path.is_dir() else _local_version(path))
        for path in members
    )


def _stored_version(file: File, storage: StorageContext) -> tuple[Any, ...]:
    part = _published.get(file.url)
    if part and file.version and (part.version, part.size) == (file.version, file.size):
        return _checksum(file if is_local(file.url) else part, storage)
    if is_local(file.url):
        return file.url, file.version, _local_version(file.url)
    return file.url, file.version or _unknown(), file.generation


def _local_version(path: str | Path) -> tuple[Any, ...]:
    return settled_identity(path) or _unknown()


def _unknown() -> tuple[bytes]:
    """A version that no later run has."""
    return (os.urandom(16),)


def _checksum(file: File, storage: StorageContext) -> tuple[Any, ...]:
    """A result or a copy has a new path in each run, so its bytes count."""
    if file.checksum:
        return (file.checksum,)
    with open_file(file, storage) as source:
        return (copy_bytes(source, file.size, len),)
