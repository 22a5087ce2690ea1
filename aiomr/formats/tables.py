"""How a pair becomes a row of named columns, for CSV and Parquet."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from aiomr.errors import DataError, UsageError
from aiomr.formats.arrow_values import MapItems
from aiomr.formats.values import IMMUTABLE, PLAIN, describe, flatten, normalize
from aiomr.job import Pair
from aiomr.runs import ColumnNames
from aiomr.units import plural

_all_immutable = IMMUTABLE.issuperset
_DICT = -1
_KEY_LOOKAHEAD = 16
OBJECT_SIZE = 64


def check_columns(columns: Any) -> tuple[str, ...] | None:
    if columns is None:
        return None
    names = tuple(columns) if isinstance(columns, list | tuple) else ()
    if not names or not all(isinstance(name, str) for name in names) or repeated(names) is not None:
        raise UsageError(f"{columns!r:.80} cannot be the columns.", "Give a list of different names.")
    return names


def repeated(names: Iterable[str]) -> str | None:
    seen = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None


class Header(NamedTuple):
    keys: list[str]
    values: dict[Any, None]  # as the dicts have them
    of_dicts: bool

    @property
    def names(self) -> list[str]:
        return [*self.keys, *(str(normalize(name)) for name in self.values)]


class Table:
    """Makes rows of plain values from its `pairs`: the key's fields, then the value's.

    The first pair sets the header, unless an earlier file's is given. `columns` names the value's columns,
    in place of the first dict's keys.
    """

    def __init__(
        self, pairs: Iterable[Pair], keys: bool, columns: Sequence[Any] | None, header: Header | None = None
    ) -> None:
        pairs = iter(pairs) if keys else ((None, value) for _, value in pairs)
        head = list(islice(pairs, 1))
        key, value = head[0] if head else (None, None)
        value = normalize(value)
        if header is None:
            of_dicts = type(value) is dict
            names = dict.fromkeys(columns or (value if of_dicts else _numbered("value", len(flatten(value)))))
            if keys and (of_dicts or columns):
                key = _first_key(head, pairs)
            header = Header(_numbered("key", len(flatten(key))), names, of_dicts)
        self.pairs = chain(head, pairs)
        self.header = header
        self._key_names, self._value_names, self.of_dicts = header
        self.names = header.names
        if (name := repeated(self.names)) is not None:
            raise _named_twice(name)

    def row_of(self, key: Any, value: Any) -> list[Any]:
        names = self._value_names.keys()
        row = [None] * len(self._key_names) if key is None else _fields(key, self._key_names)
        value = normalize(value)
        if type(value) is not dict and not self.of_dicts:
            return row + _fields(value, names)
        if type(value) is dict and value.keys() <= names:
            return row + [item if type(item) in PLAIN else normalize(item) for item in map(value.get, names)]
        raise self._misfit(value)

    def _misfit(self, value: Any) -> DataError:
        if type(value) is not dict or not self.of_dicts:
            return DataError(
                f"Cannot write {describe(value)} in one table with the values before it.",
                "Make every value a dict, or none.",
            )
        extra = next(name for name in value if name not in self._value_names)
        if str(extra) in self._value_names:
            return DataError(
                f"A value has the entry {extra!r:.80}, of type {type(extra).__name__}, "
                f"and the column is the text {str(extra)!r:.80}.",
                "Make the dict's keys text, with str().",
            )
        return _extra_entry(extra, self.names)


def _first_key(head: list[Pair], pairs: Iterator[Pair]) -> Any:
    """A group whose key is None sorts first, so a few more pairs move to `head` to show the key's shape."""
    while head and head[-1][0] is None and len(head) < _KEY_LOOKAHEAD:
        with suppress(TypeError):  # such a value will be refused when it is written
            head[-1] = deepcopy(head[-1])
        if not (pair := next(pairs, None)):
            break
        head.append(pair)
    return head[-1][0] if head else None


class RowLayout(NamedTuple):
    """How many fields the keys and the values have. 0 while there has been only None."""

    key_fields: int = 0
    value_fields: int = 0  # or _DICT

    def key_names(self) -> list[str]:
        return _numbered("key", self.key_fields)

    def merged(self, other: "RowLayout") -> "RowLayout":
        for what, mine, theirs in zip(("keys", "values"), self, other, strict=True):
            if mine and theirs and mine != theirs:
                one, another = (
                    "dicts" if n == _DICT else f"{what} of {plural(n, 'field')}" for n in (mine, theirs)
                )
                raise DataError(
                    f"Cannot write {another} in one table with {one}.",
                    "Give every key the same number of fields. Make every value a dict, or give them all "
                    "the same number of fields too.",
                )
        return RowLayout(*(mine or theirs for mine, theirs in zip(self, other, strict=True)))


