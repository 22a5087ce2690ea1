"""A map task: reads its split, calls its hook, and leaves sorted runs or, in a map-only job, a part file."""

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO

from msgspec.structs import replace

from aiomr.folds import Fold
from aiomr.formats import InputFormat, Piece, keys_are_offsets, read_records, reads_every_byte
from aiomr.formats.streams import BadRecordHandler, position_in
from aiomr.job import Pair
from aiomr.protocol.model import Report
from aiomr.runs import Collector, NamedRows
from aiomr.runs.combiner import pairs_of
from aiomr.storage import File, is_local, open_file
from aiomr.tasks.bad_records import BadRecordSkipper, SkipList
from aiomr.tasks.base_task import BaseTask
from aiomr.tasks.batches import Batch, Source, record_batches, table_batches
from aiomr.tasks.context import TaskContext
from aiomr.tasks.failures import brief
from aiomr.tasks.hooks import MAP_HOOKS, batch_size, concurrency, has_own
from aiomr.tasks.outputs import MAX_ROWS_SIZE
from aiomr.tasks.page_cache import is_crowded_by, read_ahead, release
from aiomr.tasks.spec import MainStage, Program

if TYPE_CHECKING:
    from aiomr.tasks.batch_calls import BatchCaller
    from aiomr.tasks.shuffle_schema import ShuffleSchema


