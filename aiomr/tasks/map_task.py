"""A map attempt's stream: the pieces of its split, through the job's `map`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from aiomr.formats import InputFormat, Piece, keys_are_offsets, read_records, reads_every_byte
from aiomr.job import Job, Pair
from aiomr.storage import File, is_local, open_file
from aiomr.tasks.base_task import BaseTask, brief
from aiomr.tasks.page_cache import read_ahead, release
from aiomr.tasks.spec import JobSpec, Program


class MapTask(BaseTask):
    def __init__(self, spec: JobSpec, program: Program, index: int) -> None:
        super().__init__(program.job, "map", may_loop=not spec.profile)
        self.size = spec.split_size(index)
        passes_on = getattr(self.job.map, "__func__", None) is Job.map
        self.function: Callable[[Any, Any], Any] | None = None if passes_on else self.job.map
        self._files = spec.files
        self._pieces = spec.splits[index]
        self._formats = program.input_formats
        self._finished_bytes = 0
        self._reading: tuple[Piece, BinaryIO] | None = None
        self._by_offset = False

    def bytes_done(self) -> int:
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

    def release_input(self) -> None:
        for piece in self._pieces:
            if is_local(url := self._files[piece.file].file.url):
                release(url, piece.start, piece.end)

    def where(self) -> str:
        calls, file = self.calls, self.job.task.input_file
        if calls.hook != "map":
            return f"{calls.hook} failed" if calls.in_record else "Writing the map's output failed"
        if not calls.in_record:
            return f"Reading {file} failed"
        return f"map failed on {self.record()}"

    def record(self) -> str:
        """The record in hand, and its place."""
        key, value, file = self.calls.key, self.calls.value, self.job.task.input_file
        if self._by_offset:
            return f"{file} at offset {key}, with the record {brief(value)}"
        return f"{file}, with the key {brief(key)} and the value {brief(value)}"

    def _record_stretches(self) -> Iterator[Iterable[Pair]]:
        for piece in self._pieces:
            file, format_index, input_name = self._files[piece.file]
            format = self._formats[format_index]
            self.job.task.input_file, self.job.task.input_name = file.name, input_name
            self._begin("map", None, ())
            self._by_offset = keys_are_offsets(format, file.name)
            with open_file(file) as raw:
                self._reading = piece, raw
                yield self._begin("map", self.function, self._read(format, raw, file, piece))
            self._reading = None
            self._finished_bytes += piece.end - piece.start

    def _read(self, format: InputFormat, raw: BinaryIO, file: File, piece: Piece) -> Iterator[Pair]:
        if reads_every_byte(format):
            read_ahead(raw, piece.start, piece.end)
        return read_records(format, raw, file.name, file.size, piece.start, piece.end)
