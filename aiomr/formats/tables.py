"""How a pair becomes a row of named columns, for CSV and Parquet."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from aiomr.errors import DataError, UsageError
from aiomr.formats.values import PLAIN, describe, flatten, normalize
from aiomr.job import Pair

_all_plain = PLAIN.issuperset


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


class Table:
    """Iterates as rows of plain values: the key's fields, then the value's. The first pair sets the shape.

    `columns` names the value's columns, in place of the first dict's keys.
    """

    def __init__(self, pairs: Iterable[Pair], keys: bool, columns: Sequence[Any] | None) -> None:
        pairs = iter(pairs) if keys else ((None, value) for _, value in pairs)
        first = next(pairs, None)
        self._pairs = chain([first], pairs) if first else pairs
        key, value = first or (None, None)
        value = normalize(value)
        self.of_dicts = type(value) is dict
        self._key_names = _numbered("key", len(flatten(key)))
        self._value_names = dict.fromkeys(
            columns or (value if self.of_dicts else _numbered("value", len(flatten(value))))
        )
        self.names = [*self._key_names, *(str(normalize(name)) for name in self._value_names)]
        if (name := repeated(self.names)) is not None:
            raise DataError(
                f"Two columns would be named {name!r}.",
                "Rename that entry of the dict, or leave the pair's key out with keys=False.",
            )

    def __iter__(self) -> Iterator[list[Any]]:
        names = self._value_names.keys()
        in_order = list(names)
        for key, value in self._pairs:
            row = [None] * len(self._key_names) if key is None else _fields(key, self._key_names)
            value = value if type(value) is dict else normalize(value)
            if type(value) is not dict and not self.of_dicts:
                row += _fields(value, names)
            elif type(value) is dict and list(value) == in_order and _all_plain(map(type, value.values())):
                row.extend(value.values())
            elif type(value) is dict and value.keys() <= names:
                row += [item if type(item) in PLAIN else normalize(item) for item in map(value.get, names)]
            else:
                raise self._misfit(value)
            yield row

    def ragged_rows(self) -> Iterator[list[Any]]:
        """The rows, where there is no header for them to fit."""
        return (flatten(key) + flatten(value) for key, value in self._pairs)

    def _misfit(self, value: Any) -> DataError:
        if type(value) is not dict or not self.of_dicts:
            return DataError(
                f"Cannot write {describe(value)} in one table with the values before it.",
                "Make every value a dict, or none.",
            )
        extra = next(name for name in value if name not in self._value_names)
        return DataError(
            f"A value has the entry {extra!r}, which is not among the columns {self.names!r:.200}.",
            "Give every dict the same keys, or list them all in the output format's columns=[...].",
        )


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{number}" for number in range(1, count + 1)]


def _fields(value: Any, names: Any) -> list[Any]:
    fields = flatten(value)
    if len(fields) == len(names):
        return fields
    if normalize(value) is None:
        return [None] * len(names)
    raise DataError(
        f"Cannot fit {describe(value)} into the columns {list(names)!r:.200}.",
        "Give every key the same number of fields, and every value too.",
    )
