"""Holds what a call yields until it is known to have succeeded."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aiomr.formats.base import in_pieces
from aiomr.runs import ClassTable, NamedRows, decode_value, encode_value
from aiomr.tasks.hook_results import as_pair
from aiomr.units import MiB

MAX_HELD = 4 * MiB  # in memory; the rest waits in a file

_OBJECT_SIZE = 32
_LENGTH = 4  # bytes before each item in the file
_IMMUTABLE = frozenset((str, bytes, int, float, bool, type(None)))


class HeldPairs:
    """Each is copied as it comes, since the hook may still change the original."""

    def __init__(self, overflow: str, classes: ClassTable, limit: int = MAX_HELD) -> None:
        self._overflow = overflow
        self._classes = classes
        self._limit = limit
        self._items: list[Any] = []
        self._size = self._overflowed = 0

    def add(self, item: Any, hook: str) -> None:
        if not isinstance(item, NamedRows):
            self._hold(as_pair(item, hook))
            return
        for part in item._tables():
            for piece in in_pieces(part, MAX_HELD):
                self._hold(piece)

    def release(self) -> Iterator[Any]:
        """All that it holds. It starts afresh."""
        items, overflowed = self._items, self._overflowed
        self._items, self._size, self._overflowed = [], 0, 0
        return self._read_back(overflowed, items) if overflowed else iter(items)

    def discard(self) -> None:
        if self._overflowed:
            Path(self._overflow).unlink()
        self._items, self._size, self._overflowed = [], 0, 0

    def _copy(self, item: Any) -> Any:
        self._size += _OBJECT_SIZE
        if type(item) is tuple:
            return tuple(map(self._copy, item))
        if type(item) in _IMMUTABLE:
            self._size += item.__sizeof__()
            return item
        encoded = encode_value(item, self._classes)
        self._size += len(encoded)
        return decode_value(encoded, self._classes)

    def _hold(self, item: Any) -> None:
        self._items.append(self._copy(item))
        if self._size <= self._limit:
            return
        with open(self._overflow, "ab" if self._overflowed else "wb") as file:
            for held in self._items:
                encoded = encode_value(held, self._classes)
                file.writelines([len(encoded).to_bytes(_LENGTH), encoded])
        self._items, self._size, self._overflowed = [], 0, self._overflowed + len(self._items)

    def _read_back(self, count: int, rest: list[Any]) -> Iterator[Any]:
        with open(self._overflow, "rb") as file:
            Path(self._overflow).unlink()
            for _ in range(count):
                yield decode_value(file.read(int.from_bytes(file.read(_LENGTH))), self._classes)
        yield from rest
