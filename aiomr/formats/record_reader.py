"""The record reader: turns an input's raw file into the records of one piece of a split."""

import copy
import sys
from collections.abc import Iterator
from typing import BinaryIO, TypeVar

from aiomr.errors import UsageError
from aiomr.formats.base import MAX_WHOLE_FILE, InputFormat, OutputFormat, is_built_in
from aiomr.formats.compression import compression, decompressed
from aiomr.formats.encoding import check_encoding
from aiomr.formats.streams import renamed
from aiomr.job import Pair
from aiomr.units import MiB

Format = TypeVar("Format", bound=InputFormat | OutputFormat)

_KEYED_BY_OFFSET = "Lines", "JSONLines", "CSV", "FixedRecords"


def _compression(format: InputFormat, name: str) -> str | None:
    return None if getattr(format, "_ignores_ending", False) else compression(name)


def can_split(format: InputFormat, name: str) -> bool:
    return format.splittable and not _compression(format, name)


def keys_are_offsets(format: InputFormat, name: str) -> bool:
    """Whether each record's key is its position in the raw file."""
    return is_built_in(format, *_KEYED_BY_OFFSET) and can_split(format, name)


def reads_every_byte(format: InputFormat) -> bool:
    """Whether it is known to read a piece in order, from its start to its end."""
    return is_built_in(format, *_KEYED_BY_OFFSET, "TSV")


def read_records(
    format: InputFormat, file: BinaryIO, name: str, size: int, start: int, end: int
) -> Iterator[Pair]:
    """The records that belong to bytes `start` to `end` of a raw file, which the caller closes.

    A file that cannot be split belongs, whole, to the piece that starts at 0. Bad content raises
    DataError. What `file` itself raises passes through, since another attempt may fare better.
    """
    if not can_split(format, name):
        if start > 0:
            return iter(())
        end = size
    file = renamed(file, name)
    if ending := _compression(format, name):
        if size == 0:
            return iter(())
        file, end = decompressed(file, ending), sys.maxsize
        if not reads_every_byte(format) and not getattr(format, "_sequential", False):
            return _read_spooled(format, file, name)
    else:
        end = min(end, size)
    file.seek(start)
    return iter(format.read(file, start, end))


def _read_spooled(format: InputFormat, stream: BinaryIO, name: str) -> Iterator[Pair]:
    """Give a format that may seek, or may rely on `end`, a real file of known length."""
    from tempfile import SpooledTemporaryFile

    limit = MAX_WHOLE_FILE if is_built_in(format, "WholeFiles") else sys.maxsize
    with SpooledTemporaryFile(max_size=8 * MiB) as spool:
        while spool.tell() <= limit and (block := stream.read(MiB)):
            spool.write(block)
        size = spool.tell()
        spool.seek(0)
        yield from format.read(renamed(spool, name), 0, size)  # type: ignore[arg-type]


def with_encoding(format: Format, encoding: str | None, errors: str | None) -> Format:
    """A copy of a text format with other `encoding` and `errors` attributes. None keeps the format's own."""
    changes = {
        name: value for name, value in (("encoding", encoding), ("errors", errors)) if value is not None
    }
    if not changes:
        return format
    for name in changes:
        if not hasattr(format, name):
            raise UsageError(
                f"--{name} does not apply to {format!r}, which has no {name!r} option.",
                "Leave the flag out, or use a text format such as Lines().",
            )
    check_encoding(changes.get("encoding", "utf-8"), changes.get("errors", "strict"))
    changed = copy.copy(format)
    vars(changed).update(changes)
    return changed
