"""Writes a task's Parquet files, and rewrites those whose schema turns out narrower than the job's."""

import os
import pickle
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import xxhash
from pyarrow.parquet import ParquetWriter

from aiomr.errors import DataError
from aiomr.formats.arrow.builder import BATCH, TableBatch, TableBuilder
from aiomr.formats.arrow.input_types import hints_of
from aiomr.formats.arrow.tables import TableShape, conformed
from aiomr.formats.parquet_reader import open_parquet
from aiomr.job import Pair
from aiomr.units import KiB, MiB

_FULL = 0.9  # the share of its size at which a file gets no further row group
_DICTIONARY_SIZE = 128 * KiB  # a column with more distinct values than fit is faster, and no larger, without


class _Summary(NamedTuple):
    shape: TableShape
    codec: str

    def encode(self) -> bytes:
        return zlib.compress(pickle.dumps(self))


class ParquetPartWriter:
    """Each file starts from the schema that the one before it ended with."""

    is_rewritable = True
    headless = False

    def __init__(
        self,
        format: Any,
        codec: str | None = None,
        part_size: int | None = None,
        input_types: bytes = b"",
        scratch: str | None = None,
        budget: int = 4 * BATCH,
    ) -> None:
        """`format` is a Parquet."""
        self.columns: list[str] = []
        self._hints = hints_of(input_types)
        self._builder = TableBuilder(format.keys, format.columns, format.types, self._hints)
        self._codec = codec or "snappy"
        self._part_size = part_size
        self._scratch = scratch
        self._row_group = max(min(BATCH, budget // 4), min(BATCH, 256 * KiB))
        self._expansion = 1.0  # from a row group's size on disk to its size in memory

    def write(self, file: BinaryIO, pairs: Iterator[Pair]) -> str:
        """Write one file, up to the part size, and return the fingerprint of its schema."""
        batch = self._take(pairs, 0)
        if batch.is_last:
            with _writing(file, batch.table.schema, self._codec) as writer:
                writer.write_table(batch.table)
            return _fingerprint(batch.table.schema)
        with TemporaryDirectory(prefix="aiomr-", dir=self._scratch) as directory:
            segments, schema = self._write_segments(directory, batch, pairs)
            if len(segments) > 1:
                _rewrite(segments, file, schema, self._codec, lambda: None)
            else:
                with open(segments[0], "rb") as segment:
                    shutil.copyfileobj(segment, file, MiB)
        return _fingerprint(schema)

    def write_whole(self, file: BinaryIO, pairs: Iterator[Pair]) -> None:
        """Write a file that is an output by itself, so that no other can supply a column."""
        self.write(file, pairs)
        self._builder.shape.schema(self._hints)

    def summary(self) -> bytes:
        """What `JobSchema` needs to know of this task's files."""
        return _Summary(self._builder.shape, self._codec).encode()

    def _write_segments(
        self, directory: str, batch: TableBatch, pairs: Iterator[Pair]
    ) -> tuple[list[str], Any]:
        """A file cannot change its schema, so rows go to local files, with a new one whenever it widens."""
        segments: list[str] = []
        schema, written = None, 0
        with ExitStack() as segment:
            while True:
                if schema is None or (
                    batch.table.num_rows and not batch.table.schema.equals(schema, check_metadata=True)
                ):
                    segment.close()
                    schema = batch.table.schema
                    segments.append(os.path.join(directory, str(len(segments))))
                    sink = segment.enter_context(open(segments[-1], "wb"))
                    writer = segment.enter_context(_writing(sink, schema, self._codec))
                if batch.table.num_rows:
                    before = sink.tell()
                    writer.write_table(batch.table)
                    written += sink.tell() - before
                    self._expansion = batch.size / max(sink.tell() - before, 1)
                if batch.is_last or (self._part_size and written >= _FULL * self._part_size):
                    return segments, schema
                batch = self._take(pairs, written)

    def _take(self, pairs: Iterator[Pair], written: int) -> TableBatch:
        room = self._row_group if self._part_size is None else (self._part_size - written) * self._expansion
        return self._builder.take(pairs, int(min(self._row_group, room)))


class JobSchema:
    """The one schema of an output, from the summaries of all the tasks that wrote to it, in order."""

    def __init__(self, summaries: Iterable[bytes], input_types: bytes) -> None:
        loaded: Iterator[_Summary] = (pickle.loads(zlib.decompress(summary)) for summary in summaries)
        shape, self._codec = reduce(lambda a, b: _Summary(a.shape.merged(b.shape), a.codec), loaded)
        self._schema = shape.schema(hints_of(input_types))
        self.fingerprint = _fingerprint(self._schema)
        self.summary = _Summary(shape, self._codec).encode()

    def rewrite(self, source: BinaryIO, target: BinaryIO, on_progress: Callable[[], None]) -> None:
        _rewrite([source], target, self._schema, self._codec, on_progress)


def _rewrite(
    sources: Iterable[Any], target: BinaryIO, schema: Any, codec: str, on_progress: Callable[[], None]
) -> None:
    with _writing(target, schema, codec) as writer:
        for source in sources:
            with open_parquet(source) as reader:
                for index in range(reader.num_row_groups):
                    writer.write_table(conformed(reader.read_row_group(index, use_threads=False), schema))
                    on_progress()


@contextmanager
def _writing(file: BinaryIO, schema: Any, codec: str) -> Iterator[Any]:
    try:
        with ParquetWriter(
            file,
            schema,
            compression=codec,
            write_page_checksum=True,
            dictionary_pagesize_limit=_DICTIONARY_SIZE,
        ) as writer:
            yield writer
    except pa.ArrowNotImplementedError as error:
        raise DataError(f"Parquet cannot write these columns: {error}", "Give them types=...") from None


def _fingerprint(schema: Any) -> str:
    return xxhash.xxh3_64_hexdigest(schema.serialize())
