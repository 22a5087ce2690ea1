"""`--skip-bad-records`: leave out records on which `map` raises or crashes, and their pairs.

A fault of the machine says nothing about the record, so it fails the attempt as it would without the flag.
"""

import mmap
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from aiomr.errors import DataError
from aiomr.formats import Records
from aiomr.job import Pair
from aiomr.runs import ClassTable, decode_value, encode_value
from aiomr.tasks.assignment import CURSOR_FILE, Assignment
from aiomr.tasks.failures import stems_from_machine
from aiomr.tasks.hook_results import as_iterator, as_pair
from aiomr.units import MiB

MAX_HELD = 4 * MiB  # of one record's pairs; the rest wait in a file

_OBJECT_SIZE = 32
_IMMUTABLE = frozenset((str, bytes, int, float, bool, type(None)))


class BadRecordSkipper:
    """Wraps `map`, and is called in its place."""

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        describe_record: Callable[[], str],
        assignment: Assignment,
        limit: int,
    ) -> None:
        self.skipped = 0
        self._function = function
        self._describe_record = describe_record
        self._records_to_skip = set(assignment.records_to_skip)
        self._last_crash = assignment.last_crash
        self._limit = limit
        self._number = 0
        self._classes = ClassTable()
        self._held_size = 0
        self._overflow = Path(assignment.scratch) / "held"
        with (Path(assignment.scratch) / CURSOR_FILE).open("w+b", buffering=0) as file:
            file.write(bytes(8))
            self._cursor = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    def __call__(self, key: Any, value: Any) -> Iterable[Pair] | None:
        self._number += 1
        if self._number in self._records_to_skip:
            self._skip("it crashes the task's process", None)
            return None
        self._cursor[0] = self._number
        try:
            returned = self._function(key, value)
            return None if returned is None else self._hold(as_iterator(returned, "map"))
        except DataError:  # a mistake in the job that the engine found, not a bad record
            raise
        except Exception as error:
            if stems_from_machine(error):
                raise
            self._skip(traceback.format_exception_only(error)[-1].strip(), error)
            return None
        finally:
            self._cursor[0] = 0

    def _hold(self, items: Iterator[Any]) -> Iterable[Pair]:
        """All of one record's pairs, since none may pass until `map` has got through the record."""
        held, self._held_size = [], 0
        for item in items:
            held.append(self._snapshot(as_pair(item, "map")))
            if self._held_size > MAX_HELD:
                with self._overflow.open("wb") as file:
                    Records().write(file, chain(held, (as_pair(item, "map") for item in items)))
                return self._read_overflow()
        return held

    def _read_overflow(self) -> Iterator[Pair]:
        with self._overflow.open("rb") as file:
            yield from Records().read(file, 0, sys.maxsize)

    def _snapshot(self, item: Any) -> Any:
        """A copy of `item` to hold until its record ends, since `map` may still change the original."""
        self._held_size += _OBJECT_SIZE
        if type(item) is tuple:
            return tuple(map(self._snapshot, item))
        if type(item) in _IMMUTABLE:
            self._held_size += item.__sizeof__()
            return item
        encoded = encode_value(item, self._classes)
        self._held_size += len(encoded)
        return decode_value(encoded, self._classes)

    def _skip(self, reason: str, error: Exception | None) -> None:
        self.skipped += 1
        if self.skipped > self._limit:
            raise DataError(
                f"There are more bad records than the {self._limit:,} that may be skipped: {reason}.",
                "Mend the job or its input, or raise --skip-bad-records.",
            ) from error
        if self._number >= self._last_crash:
            print(f"Skipped {self._describe_record()}: {reason}", file=sys.stderr)
