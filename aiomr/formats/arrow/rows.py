"""`Rows`, with which a hook yields a table's pairs all at once. pyarrow is imported when one is made."""

from collections.abc import Iterator, Sequence
from typing import Any

from aiomr.errors import DataError
from aiomr.formats.base import require_pyarrow
from aiomr.formats.tables import repeated
from aiomr.runs import ColumnNames, NamedRows


class Rows(NamedRows):
    """Yield it in place of a pair for each row of `data`: a table, a frame, or a dict of columns.

    `key` and `value` each name a column, or list columns to make a tuple. With no `key` it is None, and with
    no `value` it is a dict of the columns that are not in the key. In a dict of columns a scalar repeats.
    """

    __slots__ = "_declared", "_names", "_parts"

    def __init__(
        self, data: Any, key: str | Sequence[str] | None = None, value: str | Sequence[str] | None = None
    ) -> None:
        require_pyarrow("Rows")
        from aiomr.formats.arrow.user_tables import tables_in

        self._declared, self._parts = tables_in(data)
        present = self._declared.names
        keys = _selection(key, "key", present)
        if value is None:
            in_key = ColumnNames(keys, None).key_columns
            self._names = ColumnNames(keys, tuple(name for name in present if name not in in_key), True)
        else:
            self._names = ColumnNames(keys, _selection(value, "value", present))

    def __repr__(self) -> str:
        return f"<Rows of {', '.join(self._names.columns)}>"

    def _tables(self) -> Iterator[Any]:
        from aiomr.formats.arrow.user_tables import named_tables

        return named_tables(self._names, self._declared, self._parts)


def _selection(given: Any, argument: str, present: list[str]) -> str | tuple[str, ...] | None:
    if given is None:
        return None
    names = [given] if isinstance(given, str) or not isinstance(given, Sequence) else given
    for name in names:
        if not isinstance(name, str) or name not in present:
            raise DataError(
                f"The {argument} of Rows names {name!r:.80}, which is not a column.",
                f"Give the name of a column, or a list of names. The columns are {present!r:.400}.",
            )
    if (twice := repeated(names)) is not None:
        raise DataError(f"The {argument} of Rows has the column {twice!r} twice.", "List it once.")
    return str(given) if isinstance(given, str) else tuple(map(str, names))
