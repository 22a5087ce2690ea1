"""The location of a finished job's output, which is all that a later job needs in order to read it."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from aiomr.errors import DataError, UsageError
from aiomr.formats import InputFormat, OutputFormat
from aiomr.formats.parts import reader_for
from aiomr.formats.records import keeping_rows
from aiomr.job import Pair
from aiomr.storage import File, Output
from aiomr.storage.manifest import side_output_of
from aiomr.submit.temp_dirs import LocalTempDir, TempDir
from aiomr.tasks.file_records import read_files
from aiomr.tasks.spec import SKIPPED


class ResultLocation(Struct):
    """The part files of a result's main output, or of one side output, and their format."""

    job_name: str
    output: Output
    parts: list[File]
    format: OutputFormat
    job_format: OutputFormat  # the job's output format; `format` is Records for a typed result
    temporary: TempDir | None  # holds the output, unless the user named one
    headless: bool = False  # it is CSV with no header
    records: int = 0
    input_types: bytes = b""  # of the job's inputs, which a typed result passes on
    partition_columns: dict[str, str] = {}
    sides: dict[str, "ResultLocation"] = {}

    @property
    def is_typed(self) -> bool:
        """Whether its pairs have yet to be written in the job's format."""
        return self.format is not self.job_format

    def files(self) -> list[File]:
        if self.temporary and not self.temporary.close.alive:
            raise UsageError(
                f"The result of {self.job_name} was temporary, and went when its client closed.",
                "Read it before the client closes, or keep it with output= or client.save().",
            )
        if isinstance(self.temporary, LocalTempDir) and not os.path.exists(self.output.url):
            raise DataError(
                f"The temporary result of {self.job_name} has been removed from {self.temporary.url}.",
                "Run the job again. To keep results from a temp cleaner, use output= or set TMPDIR.",
            )
        return self.parts

    def reader(self) -> InputFormat:
        return reader_for(self.format, self.headless, self.job_name)

    def pairs_and_rows(self) -> Iterator[Pair]:
        """For what takes `(ROWS, part)`, and so keeps the names and types of columns."""
        return read_files(self.files(), keeping_rows(self.reader()), self.output.storage)

    def side(self, name: str) -> "ResultLocation":
        if name in self.sides:
            return self.sides[name]
        if name == SKIPPED:  # nothing was skipped, so it is empty
            return self._new_side(name, {}, None, None)
        raise UsageError(
            f"{self.job_name} has no side output {name!r:.80}.",
            f"It has: {', '.join(dict.fromkeys([*self.sides, SKIPPED]))}.",
        )

    def add_sides(
        self,
        manifest: Mapping[str, Any],
        formats: Mapping[str, OutputFormat],
        job_formats: Mapping[str, OutputFormat],
    ) -> None:
        for name, described in manifest.get("side_outputs", {}).items():
            self.sides[name] = self._new_side(name, described, formats.get(name), job_formats.get(name))

    def move_to(self, output: Output, parts: Mapping[str, File], temporary: TempDir | None) -> None:
        """Point it, and its side outputs, at these published parts."""
        for name, location in [(None, self), *self.sides.items()]:
            location.output, location.temporary = output, temporary
            location.parts = [file for part, file in parts.items() if side_output_of(part) == name]

    def _new_side(
        self,
        name: str,
        described: Mapping[str, Any],
        format: OutputFormat | None,
        job_format: OutputFormat | None,
    ) -> "ResultLocation":
        from aiomr.formats.skipped import SKIPPED_FORMAT

        return replace(
            self,
            job_name=f"{self.job_name} ({name})",
            parts=[],
            format=format or SKIPPED_FORMAT,
            job_format=job_format or SKIPPED_FORMAT,
            headless=described.get("headless", False),
            records=described.get("records", 0),
            partition_columns=described.get("partition_columns", {}),
            sides={},
        )


class BaseResult:
    """The base of `aiomr.Result`, by which a job's inputs and side data recognise one."""

    def __init__(self, location: ResultLocation) -> None:
        self._location = location


def location_of(result: BaseResult) -> ResultLocation:
    return result._location
