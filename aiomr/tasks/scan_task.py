"""The scan task of `--skip-bad-files`, which finds the damaged files before any of them is mapped."""

import traceback
from collections.abc import Iterable, Iterator

from aiomr.errors import DataError
from aiomr.formats import OutputFormat, Piece, Records
from aiomr.job import Pair
from aiomr.protocol.model import Report
from aiomr.storage import open_file
from aiomr.storage.backend import InputChanged
from aiomr.tasks.failures import stems_from_machine
from aiomr.tasks.map_task import MapTask


class ScanTask(MapTask):
    """Reads its split without calling any hook. Its output is (the file's index, the error)."""

    def _hook(self, name: str) -> Iterable[Pair]:
        return ()

    def _write_output(self, format: OutputFormat) -> Report:
        return super()._write_output(Records())

    def _record_segments(self) -> Iterator[Iterable[Pair]]:
        for piece in self._pieces:
            if damage := self._damage_in(piece):
                yield [(piece.file, damage)]
            self._reading = None
            self._finished_bytes += piece.end - piece.start

    def _damage_in(self, piece: Piece) -> str | None:
        """Trouble with the storage or the machine says nothing about the file, so it fails the attempt."""
        input = self._files[piece.file]
        self._context.input_file = input.file.name
        try:
            with open_file(input.file, self._context._storage) as raw:
                self._reading = piece, raw
                for _ in self._read(self._formats[input.format], raw, input.file, piece):
                    self._context._work += 1
        except Exception as error:
            if isinstance(error, InputChanged) or stems_from_machine(error) or getattr(error, "errno", None):
                raise
            if isinstance(error, DataError):
                return error.message
            return f"{input.file.name}: {traceback.format_exception_only(error)[-1].strip()}"
        return None
