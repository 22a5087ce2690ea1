"""The combiner's contract, which the compiled buffer and its Python twin both enforce."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import Any

from aiomr.errors import DataError
from aiomr.folds import Fields, Fold
from aiomr.runs.blocks import BLOCK_SIZE
from aiomr.runs.classes import ClassTable
from aiomr.runs.column_names import ColumnNames, NamedRows
from aiomr.runs.values import names_of

NEVER_SUMMED = frozenset({str, bytes, list, set, frozenset, type(None)})  # Refused as soon as emitted.


def pairs_of(result: Any) -> Iterable[Any]:
    """What a combiner yielded or returned."""
    if result is None:
        return ()
    if isinstance(result, tuple | dict | str | bytes) or not isinstance(result, Iterable):
        raise DataError(
            f"combine returned the {type(result).__name__} {result!r:.80}.",
            "Write `yield key, value`, or return a list of such pairs.",
        )
    return result


def as_pair(item: Any) -> tuple[Any, Any]:
    if isinstance(item, NamedRows):
        raise DataError("combine yielded Rows, which only other hooks may.", "Write `yield key, value`.")
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise DataError(f"combine yielded {item!r:.80}, which is not a pair.", "Write `yield key, value`.")
    return item[0], item[1]


def changed_key(key: Any, other: Any) -> DataError:
    return DataError(
        f"combine was given the key {key!r:.80} but yielded the key {other!r:.80}.",
        "A combiner may run any number of times, so it must keep the key. Change keys in map or reduce.",
    )


def stale_values() -> DataError:
    return DataError(
        "A key's values were read after the call that received them had ended.",
        "They stream past only once. To keep them, use list(values).",
    )


def names_for_dicts(combine: Any) -> ColumnNames | None:
    """Under `Fields` by name, a plain dict is encoded as a row, which is smaller and folds in place."""
    named = combine._named if isinstance(combine, Fields) else ()
    return ColumnNames(None, tuple(named), True) if named else None


def piece_size(budget: int) -> int:
    """How much an encoded sum may grow before another is begun. As Python dicts it takes 20 times that."""
    return max(BLOCK_SIZE, budget // 128)


def fold_in_pieces(
    fold: Fold,
    key: Any,
    encoded: Iterator[bytes],
    limit: int,
    classes: ClassTable,
    encode: Callable[[Any, ClassTable, ColumnNames | None], bytes],
    decode: Callable[[bytes, ClassTable], Any],
) -> Iterator[bytes]:
    """Fold encoded values into one, or into several where the result keeps growing, as a dict can.

    A result has the column names of its first value.
    """
    for first in encoded:
        total, names = first, names_of(first, classes)
        while True:
            piece = _Piece(encoded, limit)
            [(_, value)] = fold(key, map(decode, chain([total], piece), repeat(classes)))
            total = encode(value, classes, names)
            if piece.size < limit or len(total) > len(first) + limit:
                break
        yield total


class _Piece:
    """The next values, up to `limit` bytes of them."""

    def __init__(self, encoded: Iterator[bytes], limit: int) -> None:
        self._encoded = encoded
        self._limit = limit
        self.size = 0

    def __iter__(self) -> Iterator[bytes]:
        for data in self._encoded:
            self.size += len(data)
            yield data
            if self.size >= self._limit:
                return
