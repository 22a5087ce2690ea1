"""Gathers pairs in columns. This is the readable twin of `_columns.pyx`."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from aiomr.runs.column_names import ROWS, ColumnNames

CELL_SIZE = 16  # bytes, besides a text's own


class Buffers(NamedTuple):
    """A column as an Arrow array would hold it. Only the compiled twin makes these."""

    kind: str  # bool, int, float, date, datetime, str or bytes
    null_count: int
    buffers: list[bytes | None]  # validity, values or 64-bit offsets, and any text


class RowSource(Protocol):
    """Names the fields of a pair. `formats.tables.RowMaker` is one."""

    captured_size: int  # of the objects that it has copied

    def row_of(self, key: Any, value: Any, names: ColumnNames | None = None) -> dict[str, Any]: ...


class Columns:
    """A column is None in each row that lacks it.

    With `keeps_keys`, the keys are also gathered as they are, in `keys`. `names` is for `Groups.named_pairs`.
    """

    def __init__(self, maker: RowSource, keeps_keys: bool = False) -> None:
        self.rows = 0
        self.names: ColumnNames | None = None
        self._maker = maker
        self._keeps_keys = keeps_keys
        self._columns: dict[str, list[Any]] = {}
        self._keys: list[Any] = []
        self._text = 0

    @property
    def size(self) -> int:
        return CELL_SIZE * self.rows * (len(self._columns) + 1) + self._text + self._maker.captured_size

    def take(self, pairs: Iterator[tuple[Any, Any]], rows: int, size: int) -> Any:
        """Add pairs until there are this many rows, or more than this size. Then it returns None.

        At the end of the pairs it returns StopIteration, and at `(ROWS, rows)` those rows.
        """
        for key, value in pairs:
            if key is ROWS:
                return value
            self.add(None, key, value)
            if self.rows >= rows or self.size > size:
                return None
        return StopIteration

    def add(self, names: ColumnNames | None, key: Any, value: Any) -> None:
        for name, field in self._maker.row_of(key, value, names).items():
            column = self._columns.setdefault(name, [])
            column += [None] * (self.rows - len(column))
            column.append(field)
            if type(field) in (str, bytes):
                self._text += len(field if type(field) is bytes else field.encode(errors="surrogatepass"))
        if self._keeps_keys:
            self._keys.append(key)
        self.rows += 1

    def finish(self) -> tuple[int, dict[str, Buffers | list[Any]], Buffers | list[Any]]:
        """The number of rows, the columns in order of first appearance, and the keys. It starts afresh."""
        rows, columns, keys = self.rows, self._columns, self._keys
        self.rows, self._columns, self._keys, self._text, self._maker.captured_size = 0, {}, [], 0, 0
        return rows, {name: own + [None] * (rows - len(own)) for name, own in columns.items()}, keys