class RowMaker:
    """Makes a new dict of each pair. Unlike a `Table`, it lets later dicts add columns."""

    def __init__(self, keys: bool, columns: Sequence[str] | None) -> None:
        self.layout = RowLayout()
        self.captured_size = 0
        self._keys = keys
        self._columns = dict.fromkeys(columns or ())
        self._key_names: list[str] = []
        self._names: set[Any] = set()  # the entries of dicts that are known to be fit as names

    def row_of(self, key: Any, value: Any, names: ColumnNames | None = None) -> dict[str, Any]:
        if names is not None and names.value is not None:
            row = self._named_value_row(value, names)
        elif type(value) is dict and self._names.issuperset(value):
            row = self._columns | value
        else:
            row = self._value_row(value)
        if self._keys and names is not None and names.key is not None:
            row = _with_named_key(key, row, names)
        elif self._keys and key is not None:
            row = self._with_key(key, row)
        if not _all_immutable(map(type, row.values())):
            for name, field in row.items():
                if type(field) not in IMMUTABLE:
                    row[name] = self.captured(field)
        return row

    def captured(self, field: Any) -> Any:
        """What a row holds in place of a field that might be changed later, or is not plain."""
        self.captured_size += size_of(field)
        return field

    def accepted(self, value: Any) -> tuple[list[str] | None, list[str], list[str] | None]:
        """After `row_of` a plain pair: the columns of keys, of values' fields, and of this dict's entries."""
        fields = self.layout.value_fields
        return (
            self._key_names if self._keys else None,
            list(self._columns or _numbered("value", fields)) if fields > 0 else [],
            [name for name in value if type(name) is str] if isinstance(value, dict) else None,
        )

    def sources(self, names: ColumnNames) -> dict[str, str | None]:
        """For each column of the rows that have these names, the one that it comes from, if any."""
        return self.row_of(names.key, names.value_of(names.value_columns), names)

    def _named_value_row(self, value: Any, names: ColumnNames) -> dict[str, Any]:
        own = names.value_columns
        fields = value.values() if names.is_dict else value if type(names.value) is tuple else (value,)
        if self._columns and (extra := [name for name in own if name not in self._columns]):
            if names.is_dict or len(own) != len(self._columns):
                raise _extra_entry(extra[0], list(self._columns))
            own = tuple(self._columns)
        return self._columns | dict(zip(own, fields, strict=True))

    def _value_row(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            fields = flatten(value, keep=is_rich)
            self._note(RowLayout(0, len(fields)))
            if not self._columns or not fields:
                return self._columns | dict(zip(_numbered("value", len(fields)), fields, strict=True))
            if len(fields) != len(self._columns):
                raise _cannot_fit(value, self._columns)
            return dict(zip(self._columns, fields, strict=True))
        self._note(RowLayout(0, _DICT))
        if self._columns and (extra := value.keys() - self._columns.keys()):
            raise _extra_entry(next(name for name in value if name in extra), list(self._columns))
        self._names.update(name for name in value if type(name) is str)
        names = [str(normalize(name)) for name in value]
        if (name := repeated(names)) is not None:
            raise _named_twice(name)
        return self._columns | dict(zip(names, value.values(), strict=True))

    def _with_key(self, key: Any, values: dict[str, Any]) -> dict[str, Any]:
        fields = flatten(key, keep=is_rich)
        if len(fields) != len(self._key_names):
            self._note(RowLayout(len(fields), 0))
            self._key_names = self.layout.key_names()
        row = dict(zip(self._key_names, fields, strict=False)) | values
        if len(row) < len(fields) + len(values):
            raise _named_twice(next(name for name in self._key_names if name in values))
        return row

    def _note(self, layout: RowLayout) -> None:
        if not (layout.value_fields == self.layout.value_fields and not layout.key_fields):
            self.layout = self.layout.merged(layout)


def _with_named_key(key: Any, values: dict[str, Any], names: ColumnNames) -> dict[str, Any]:
    """A column that is in both comes once."""
    fields = dict(zip(names.key_columns, key if type(names.key) is tuple else (key,), strict=False))
    if names.value is None and (both := [name for name in fields if values.get(name) is not None]):
        raise _named_twice(both[0])
    return fields | values | fields


def size_of(value: Any, depth: int = 4) -> int:
    """Roughly how much memory it takes, down to this depth."""
    if isinstance(value, str | bytes):
        return OBJECT_SIZE + len(value)
    if depth and isinstance(value, dict | list | tuple | set):
        items = value.values() if isinstance(value, dict) else value
        return OBJECT_SIZE + sum(map(size_of, items, repeat(depth - 1)))
    return sys.getsizeof(value)


def is_rich(value: Any) -> bool:
    """Whether `normalize` would hide what Parquet can keep: a map, or the width of NumPy's floats."""
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic | numpy.ndarray):
        return value.dtype.char in "fe"
    return type(value) is MapItems


def _named_twice(name: str) -> DataError:
    return DataError(
        f"Two columns would be named {name!r}.",
        "Rename that entry of the dict, or leave the pair's key out with keys=False.",
    )


def _extra_entry(name: Any, columns: list[str]) -> DataError:
    return DataError(
        f"A value has the entry {name!r}, which is not among the columns {columns!r:.200}.",
        "Give every dict the same keys, or list them all in the output format's columns=[...].",
    )


def _cannot_fit(value: Any, names: Iterable[str]) -> DataError:
    return DataError(
        f"Cannot fit {describe(value)} into the columns {list(names)!r:.200}.",
        "Give every key the same number of fields, and every value too.",
    )


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{number}" for number in range(1, count + 1)]


def _fields(value: Any, names: Any) -> list[Any]:
    fields = flatten(value)
    if len(fields) == len(names):
        return fields
    if normalize(value) is None:
        return [None] * len(names)
    raise _cannot_fit(value, names)
