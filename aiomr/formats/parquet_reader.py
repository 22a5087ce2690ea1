"""Reads the rows of a split of a Parquet file, and the types of its columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from aiomr.errors import DataError
from aiomr.formats.arrow.to_python import Unrepresentable, numbered_rows
from aiomr.formats.base import SKIP_FILE_HINT, name_of
from aiomr.formats.streams import bad_record_handler, folder_columns_of, skip_or_raise
from aiomr.formats.tables import repeated
from aiomr.job import Pair
from aiomr.units import MiB

MAX_TABLE = 64 * MiB  # that `map_table` is given

_READ_BATCH = MiB
_READ_ROWS = 1 << 15
_PROBED_ROWS = 64


def read_rows(file: BinaryIO, start: int, end: int, columns: Sequence[str] | None) -> Iterator[Pair]:
    return chain.from_iterable(_rows_by_batch(file, start, end, columns))


def _rows_by_batch(
    file: BinaryIO, start: int, end: int, columns: Sequence[str] | None
) -> Iterator[Iterator[Pair]]:
    with _refusing_damage(file, start, end):
        source = open_parquet(file)
        columns = _own_columns(file, source.schema_arrow.names, columns)
        coarse, int96 = _int96_reader(file, source, columns)
        for index, first, group in _own_groups(file, source, start, end):
            rows = min(1 + _READ_BATCH * group.num_rows // (group.total_byte_size + 1), _READ_ROWS)
            batches = source.iter_batches(rows, [index], columns, use_threads=False)
            coarse_batches = coarse.iter_batches(rows, [index], int96, use_threads=False) if int96 else None
            yield from _numbered_rows(file, batches, coarse_batches, first)


def read_batches(
    file: BinaryIO, start: int, end: int, columns: Sequence[str] | None, size: int
) -> Iterator[Pair]:
    """Record batches of up to `size` rows, each after the number of its first row.

    A file with INT96 times, which pyarrow does not read exactly, gives its rows one by one instead.
    """
    with _refusing_damage(file, start, end):
        source = open_parquet(file)
        if _has_int96(source):
            yield from read_rows(file, start, end, columns)
            return
        columns = _own_columns(file, source.schema_arrow.names, columns)
        if not (groups := _own_groups(file, source, start, end)):
            return
        indices, number = [index for index, _, _ in groups], groups[0][1]
        # Text that repeats is far larger in memory than the footer says.
        probe = next(source.iter_batches(_PROBED_ROWS, indices[:1], columns, use_threads=False))
        row_size = max(probe.nbytes // len(probe), *(g.total_byte_size // g.num_rows for _, _, g in groups))
        for batch in source.iter_batches(min(size, 1 + MAX_TABLE // (row_size + 1)), indices, columns, False):
            yield number, batch
            number += batch.num_rows


def _own_groups(file: BinaryIO, source: Any, start: int, end: int) -> list[tuple[int, int, Any]]:
    """Each row group of the split that has rows: its index, the number of its first row, and its metadata.

    A row group belongs to the split in which its middle would lie if all rows were of one size.
    """
    groups = [source.metadata.row_group(index) for index in range(source.num_row_groups)]
    total = sum(group.num_rows for group in groups)  # the footer's own total may be wrong
    own, size, first = [], file.seek(0, 2), 0
    for index, group in enumerate(groups):
        if group.num_rows and start <= size * (first + group.num_rows // 2) // total < end:
            own.append((index, first, group))
        first += group.num_rows
    return own


def open_parquet(file: Any, **options: Any) -> Any:
    return ParquetFile(
        file, buffer_size=_READ_BATCH // 4, pre_buffer=False, page_checksum_verification=True, **options
    )


def first_rows(file: BinaryIO) -> Any:
    """A table with the file's types, which has the dictionary of each ordered column."""
    with _refusing_damage(file, 0, file.seek(0, 2)):
        source = open_parquet(file, coerce_int96_timestamp_unit="us")  # the unit that Spark means and reads
        schema = source.schema_arrow
        if any(getattr(field.type, "ordered", False) for field in schema):
            for batch in source.iter_batches(1, use_threads=False):
                return pa.Table.from_batches([batch])
        return pa.Table.from_batches([], schema)


