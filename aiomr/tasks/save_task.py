"""The task of `client.save`, which writes out the main and side outputs of an earlier job's result."""

import shutil
from collections.abc import Callable
from typing import Any

from aiomr.formats import InputFormat, OutputFormat
from aiomr.formats.records import keeping_rows
from aiomr.protocol.model import Report
from aiomr.storage import open_file
from aiomr.tasks.commit import Written
from aiomr.tasks.context import TaskContext
from aiomr.tasks.map_task import MapTask
from aiomr.tasks.spec import Program, SaveStage
from aiomr.units import MiB


class SaveTask(MapTask):
    """The name of each input is that of the side output that it belongs to, or None."""

    def __init__(self, context: TaskContext, program: Program, stage: SaveStage) -> None:
        super().__init__(context, program)
        self._copies = stage.copies

    def _mapper(self, input_name: str | None) -> Callable[[Any, Any], Any] | None:
        if input_name is None:
            return None
        return lambda key, value: self._outputs.spools.add(input_name, key, value)

    def _reader(self, format: InputFormat, limit: int | None) -> InputFormat:
        return keeping_rows(format) if self._rows_limit else format

    def _write_output(self, format: OutputFormat) -> Report:
        if self._copies is None:
            return super()._write_output(format)
        written = Written([])
        for piece in self._pieces:
            with (
                open_file(self._files[piece.file].file, self._context._storage) as source,
                self._context._output.write_part(self._copies[piece.file]) as (part, target),
            ):
                self._reading = piece, source
                shutil.copyfileobj(source, target, MiB)
            self._reading = None
            self._finished_bytes += piece.end
            written.parts.append(part)
        self._outputs.add_copy(written)
        return Report()
