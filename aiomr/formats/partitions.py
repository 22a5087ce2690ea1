"""A dataset's partition columns, which move from its rows to the names of Hive folders, and back."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from msgspec.structs import replace

from aiomr.errors import DataError
from aiomr.formats.arrow_values import extra_nanoseconds
from aiomr.formats.base import InputFormat, OutputFormat, derives_from
from aiomr.formats.tables import RowMaker
from aiomr.formats.values import describe, normalize
from aiomr.job import Pair
from aiomr.runs import ROWS, NamedPair
from aiomr.storage import File
from aiomr.storage.hive import FolderColumn, folder_name

MAX_FOLDERS = 100_000  # in one output
MAX_FOLDER_NAME = 255  # bytes, which is as long as file systems allow

# The name of each type in a manifest, how its values are written in a folder's name, and how they are read.
_TYPES: dict[type, tuple[str, Callable[[Any], str], Callable[[str], Any]]] = {
    bool: ("bool", lambda value: str(value).lower(), lambda text: text == "true"),
    int: ("int", str, int),
    float: ("float", repr, float),
    str: ("str", str, str),
    Decimal: ("decimal", lambda value: format(value, "f"), Decimal),
    UUID: ("uuid", str, UUID),
    datetime: ("datetime", lambda value: value.isoformat(" "), datetime.fromisoformat),
    date: ("date", date.isoformat, date.fromisoformat),
}
_PARSERS = {name: parse for name, _, parse in _TYPES.values()} | {"int32": int}
_KEY_COLUMN = re.compile(r"key(_[0-9]+)?")
_INT = re.compile(r"-?[0-9]{1,20}")


class FolderRouter:
    """Takes the partition columns out of each pair."""

    def __init__(self, format: OutputFormat, columns: Sequence[str]) -> None:
        self.format = format  # for the pairs that `route` gives
        self.types = dict.fromkeys(columns, "")  # empty while a column has only been None
        self._columns = columns
        self._folders: dict[tuple[Any, ...], str] = {}
        self._rows = None
        self._declared: dict[str, Any] = {}
        if derives_from(format, "CSV", "Parquet"):
            self.format, options = copy.copy(format), vars(format)
            self._rows = RowMaker(options["keys"], options["columns"])
            self._has_keys = options["keys"]
            vars(self.format)["columns"] = None
            if types := options.get("types"):
                vars(self.format)["types"] = {name: types[name] for name in types if name not in columns}

    def route(self, pairs: Iterable[Pair]) -> Iterator[tuple[str, Pair]]:
        """Each pair's folder, and what is left of the pair. `format` is ready when all have been taken."""
        names: dict[str, Any] = {}
        for own_names, key, value in self._named(pairs):
            if self._rows:
                row = self._rows.row_of(key, value, own_names)
                if key is None and self._has_keys:
                    row = dict.fromkeys(filter(_KEY_COLUMN.fullmatch, self._columns)) | row
                names |= row
                key, value = None, row
            elif isinstance(value, dict):
                value = dict(value)
            values = tuple([self._take(name, key, value) for name in self._columns])
            # Equal values may have different names, as 1 and True do, or one instant in two zones.
            known = values if {str}.issuperset(map(type, values)) else tuple(map(repr, values))
            known = (known, known is values)
            yield self._folders.get(known) or self._new_folder(known, values), (key, value)
        if self._rows and derives_from(self.format, "CSV"):  # so that every folder has the same header
            columns = dict.fromkeys([*self._rows.layout.key_names(), *names])
            vars(self.format)["columns"] = tuple(name for name in columns if name not in self._columns)
            if not vars(self.format)["columns"]:
                raise DataError(
                    "partition_by leaves the files no columns.", "Keep at least one column out of it."
                )

    def declarations(self) -> list[Pair]:
        """Tells a writer the types that the routed rows had in Rows."""
        if not self._declared:
            return []
        from aiomr.formats.arrow.named_rows import declaration

        return [(ROWS, declaration(self._declared.values()))]

    def _named(self, pairs: Iterable[Pair]) -> Iterator[NamedPair]:
        for key, value in pairs:
            if key is not ROWS:
                yield None, key, value
            elif len(value):
                from aiomr.formats.arrow.tables import unified

                self._declared = unified(self._declared, value.declared)
                yield from value.named_pairs()

    def _take(self, name: str, key: Any, value: Any) -> Any:
        if type(value) is dict and name in value:
            return normalize(value.pop(name))
        if name == "key" and not self._rows:
            return normalize(key)
        raise DataError(
            f"partition_by names {name!r}, which is not a column of {describe(value)}.",
            f"Yield dicts that all have the entry {name!r}, even if it is None. A pair's key is 'key'.",
        )

    def _new_folder(self, known: tuple[Any, ...], values: tuple[Any, ...]) -> str:
        folder = "/".join(map(self._folder_name, self._columns, values))
        self._folders[known] = folder
        if len(self._folders) > MAX_FOLDERS:
            raise too_many_folders(self._folders.values())
        return folder

    def _folder_name(self, column: str, value: Any) -> str:
        text = None
        if value is not None:
            base = next((base for base in _TYPES if isinstance(value, base)), None)
            if base is None or extra_nanoseconds(value):
                raise DataError(
                    f"The partition column {column!r} holds {describe(value)}, which cannot name a folder.",
                    "Use a str, a number, a bool, a date, or a datetime without nanoseconds.",
                )
            self.types = merged_types(self.types, {column: _TYPES[base][0]})
            text = _TYPES[base][1](value)
        name = folder_name(column, text)
        encoded = name.encode(errors="ignore")
        if len(encoded) > MAX_FOLDER_NAME or encoded.decode() != name:
            raise DataError(
                f"The partition column {column!r} holds {describe(value)}, which cannot name a folder.",
                f"A folder's name is valid Unicode of at most {MAX_FOLDER_NAME} bytes. Shorten the value.",
            )
        return name


