"""`--skip-bad-records`: leave out records that cannot be parsed, or on which `map` raises or crashes.

A fault of the machine says nothing about the record, so it fails the attempt as it would without the flag.
"""

import mmap
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from aiomr.errors import DataError
from aiomr.formats.values import to_json
from aiomr.job import Task
from aiomr.runs import ClassTable
from aiomr.tasks.assignment import CURSOR_FILE, Assignment
from aiomr.tasks.batches import Batch
from aiomr.tasks.failures import sendable, stems_from_machine
from aiomr.tasks.held_pairs import HeldPairs
from aiomr.tasks.hook_results import as_iterator
from aiomr.tasks.side_spools import SideSpools
from aiomr.tasks.spec import SKIPPED


class SkipList:
    """Counts what a task leaves out, and lists it in the job's log and in the side output `skipped`."""

    def __init__(self, spools: SideSpools, task: Task, limit: int) -> None:
        self.records = self.files = 0
        self._spools = spools
        self._task = task
        self._limit = limit

    def add_unparsed(self, offset: int, error: DataError, data: bytes | None) -> None:
        self._add_record(self._task.input_file, offset, error.message, data, error)
        print(f"Skipped {error.message}", file=sys.stderr)

    def add_mapped(self, record: Batch, error: BaseException | None, is_new: bool) -> None:
        """With no error, it crashed. `is_new` is false if a process that has since crashed has logged it."""
        reason = (
            traceback.format_exception_only(error)[-1].strip() if error else "it crashes the task's process"
        )
        position, value = record.first_record()
        self._add_record(record.source.file, position, reason, _as_bytes(value), error)
        if is_new:
            print(f"Skipped {record.describe()}: {reason}", file=sys.stderr)

    def add_file(self, reason: str) -> None:
        self.files += 1
        self._list(self._task.input_file, None, reason, None)
        print(f"Skipped all of {self._task.input_file}. {reason}", file=sys.stderr)

    def _add_record(
        self,
        file: str | None,
        offset: int | None,
        reason: str,
        data: bytes | None,
        error: BaseException | None,
    ) -> None:
        self.records += 1
        if self.records > self._limit:
            raise DataError(
                f"There are more bad records than the {self._limit:,} that may be skipped: "
                f"{reason.rstrip('.')}.",
                "Mend the job or its input, or raise --skip-bad-records.",
            ) from (None if isinstance(error, DataError) else error)
        self._list(file, offset, reason, data)

    def _list(self, file: str | None, offset: int | None, reason: str, data: bytes | None) -> None:
        file = sendable(file or "")
        self._spools.add(
            SKIPPED, None, {"file": file, "offset": offset, "error": sendable(reason), "bytes": data}
        )


def _as_bytes(value: Any) -> bytes:
    """A line as it was read, and a record that has been parsed as JSON."""
    if isinstance(value, bytes):
        return value
    try:
        return value.encode(errors="surrogateescape") if isinstance(value, str) else to_json(value)
    except (DataError, UnicodeError):
        return ascii(value).encode()


def is_skippable(error: BaseException) -> bool:
    """A DataError is a mistake in the job that the engine found, not a bad record."""
    is_elsewhere = isinstance(error, DataError | ModuleNotFoundError)  # another worker may have the module
    return isinstance(error, Exception) and not is_elsewhere and not stems_from_machine(error)


def open_cursor(assignment: Assignment) -> memoryview:
    """Its one number is that of the record being mapped, or 0, and outlives a crash."""
    with (Path(assignment.scratch) / CURSOR_FILE).open("w+b", buffering=0) as file:
        file.write(bytes(8))
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("q")


class BadRecordSkipper:
    """Wraps a plain `map`, and is called in its place. A skipped record yields and writes nothing."""

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        on_skip: Callable[[Exception | None, bool], None],
        spools: SideSpools,
        assignment: Assignment,
    ) -> None:
        self._function = function
        self._on_skip = on_skip
        self._spools = spools
        self._records_to_skip = set(assignment.records_to_skip)
        self._last_crash = assignment.last_crash
        self._number = 0
        self._held = HeldPairs(f"{assignment.scratch}/held", ClassTable())
        self._cursor = open_cursor(assignment)

    def __call__(self, key: Any, value: Any) -> Iterator[Any] | None:
        self._number += 1
        if self._number in self._records_to_skip:
            self._on_skip(None, self._number >= self._last_crash)
            return None
        self._cursor[0] = self._number
        mark, held = self._spools.mark(), self._held
        try:
            if (returned := self._function(key, value)) is None:
                return None
            for item in as_iterator(returned, "map"):
                held.add(item, "map")
            return held.release()
        except Exception as error:
            if not is_skippable(error):
                raise
            held.discard()
            self._spools.roll_back(mark)
            self._on_skip(error, self._number >= self._last_crash)
            return None
        finally:
            self._cursor[0] = 0
