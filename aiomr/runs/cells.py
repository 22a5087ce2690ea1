"""Columns to Python objects. This is the readable twin of `_cells.pyx`.

A column is a list of objects. The compiled twin also reads some types of Arrow array in place.
"""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

TAKES_ARROW = False


def to_objects(column: Any, rows: int) -> list[Any]:
    return list(column)


def numbered_dicts(
    names: Sequence[str], columns: Sequence[Any], rows: int, first: int
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's number, counted from `first`, and its dict."""
    fields = zip(*columns, strict=True) if columns else repeat((), rows)
    return enumerate(map(dict, map(zip, repeat(names), fields)), first)