class MapTask(BaseTask):
    def __init__(self, context: TaskContext, program: Program) -> None:
        super().__init__(context, program)
        self.size = self._spec.split_size(context._index)
        self.setup_seconds = 0.0  # of a `map_setup` that yielded nothing
        self._function: Callable[[Any, Any], Any] | None = self.job.map if has_own(self.job, "map") else None
        self._files = self._spec.files
        self._pieces = self._spec.splits[context._index]
        self._has_side_outputs = bool(program.side_outputs)
        self._formats = program.input_formats
        self._collector: Collector | None = None
        self._schema: ShuffleSchema | None = None
        self._finished_bytes = 0
        self._reading: tuple[Piece, BinaryIO] | None = None
        self._source: Source | None = None
        self._by_offset = False  # whether the open file's keys are positions in it
        self._skipped = SkipList(self._outputs.spools, context, self._spec.skip_bad_records)
        self._takes_batches = self.hooks.map != "map" or self.hooks.is_async
        self._caller = self._new_caller() if self._takes_batches else None
        self._began = time.monotonic()

    def _new_caller(self) -> "BatchCaller | None":
        """None if each call's pairs can go straight to the consumer."""
        if not (self.hooks.is_async or self._spec.skip_bad_records):
            return None
        from aiomr.tasks.batch_calls import BatchCaller

        skipped = self._skipped if self._spec.skip_bad_records else None
        caller = BatchCaller(self.hooks.map, getattr(self.job, self.hooks.map), self._context, skipped)
        self.job.task = caller.task  # type: ignore[assignment]
        return caller

    def progress(self) -> tuple[int, int, int]:
        collector = self._collector
        return self._bytes_done(), self.size, self.records + self.pairs + (collector.work if collector else 0)

    def close(self) -> None:
        if self._collector:
            self._collector.close()

    def _run(self) -> Report:
        spec = self._spec
        if spec.skip_bad_records and self._function and not self._takes_batches:
            self._function = BadRecordSkipper(
                self._function, self._skip_record, self._outputs.spools, self._context._assignment
            )
        report = self._write_runs() if spec.reducers else self._write_output(self._output_format)
        stats = {
            "input_bytes": self.size,
            "map_input_records": self.records,
            "map_output_records": self.pairs,
            "skipped_records": self._skipped.records,
            "skipped_files": self._skipped.files,
        }
        return replace(report, stats=report.stats | stats)

    def _new_collector(self, path: str) -> Collector:
        spec = self._spec
        return Collector(
            path, spec.partitioning(self.job), self._combiner(), spec.budget, self._context._scratch
        )

    def _combiner(self) -> Any:
        """In a job with side outputs, it is wrapped so that it cannot write to them."""
        combine, outputs = self.job.combine, self._outputs
        if combine is None or isinstance(combine, Fold) or not self._has_side_outputs:
            return combine

        def guarded(key: Any, values: Iterator[Any]) -> Iterator[Pair]:
            outputs.in_combiner = True
            try:
                yield from pairs_of(combine(key, values))
            finally:
                outputs.in_combiner = False

        return guarded

    def _write_runs(self) -> Report:
        draft = os.path.join(self._context._scratch, "runs")
        self._collector = self._new_collector(draft)
        self._rows_limit, self._keeps_empty_rows = MAX_ROWS_SIZE, True
        self.drain(self._collect)
        made = self._collector.finish(self._schema.encode() if self._schema else b"")
        os.rename(draft, self._context._assignment.runs_file)
        if is_crowded_by(made.bytes_out * len(self._spec.splits), self._spec.slots):
            self._release_input()
        stats = {"shuffle_records": made.records_out, "shuffle_bytes": made.bytes_out, "spills": made.spills}
        return Report(stats=stats, digest=made.digest)

    def _collect(self, pairs: Iterator[Pair]) -> None:
        assert self._collector
        if self.hooks.reduce == "reduce_table":
            pairs = self._shuffle_schema().noting(pairs)
        else:
            self._sink = self._collector.buffer
        self._collector.extend(pairs)

    def _expand(self, rows: NamedRows) -> Iterator[Pair]:
        """A fold's results keep the types that their columns had. Cached runs may meet any `reduce`."""
        pairs = super()._expand(rows)
        may_be_folded = isinstance(self.job.reduce, Fold) or (
            self._spec.cache and self.hooks.reduce == "reduce"
        )
        return self._shuffle_schema().declaring(pairs) if self._collector and may_be_folded else pairs

    def _shuffle_schema(self) -> "ShuffleSchema":
        if self._schema is None:
            from aiomr.tasks.shuffle_schema import ShuffleSchema

            self._schema = ShuffleSchema(self._spec.input_types, self.job.sort_values)
        return self._schema

    def _bytes_done(self) -> int:
        finished, reading, key = self._finished_bytes, self._reading, self.calls.key
        if isinstance(key, Batch) and (mapped := key.bytes_before()) is not None:
            return mapped  # reading may be far ahead of slow calls
        if reading is None:
            return finished
        piece, raw = reading
        position = piece.start
        if self._by_offset:
            position = key if isinstance(key, int) else position
        else:
            with suppress(ValueError, OSError):  # it may just have been closed
                position = position_in(raw)
        return finished + max(0, min(position, piece.end) - piece.start)

    def _release_input(self) -> None:
        for piece in self._pieces:
            if is_local(url := self._files[piece.file].file.url):
                release(url, piece.start, piece.end)

    @property
    def combiner_failed(self) -> bool:
        return bool(self._collector and self._collector.failed and self.job.combine)

    def where(self) -> str:
        if self._collector and self.combiner_failed:
            return f"combine failed on the key {brief(self._collector.combining)}"
        calls = self.calls
        if calls.hook not in MAP_HOOKS:
            return f"{calls.hook} failed" if calls.in_record else "Writing the map's output failed"
        if not calls.in_record:
            return f"Reading {self._context.input_file} failed"
        return f"{calls.hook} failed on {self._current_batch().describe()}"

    def _current_batch(self) -> Batch:
        key, value = self.calls.key, self.calls.value
        if self._takes_batches:
            return key  # type: ignore[no-any-return]
        assert self._source
        return Batch(self._source, self.records, [(key, value)], [key])

    def _skip_record(self, error: Exception | None, is_new: bool) -> None:
        self._skipped.add_mapped(self._current_batch(), error, is_new)

    def _mapper(self, input_name: str | None) -> Callable[[Any, Any], Any] | None:
        return self._function

    def _record_segments(self) -> Iterator[Iterable[Pair]]:
        self.setup_seconds = 0.0 if self.pairs else time.monotonic() - self._began
        sources = self._sources()
        try:
            if self._takes_batches:
                yield self._batch_segment(sources)
                return
            self._begin("map", None, ())
            for source in sources:
                self._source = source
                yield self._begin("map", self._mapper(source.input_name), source.records)
                self._begin("map", None, ())
        except BaseException as error:
            sources.throw(error)  # the open file may have a better one

    def _batch_segment(self, sources: Iterator[Source]) -> Iterable[Pair]:
        """To `calls`, a batch is the key of one record, and any finished call on it is the value."""
        hook, caller = self.hooks.map, self._caller
        size = 1 if hook == "map" else batch_size(self.job, hook)
        if hook == "map_table":
            batches = table_batches(sources, size, self._spec.input_types)
        else:
            batches = record_batches(sources, size)

        def results(batch: Batch, call: Any) -> Any:
            self._earlier_records += len(batch) - 1
            return caller.results(call) if caller else getattr(self.job, hook)(batch.data[:])

        if caller is None:
            return self._begin(hook, results, ((batch, None) for batch in batches))
        if self.hooks.is_async:
            calls = caller.concurrently(batches, concurrency(self.job), size)
        else:
            calls = caller.in_turn(batches)
        self._context._closing.callback(calls.close)
        return self._begin(hook, results, ((call.batch, call) for call in calls))

    def _sources(self) -> Generator[Source, None, None]:
        """Each file is open until the next source is asked for."""
        for piece in self._pieces:
            file, format_index, input_name, damage = self._files[piece.file]
            format, limit = self._formats[format_index], self._spec.record_limits.get(piece)
            self._context.input_file, self._context.input_name = file.name, input_name
            self._by_offset = keys_are_offsets(format, file.name)
            if not damage:
                with open_file(file, self._context._storage) as raw:
                    self._reading = piece, raw
                    records = self._read(self._reader(format, limit), raw, file, piece)
                    origin = self._finished_bytes - piece.start if self._by_offset else None
                    yield Source(file.name, input_name, format, records, file.folder_columns, limit, origin)
            elif piece == self._spec.first_piece_of(piece.file):
                self._skipped.add_file(damage)
            self._reading = None
            self._finished_bytes += piece.end - piece.start

    def _reader(self, format: InputFormat, limit: int | None) -> InputFormat:
        if self.hooks.map != "map_table":
            return format
        from aiomr.formats.table_reader import reading_batches

        size = batch_size(self.job, "map_table")
        return reading_batches(format, min(size, limit or size))

    def _read(self, format: InputFormat, raw: BinaryIO, file: File, piece: Piece) -> Iterator[Pair]:
        if numbers := self._spec.record_ranges.get(piece):
            return self._read_numbered(format, raw, file, *numbers)
        limit = self._spec.record_limits.get(piece)
        if reads_every_byte(format) and limit is None:
            read_ahead(raw, piece.start, piece.end)
        records = self._read_range(format, raw, file, piece.start, piece.end)
        return records if limit is None else islice(records, limit)

    def _read_range(
        self, format: InputFormat, raw: BinaryIO, file: File, start: int, end: int
    ) -> Iterator[Pair]:
        skip = self._bad_record_handler()
        return read_records(format, raw, file.name, file.size, start, end, file.folder_columns, skip)

    def _read_numbered(
        self, format: InputFormat, raw: BinaryIO, file: File, first: int, stop: int | None
    ) -> Iterator[Pair]:
        """A record that cannot be parsed belongs to the task that has the next good one."""
        handler, is_ours = self._bad_record_handler(), False

        def skip(*fault: Any) -> None:
            if handler and is_ours:
                handler(*fault)

        records = read_records(
            format, raw, file.name, file.size, 0, file.size, file.folder_columns, handler and skip
        )
        for _ in islice(records, first):
            self._context._work += 1
        is_ours = True
        yield from islice(records, None if stop is None else stop - first)

    def _bad_record_handler(self) -> BadRecordHandler | None:
        """A pass before the job itself leaves it to the job to count and list bad records."""
        if not self._spec.skip_bad_records:
            return None
        return self._skipped.add_unparsed if isinstance(self._spec.stage, MainStage) else lambda *_: None
