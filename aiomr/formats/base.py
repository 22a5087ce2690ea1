"""The base classes of input and output formats, and helpers for their error messages."""

from collections.abc import Iterable
from typing import BinaryIO

from aiomr.errors import DataError
from aiomr.job import Pair
from aiomr.units import GiB, MiB

MAX_RECORD = 64 * MiB
MAX_WHOLE_FILE = GiB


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

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        """Write one whole part to `file`, which may not be seekable, and leave it open.

        The job may change a value once the next pair is asked for, so finish with each pair first.
        """
        raise NotImplementedError(f"{type(self).__name__} must define write(self, file, pairs).")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def is_built_in(format: object, *names: str) -> bool:
    """Whether it is exactly one of these formats, which need no import. A subclass may do as it likes."""
    return type(format).__name__ in names and type(format).__module__.startswith("aiomr.formats.")


def describe_options(self: object) -> str:
    """A `__repr__` that shows the options which differ from their class's defaults."""
    changed = (
        f"{name}={value!r}" for name, value in vars(self).items() if value != getattr(type(self), name, ...)
    )
    return f"{type(self).__name__}({', '.join(changed)})"


def name_of(file: BinaryIO) -> str:
    return str(getattr(file, "name", "The input"))


def place(file: BinaryIO, offset: int) -> str:
    """A position in a file, as the start of an error message."""
    return f"{name_of(file)}, byte {offset}"


def too_large(file: BinaryIO, offset: int, what: str, limit: int, hint: str) -> DataError:
    return DataError(f"{place(file, offset)}: the {what} is over the limit of {limit // MiB:,} MiB.", hint)