def whole_file(file: BinaryIO, columns: Sequence[str] | None) -> Any:
    """The file as a table, or None if it lacks a column or has one that pyarrow would not read exactly."""
    with _refusing_damage(file, 0, file.seek(0, 2)):
        source = open_parquet(file)
        if _has_int96(source) or not set(columns or ()) <= set(source.schema_arrow.names):
            return None
        return source.read(columns)


def _has_int96(source: Any) -> bool:
    return any(source.schema.column(at).physical_type == "INT96" for at in range(len(source.schema)))


def _numbered_rows(
    file: BinaryIO, batches: Iterator[Any], coarse_batches: Any, number: int
) -> Iterator[Iterator[Pair]]:
    """`coarse_batches` has the INT96 columns again, in microseconds, and may be cut at other rows."""
    held = None
    for batch in batches:
        while batch.num_rows:
            if coarse_batches is not None and not held:
                held = next(coarse_batches)
            count = min(batch.num_rows, held.num_rows) if held else batch.num_rows
            yield batch_rows(file, batch[:count], held[:count] if held else None, number)
            batch, held, number = batch[count:], held[count:] if held else None, number + count


def batch_rows(file: BinaryIO, batch: Any, coarse: Any, first: int) -> Iterator[Pair]:
    """A batch with a value that Python cannot represent is halved until that row is found."""
    try:
        return numbered_rows(batch, first, coarse)
    except Unrepresentable as problem:
        if (half := batch.num_rows // 2) > 0:
            return (
                pair
                for part, number in ((slice(half), first), (slice(half, None), first + half))
                for pair in batch_rows(file, batch[part], coarse[part] if coarse else None, number)
            )
        error = DataError(
            f"{name_of(file)}, row {first}: {problem}.",
            "Python's dates lie in the years 1 to 9999, and its text is valid Unicode. Leave the column "
            "out with Parquet(columns=[...]).",
        )
        skip_or_raise(bad_record_handler(file), first, error, None)
        return iter(())


def _own_columns(file: BinaryIO, names: list[str], wanted: Sequence[str] | None) -> list[str] | None:
    """Those of the wanted columns that are in the file, and not only in the names of its folders."""
    for name in wanted or ():
        if name not in names and name not in folder_columns_of(file):
            raise DataError(f"{name_of(file)} has no column {name!r}.", f"It has {names!r:.400}.")
    if (twice := repeated(name for name in names if name in (wanted or names))) is not None:
        raise DataError(
            f"{name_of(file)} has two columns named {twice!r}.", "Pick others with Parquet(columns=[...])."
        )
    return [name for name in wanted if name in names] if wanted else None


def _int96_reader(file: BinaryIO, source: Any, columns: list[str] | None) -> tuple[Any, list[str]]:
    """In nanoseconds an INT96 date before 1677 or after 2262 overflows, and in microseconds it is rounded.

    So such columns are read in both units.
    """
    if not _has_int96(source):
        return None, []
    coarse = open_parquet(file, metadata=source.metadata, coerce_int96_timestamp_unit="us")
    fields = zip(source.schema_arrow, coarse.schema_arrow, strict=True)
    return coarse, [a.name for a, b in fields if a.type != b.type and (columns is None or a.name in columns)]


@contextmanager
def _refusing_damage(file: BinaryIO, start: int, end: int) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
            raise  # the file's own: pyarrow reports bad content as a bare OSError
        raise DataError(
            f"{name_of(file)}, bytes {start} to {end}: cannot be read as Parquet ({str(error).strip()}).",
            "Copy the file again if it is damaged or cut short, or choose the format that it is in. "
            + SKIP_FILE_HINT,
        ) from None
