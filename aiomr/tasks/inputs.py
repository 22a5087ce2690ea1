"""`Input`, a job input with its own format and name, and the reading of whole files as pairs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from aiomr.errors import UsageError
from aiomr.formats import InputFormat, Lines, read_records
from aiomr.job import Pair
from aiomr.storage import File, expand, open_file
from aiomr.storage.context import DEFAULT_STORAGE, StorageContext

# An Input that a program iterates or checks by itself has no client, so it uses the latest client's storage.
_latest_storage = DEFAULT_STORAGE


def latest_storage() -> StorageContext:
    return _latest_storage


def follow_storage(storage: StorageContext) -> None:
    global _latest_storage
    _latest_storage = storage


class Input:
    """For joins, and for side data, as which it iterates as pairs.

    `path` may also be a Result, or pairs in memory. With no `format` an input is read in its job's input
    format, and side data as lines. `name` is what `map` sees as `self.task.input_name`.
    """

    def __init__(self, path: Any, format: InputFormat | None = None, name: str | None = None) -> None:
        if format is not None and not isinstance(format, InputFormat):
            raise UsageError(f"{format!r} is not an input format.", "Give an instance, such as CSV().")
        self.path = path
        self.format = format
        self.name = name

    def __iter__(self) -> Iterator[Pair]:
        if isinstance(self.path, str | os.PathLike):
            storage = _latest_storage
            return read_files(expand(self.path, storage=storage), self.format or Lines(), storage)
        pairs: Iterable[Pair] = self.path.items() if isinstance(self.path, Mapping) else self.path
        return iter(pairs)

    def __repr__(self) -> str:
        return f"Input({self.path!r:.200}, {self.format!r}, name={self.name!r})"


def read_files(
    files: Iterable[File], format: InputFormat, storage: StorageContext = DEFAULT_STORAGE
) -> Iterator[Pair]:
    for file in files:
        with open_file(file, storage) as raw:
            yield from read_records(format, raw, file.name, file.size, 0, file.size)
