"""`Input`, a job input with its own format and name, and the pairs and tables of side data."""

import os
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from aiomr.errors import UsageError
from aiomr.formats import InputFormat, Lines
from aiomr.formats.base import require_pyarrow
from aiomr.job import Pair
from aiomr.storage import File, expand
from aiomr.storage.context import DEFAULT_STORAGE, StorageContext
from aiomr.tasks.file_records import read_files

# An Input that a program iterates or checks by itself has no client, so it uses the latest client's storage.
_latest_storage = DEFAULT_STORAGE


def latest_storage() -> StorageContext:
    return _latest_storage


def follow_storage(storage: StorageContext) -> None:
    global _latest_storage
    _latest_storage = storage


class Input:
    """An input with its own format and name, as for a join. As side data, it iterates as pairs.

    `path` may also be a Result, a frame, or pairs in memory. With no `format` an input is read in its job's
    input format, and side data as lines. `name` is what `map` sees as `self.task.input_name`.
    """

    def __init__(self, path: Any, format: InputFormat | None = None, name: str | None = None) -> None:
        if format is not None and not isinstance(format, InputFormat):
            raise UsageError(f"{format!r} is not an input format.", "Give an instance, such as CSV().")
        self.path = path
        self.format = format
        self.name = name

    def __iter__(self) -> Iterator[Pair]:
        if isinstance(self.path, str | os.PathLike):
            return iter(self._files())
        if is_frame(self.path):
            from aiomr.formats.frames import frame_rows

            return frame_rows(self.path)
        pairs: Iterable[Pair] = self.path.items() if isinstance(self.path, Mapping) else self.path
        return iter(pairs)

    def to_arrow(self) -> Any:
        """All of it as a `pyarrow.Table`: the columns of a table format, or `line`, or the pairs'."""
        export = arrow_export()
        source = self._files() if isinstance(self.path, str | os.PathLike) else self.path
        if is_frame(source):
            from aiomr.formats.frames import frame_table

            return frame_table(source)
        return source.to_arrow() if hasattr(source, "to_arrow") else export.pairs_table(self)

    def _files(self) -> "FilePairs":
        format = self.format or Lines()
        return FilePairs(input_files(self.path, format, None, _latest_storage), format, _latest_storage)

    def __repr__(self) -> str:
        return f"Input({self.path!r:.200}, {self.format!r}, name={self.name!r})"


class FilePairs:
    """The pairs of some files, which can be read any number of times."""

    def __init__(
        self, files: list[File], format: InputFormat, storage: StorageContext = DEFAULT_STORAGE
    ) -> None:
        self._source = files, format, storage

    def __iter__(self) -> Iterator[Pair]:
        return read_files(*self._source)

    def to_arrow(self) -> Any:
        return arrow_export().files_table(*self._source)


def is_frame(value: object) -> bool:
    """A Series has the same method, but is one column, which may hold paths or pairs. A Result has it too."""
    kind = type(value)
    return (
        hasattr(kind, "__arrow_c_stream__")
        and not hasattr(kind, "dtype")
        and not kind.__module__.startswith("aiomr.")
    )


def arrow_export() -> ModuleType:
    require_pyarrow("An Arrow table")
    from aiomr.tasks import arrow_export

    return arrow_export


def input_files(path: Any, format: InputFormat, base: Any, storage: StorageContext) -> list[File]:
    """The files that a path stands for, with the columns that their folders give to rows in this format."""
    files = expand(path, base, storage)
    if not any(file.folder_columns for file in files):
        return files
    from aiomr.formats.partitions import typed_files

    return typed_files(files, format)
