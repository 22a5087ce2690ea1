"""The record reader: turns an input's raw file into the records of one piece of a split."""

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from aiomr.errors import DataError, UsageError
from aiomr.formats.base import MAX_WHOLE_FILE, InputFormat, OutputFormat, derives_from, is_built_in
from aiomr.formats.compression import compression, decompressed, ending_of
from aiomr.formats.encoding import check_encoding
from aiomr.formats.streams import BadRecordHandler, annotate, renamed
from aiomr.job import Pair
from aiomr.units import MiB

if TYPE_CHECKING:
    from aiomr.storage.hive import FolderColumn

Format = TypeVar("Format", bound=InputFormat | OutputFormat)

_KEYED_BY_OFFSET = "Lines", "JSONLines", "CSV", "FixedRecords"
_OTHER_CODECS = ".lz4", ".snappy", ".lzo", ".lzo_deflate"  # that Hadoop decodes


def _compression(format: InputFormat, name: str) -> str | None:
    if getattr(format, "_ignores_ending", False):
        return None
    return ".deflate" if ending_of(name) == ".deflate" and _reads_text(format) else compression(name)


def _reads_text(format: InputFormat) -> bool:
    """Any other format may be one that decodes Hadoop's codecs itself."""
    return is_built_in(format, "Lines", "TSV", "JSONLines", "CSV") or getattr(format, "_sequential", False)


def can_split(format: InputFormat, name: str) -> bool:
    return format.splittable and not _compression(format, name)


def keys_are_offsets(format: InputFormat, name: str) -> bool:
    """Whether each record's key is its position in the raw file."""
    return is_built_in(format, *_KEYED_BY_OFFSET) and can_split(format, name)


def keys_are_positions(format: InputFormat) -> bool:
    """Whether each record's key is its offset, perhaps in decompressed bytes, or its row number."""
    return is_built_in(format, *_KEYED_BY_OFFSET, "Parquet", "FrameCopy")


def reads_every_byte(format: InputFormat) -> bool:
    """Whether it is known to read a piece in order, from its start to its end."""
    return is_built_in(format, *_KEYED_BY_OFFSET, "TSV")


def read_records(
    format: InputFormat,
    file: BinaryIO,
    name: str,
    size: int,
    start: int,
    end: int,
    folder_columns: Sequence["FolderColumn"] = (),
    on_bad_record: BadRecordHandler | None = None,
) -> Iterator[Pair]:
    """The records that belong to bytes `start` to `end` of a raw file, which the caller closes.

    A file that cannot be split belongs, whole, to the piece that starts at 0. Bad content raises
    DataError. What `file` itself raises passes through, since another attempt may fare better.
    """
    if ending_of(name) in _OTHER_CODECS and _reads_text(format):
        raise DataError(
            f"{name} is compressed as {ending_of(name)}, which aiomr does not decode.",
            "Decompress it, as with `hadoop fs -text`, or convert it to .gz, .bz2, .xz or .zst.",
        )
    if not can_split(format, name):
        if start > 0:
            return iter(())
        end = size
    names = [column.name for column in folder_columns]

    def read(stream: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        annotate(stream, on_bad_record, names)
        stream.seek(start)
        return iter(format.read(stream, start, end))

    file = renamed(file, name)
    if not (ending := _compression(format, name)) or is_plain_parquet(format, file):
        records = read(file, start, min(end, size))
    elif size == 0:
        return iter(())
    elif reads_every_byte(format) or _reads_text(format):
        records = read(decompressed(file, ending), start, sys.maxsize)
    else:
        records = _read_spooled(format, decompressed(file, ending), name, read)
    return _with_folder_columns(records, format, folder_columns) if folder_columns else records


def is_plain_parquet(format: InputFormat, file: BinaryIO) -> bool:
    """A Parquet file is often named after the codec of its pages, as in x.parquet.gz."""
    return derives_from(format, "Parquet") and file.seek(0) == 0 and file.read(4) == b"PAR1"


def _read_spooled(
    format: InputFormat, stream: BinaryIO, name: str, read: Callable[[BinaryIO, int, int], Iterator[Pair]]
) -> Iterator[Pair]:
    """Give a format that may seek, or may rely on `end`, a real file of known length."""
    from tempfile import SpooledTemporaryFile

    limit = MAX_WHOLE_FILE if is_built_in(format, "WholeFiles") else sys.maxsize
    with SpooledTemporaryFile(max_size=8 * MiB) as spool:
        while spool.tell() <= limit and (block := stream.read(MiB)):
            spool.write(block)
        size = spool.tell()
        spool.seek(0)
        yield from read(renamed(spool, name), 0, size)  # type: ignore[arg-type]


def _with_folder_columns(
    records: Iterator[Pair], format: InputFormat, columns: Sequence["FolderColumn"]
) -> Iterator[Pair]:
    from aiomr.formats.partitions import folder_values, with_folder_values

    return with_folder_values(records, folder_values(wanted_folder_columns(format, columns)))


def wanted_folder_columns(format: InputFormat, columns: Sequence["FolderColumn"]) -> list["FolderColumn"]:
    wanted = getattr(format, "columns", None) if derives_from(format, "Parquet") else None
    return [column for column in columns if not wanted or column.name in wanted]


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
