"""Checks on what a hook returns or yields. These are the slow paths of `Calls` and of its compiled twin."""

from collections.abc import Iterator, Mapping
from typing import Any

from aiomr.errors import DataError
from aiomr.job import Pair
from aiomr.runs import NamedRows


def as_iterator(returned: Any, hook: str) -> Iterator[Any]:
    if isinstance(returned, NamedRows):
        return iter([returned])
    if hasattr(returned, "__await__") or (
        hasattr(returned, "__aiter__") and not hasattr(returned, "__iter__")
    ):
        raise DataError(
            f"{hook} returned {returned!r:.80}, but is not async itself.",
            f"Write `async def {hook}`, under no decorator that hides it, and await the call there.",
        )
    _refuse_table(returned, f"{hook} returned")
    if isinstance(returned, tuple | Mapping | str | bytes | set) or not hasattr(returned, "__iter__"):
        raise DataError(
            f"{hook} returned the {type(returned).__name__} {returned!r:.80}.",
            "Write `yield key, value` in place of `return`, or return a list of pairs.",
        )
    iterator: Iterator[Any] = iter(returned)
    return iterator


def as_pair(item: Any, hook: str) -> Pair:
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1]
    _refuse_table(item, f"{hook} yielded")
    raise DataError(
        f"{hook} yielded {item!r:.80}, which is not a pair.",
        "Write `yield key, value`. Several fields go in a tuple: `yield key, (a, b)`.",
    )


def _refuse_table(item: Any, what: str) -> None:
    if hasattr(type(item), "__arrow_c_stream__") and len(getattr(item, "shape", ())) == 2:
        raise DataError(f"{what} a {type(item).__name__}.", "Write `yield Rows(table)`.")


def stop_escaped(hook: str) -> RuntimeError:
    """Left as it is, a StopIteration would be mistaken for the end of the input."""
    return RuntimeError(f"{hook} raised StopIteration")
