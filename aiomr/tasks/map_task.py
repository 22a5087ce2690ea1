"""A map task: reads its split, calls `map`, and leaves sorted runs or, in a map-only job, a part file."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from msgspec.structs import replace

from aiomr.formats import InputFormat, Piece, keys_are_offsets, read_records, reads_every_byte
from aiomr.job import Job, Pair
from aiomr.protocol.model import Report
from aiomr.runs import Collector
from aiomr.storage import File, is_local, open_file
from aiomr.tasks.bad_records import BadRecordSkipper
from aiomr.tasks.base_task import BaseTask, brief
from aiomr.tasks.context import TaskContext
from aiomr.tasks.page_cache import is_crowded_by, read_ahead, release
from aiomr.tasks.spec import Program


class MapTask(BaseTask):
    def __init__(self, context: TaskContext, program: Program) -> None:
        super().__init__(context, program)
        self.size = self._spec.split_size(context.index)
        is_identity = getattr(self.job.map, "__func__", None) is Job.map
        self._function: Callable[[Any, Any], Any] | None = None if is_identity else self.job.map
        self._files = self._spec.files
        self._pieces = self._spec.splits[context.index]
        self._formats = program.input_formats
        self._collector: Collector | None = None
        self._finished_bytes = 0
        self._reading: tuple[Piece, BinaryIO] | None = None
        self._by_offset = False

    def progress(self) -> tuple[int, int, int]:
        collector = self._collector
        return self._bytes_done(), self.size, self.records + self.pairs + (collector.work if collector else 0)

    def close(self) -> None:
        if self._collector:
            self._collector.close()

    def _run(self) -> Report:
        spec, skipper = self._spec, None
        if spec.skip_bad_records and self._function:
            self._function = skipper = BadRecordSkipper(
                self._function, self._describe_record, self._context._assignment, spec.skip_bad_records
            )
        report = self._write_runs() if spec.reducers else self._write_output(self._output_format)
        stats = {
            "input_bytes": self.size,
            "map_input_records": self.records,
            "map_output_records": self.pairs,
            "skipped_records": skipper.skipped if skipper else 0,
        }
        return replace(report, stats=report.stats | stats)

    def _new_collector(self, path: str) -> Collector:
        spec = self._spec
        return Collector(
            path, spec.partitioning(self.job), self.job.combine, spec.budget, self._context._scratch
        )

    def _write_runs(self) -> Report:
        draft = os.path.join(self._context._scratch, "runs")
        self._collector = self._new_collector(draft)
        self.drain(self._collector.extend)
        made = self._collector.finish()
        os.rename(draft, self._context._assignment.runs_file)
        if is_crowded_by(made.bytes_out * len(self._spec.splits), self._spec.slots):
            self._release_input()
        stats = {"shuffle_records": made.records_out, "shuffle_bytes": made.bytes_out, "spills": made.spills}
        return Report(stats=stats, digest=made.digest)

    def _bytes_done(self) -> int:
        finished, reading, key = self._finished_bytes, self._reading, self.calls.key
        if reading is None:
            return finished
        piece, raw = reading
        position = piece.start
        if self._by_offset:
            position = key if isinstance(key, int) else position
        else:
            with suppress(ValueError, OSError):  # it may just have been closed
                position = raw.tell()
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
        calls, file = self.calls, self.job.task.input_file
        if calls.hook != "map":
            return f"{calls.hook} failed" if calls.in_record else "Writing the map's output failed"
        if not calls.in_record:
            return f"Reading {file} failed"
        return f"map failed on {self._describe_record()}"

    def _describe_record(self) -> str:
        """The current record, and its place in the input."""
        key, value, file = self.calls.key, self.calls.value, self.job.task.input_file
        if self._by_offset:
            return f"{file} at offset {key}, with the record {brief(value)}"
        return f"{file}, with the key {brief(key)} and the value {brief(value)}"

    def _record_segments(self) -> Iterator[Iterable[Pair]]:
        for piece in self._pieces:
            file, format_index, input_name = self._files[piece.file]
            format = self._formats[format_index]
            self.job.task.input_file, self.job.task.input_name = file.name, input_name
            self._begin("map", None, ())
            self._by_offset = keys_are_offsets(format, file.name)
            with open_file(file, self._context._storage) as raw:
                self._reading = piece, raw
                yield self._begin("map", self._function, self._read(format, raw, file, piece))
            self._reading = None
            self._finished_bytes += piece.end - piece.start

    def _read(self, format: InputFormat, raw: BinaryIO, file: File, piece: Piece) -> Iterator[Pair]:
        if reads_every_byte(format):
            read_ahead(raw, piece.start, piece.end)
        return read_records(format, raw, file.name, file.size, piece.start, piece.end)
