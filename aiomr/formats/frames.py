"""Frames and Arrow tables as inputs. The client copies one to a file, as a series of Arrow IPC streams."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, BinaryIO

import pyarrow as pa

from aiomr.errors import UsageError
from aiomr.formats.arrow.input_types import encode_types, fields_of
from aiomr.formats.arrow.user_tables import as_schema, open_stream, own_fields, without_views
from aiomr.formats.base import InputFormat, share_of
from aiomr.formats.parquet_reader import batch_rows
from aiomr.formats.tables import repeated
from aiomr.job import Pair
from aiomr.units import MiB

_BATCH = 4 * MiB
_ROWS_AT_ONCE = 4096


class FrameCopy(InputFormat):
    """Reads (row number, dict) from the file that `copy_frame` wrote."""

    splittable = True

    def __init__(self, edges: list[tuple[int, int]], input_types: bytes) -> None:
        self._edges = edges  # the offset and first row of each batch, and of the end
        self.input_types = input_types

    def read(self, file: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        for first, batch in self.read_batches(file, start, end, _ROWS_AT_ONCE):
            yield from batch_rows(file, batch, None, first)

    def read_batches(self, file: BinaryIO, start: int, end: int, size: int) -> Iterator[tuple[int, Any]]:
        """Record batches of up to `size` rows, each after the number of its first row."""
        for (offset, first), (stop, last) in pairwise(self._edges):
            if rows := share_of(last - first, offset, stop, start, end):
                file.seek(offset)
                batch = pa.ipc.open_stream(file.read(stop - offset)).read_next_batch()
                for at in rows[::size]:
                    yield first + at, batch[at : min(at + size, rows.stop)]


def copy_frame(frame: Any, file: BinaryIO, guard: Callable[[Iterable[Any]], Iterator[Any]]) -> FrameCopy:
    """`guard` wraps the iteration over the batches, and may stop it."""
    edges, fields = [(0, 0)], None
    try:
        schema, batches = _batches(frame)
        for batch in guard(batches):
            fields = fields or fields_of(pa.Table.from_batches([batch]))
            with pa.ipc.new_stream(file, schema) as writer:
                writer.write_batch(batch)
            edges.append((file.tell(), edges[-1][1] + batch.num_rows))
    except MemoryError:
        raise
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UsageError(
            f"The {type(frame).__name__} is no valid Arrow table: {'; '.join(map(str, error.args))}.",
            "Give each column a name of its own and one type that Arrow has, or give the rows as pairs.",
        ) from None
    return FrameCopy(edges, encode_types(fields or schema))


def frame_rows(frame: Any) -> Iterator[Pair]:
    number = 0
    for batch in _batches(frame)[1]:
        yield from batch_rows(frame, batch, None, number)
        number += batch.num_rows


def frame_table(frame: Any) -> Any:
    schema, batches = _batches(frame)
    return pa.Table.from_batches(batches, schema)


def _batches(frame: Any) -> tuple[Any, Iterator[Any]]:
    reader = open_stream(frame)
    if (twice := repeated(reader.schema.names)) is not None:
        raise UsageError(f"The {type(frame).__name__} has two columns named {twice!r}.", "Rename one.")
    schema = pa.schema(map(without_views, own_fields(reader.schema)))

    def sliced() -> Iterator[Any]:
        for batch in reader:
            rows = max(1, _BATCH * batch.num_rows // max(batch.nbytes, 1))
            for at in range(0, batch.num_rows, rows):
                yield as_schema(batch.slice(at, rows).select(schema.names), schema)

    return schema, sliced()
