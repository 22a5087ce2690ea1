"""Which pieces of a file keep their records when bytes are appended to it."""

from typing import BinaryIO

from aiomr.errors import DataError
from aiomr.formats.base import InputFormat
from aiomr.formats.binary import FixedRecords
from aiomr.formats.csv import CSV
from aiomr.formats.record_reader import can_split, reads_every_byte
from aiomr.units import KiB

_SEARCHED = 64 * KiB  # for the last line ending


def keeps_records(format: InputFormat, name: str) -> bool:
    """Whether a record's meaning is known not to depend on the bytes that follow it."""
    return reads_every_byte(format) and can_split(format, name)


def unchanged_until(format: InputFormat, before: BinaryIO, size: int, after: BinaryIO) -> int:
    """A piece that ends at or before this offset has the same records in both files.

    `before` has `size` bytes, with which `after` starts. The format must be one that `keeps_records`.
    """
    if isinstance(format, FixedRecords):
        return size - size % format.size
    start = before.seek(max(size - _SEARCHED, 0))
    last_ending = before.read(_SEARCHED).rfind(b"\n")
    end = start + last_ending + 1 if last_ending >= 0 else 0
    try:
        return format._rows_end(before, after, end) if isinstance(format, CSV) else end
    except DataError:  # a task will report it
        return 0
