"""How the rows of a table stand for pairs. Nothing here needs pyarrow."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import xxhash

# In a stream of pairs, `(ROWS, rows)` stands for all the pairs of a NamedRows.
ROWS: Any = type("Marker", (), {"__repr__": lambda _: "ROWS"})()

Selection = str | tuple[str, ...] | None  # one column, a tuple of columns, or none


class ColumnNames(NamedTuple):
    """The columns that make a pair's key and its value. A part that has none is named as in a plain pair."""

    key: Selection
    value: Selection
    is_dict: bool = False  # whether the value is a dict of its columns, and not a tuple

    @property
    def id(self) -> bytes:
        return xxhash.xxh3_64_digest(ascii(tuple(self)).encode())

    @property
    def key_columns(self) -> tuple[str, ...]:
        return _listed(self.key)

    @property
    def value_columns(self) -> tuple[str, ...]:
        return _listed(self.value)

    @property
    def columns(self) -> list[str]:
        """Each once, with those of the key first."""
        return list(dict.fromkeys(self.key_columns + self.value_columns))

    @property
    def field_count(self) -> int:
        return len(self.value) if isinstance(self.value, tuple) else 1

    def value_of(self, fields: Sequence[Any]) -> Any:
        if not isinstance(self.value, tuple):
            return fields[0]
        return dict(zip(self.value, fields, strict=True)) if self.is_dict else tuple(fields)

    def fitted(self, value: Any) -> tuple["ColumnNames", Sequence[Any]]:
        """The names and fields of a value. If it has another form, only the key keeps its names."""
        if not isinstance(self.value, tuple):
            return self, (value,)
        if self.is_dict:
            if type(value) is dict and tuple(value) == self.value:
                return self, tuple(value.values())
        elif type(value) is tuple and len(value) == len(self.value):
            return self, value
        return ColumnNames(self.key, None), (value,)


NamedPair = tuple[ColumnNames | None, Any, Any]  # None for a plain pair


class NamedRows:
    """Many pairs at once, with the names and types of their columns."""

    __slots__ = ()

    def _tables(self) -> Iterator[Any]:
        """Its parts, which all have `len()` and `pairs()`. It may be called only once."""
        yield self


def _listed(selection: Selection) -> tuple[str, ...]:
    return (selection,) if isinstance(selection, str) else selection or ()