def merged_types(one: dict[str, str], other: dict[str, str]) -> dict[str, str]:
    for column, kind in other.items():
        if kind and one.get(column) not in (None, "", kind):
            raise DataError(
                f"The partition column {column!r} mixes {' and '.join(sorted([one[column], kind]))}.",
                "Keep a column to one type.",
            )
    return {column: one.get(column) or other.get(column, "") for column in one | other}


def too_many_folders(folders: Iterable[str]) -> DataError:
    levels = [set(level) for level in zip(*(folder.split("/") for folder in folders), strict=True)]
    widest = max(levels, key=len)
    return DataError(
        f"The output would have more than {MAX_FOLDERS:,} folders. Its partition column "
        f"{min(widest).partition('=')[0]!r} has at least {len(widest):,} different values.",
        "Partition by a column with fewer values, such as a day in place of a time, or a bucket of an id.",
    )


def typed_files(files: list[File], format: InputFormat) -> list[File]:
    """The files of one input, with only those folder columns that `format` gives its rows, and their types.

    Where no manifest records a type, a column is typed as pyarrow types it. In CSV it is text.
    """
    untyped = [column for file in files for column in file.folder_columns if not column.type]
    if not untyped:
        return files
    types = {}
    if derives_from(format, "Parquet", "JSONLines", "CSV"):
        types = {column.name: "str" if derives_from(format, "CSV") else "int32" for column in untyped}
        for name, text, _ in untyped:
            if text is not None and not (_INT.fullmatch(text) and -(2**31) <= int(text) < 2**31):
                types[name] = "str"

    def typed(columns: tuple[FolderColumn, ...]) -> tuple[FolderColumn, ...]:
        return tuple(c if c.type else c._replace(type=types[c.name]) for c in columns if c.type or types)

    return [replace(file, folder_columns=typed(file.folder_columns)) for file in files]


def folder_values(columns: Iterable[FolderColumn]) -> dict[str, Any]:
    return {name: None if text is None else _PARSERS.get(kind, str)(text) for name, text, kind in columns}


def with_folder_values(records: Iterator[Pair], values: dict[str, Any]) -> Iterator[Pair]:
    """A file's own column wins over a folder's."""
    for record in records:
        if type(row := record[1]) is dict:
            for name, value in values.items():
                row.setdefault(name, value)
        yield record
