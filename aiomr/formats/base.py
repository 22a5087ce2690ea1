"""The base classes of input and output formats, and helpers for their error messages."""

import sys
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import Any, BinaryIO

from aiomr.errors import DataError, UsageError
from aiomr.job import Pair
from aiomr.units import GiB, MiB

MAX_RECORD = 64 * MiB
MAX_WHOLE_FILE = GiB
SKIP_FILE_HINT = "To leave damaged files out, use --skip-bad-files N."


class InputFormat:
    """Turns a file's bytes into records. An instance travels with its job, so it must be picklable."""

    splittable = False  # whether `read` can start at any byte

    def read(self, file: BinaryIO, start: int, end: int) -> Iterable[Pair]:
        """Yield the records that begin at or after byte `start` and before byte `end`.

        `file` is seekable, buffered and positioned at `start`, and `file.name` is the user's own path.
        A record may run past `end`. An unsplittable or compressed file comes whole and decompressed,
        with `start` 0 and `end` its length.
        """
        raise NotImplementedError(f"{type(self).__name__} must define read(self, file, start, end).")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class OutputFormat:
    """Turns pairs into a file's bytes. An instance travels with its job, so it must be picklable."""

    extension = ""  # how its files' names end in a Dataset

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        """Write one whole part to `file`, which may not be seekable, and leave it open.

        The job may change a value once the next pair is asked for, so finish with each pair first.
        """
        raise NotImplementedError(f"{type(self).__name__} must define write(self, file, pairs).")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def require_pyarrow(what: str) -> None:
    if not sys.modules.get("pyarrow") and find_spec("pyarrow") is None:
        raise UsageError(f"{what} needs pyarrow.", "Install it with: pip install 'aiomr[parquet]'")


def is_built_in(format: object, *names: str) -> bool:
    """Whether it is exactly one of these formats, which need no import. A subclass may do as it likes."""
    return type(format).__name__ in names and type(format).__module__.startswith("aiomr.formats.")


def derives_from(format: object, *names: str) -> bool:
    """Whether it is one of these formats, or of a subclass."""
    return any(
        c.__name__ in names and c.__module__.startswith("aiomr.formats.") for c in type(format).__mro__
    )


def is_columnar(format: object) -> bool:
    """Whether its files hold typed columns, and its records are (row number, dict)."""
    return derives_from(format, "Parquet", "FrameCopy")


def writes_parquet(format: OutputFormat) -> bool:
    """Whether its `write` is Parquet's own, which the engine may then do in its place."""
    return getattr(format.write, "__module__", None) == "aiomr.formats.parquet"


def takes_rows(format: OutputFormat) -> bool:
    """Whether its `write` may be given `(ROWS, part)`, and keeps the columns' names and types."""
    is_records = getattr(format.write, "__module__", None) == "aiomr.formats.records"
    return is_records or writes_parquet(format) or getattr(format, "_takes_rows", False)


def in_pieces(part: Any, size: int) -> Iterator[Any]:
    """The part of a `(ROWS, part)`, as pieces of about this many bytes at most."""
    if len(part) < 2 or part.size <= size:
        return iter([part])
    rows, step = range(len(part)), max(1, len(part) * size // part.size)
    return (part.sliced(rows[at : at + step]) for at in rows[::step])


def describe_options(self: object) -> str:
    """A `__repr__` that shows the options which differ from their class's defaults."""
    changed = (
        f"{name}={value!r}" for name, value in vars(self).items() if value != getattr(type(self), name, ...)
    )
    return f"{type(self).__name__}({', '.join(changed)})"


def share_of(count: int, offset: int, stop: int, start: int, end: int) -> range:
    """Which of the `count` records in bytes `offset` to `stop` belong to the piece from `start` to `end`.

    They are taken to be evenly spread, so that pieces share a block that spans them.
    """
    first, last = (min(max(-((offset - edge) * count // (stop - offset)), 0), count) for edge in (start, end))
    return range(first, last)


def name_of(file: BinaryIO) -> str:
    return str(getattr(file, "name", "The input"))


def place(file: BinaryIO, offset: int) -> str:
    """A position in a file, as the start of an error message."""
    return f"{name_of(file)}, byte {offset}"


def too_large(file: BinaryIO, offset: int, what: str, limit: int, hint: str) -> DataError:
    return DataError(f"{place(file, offset)}: the {what} is over the limit of {limit // MiB:,} MiB.", hint)
