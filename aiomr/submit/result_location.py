"""The location of a finished job's output, which is all that a later job needs in order to read it."""

import os

from msgspec import Struct

from aiomr.errors import DataError, UsageError
from aiomr.formats import InputFormat, OutputFormat
from aiomr.formats.parts import reader_for
from aiomr.storage import File, Output
from aiomr.submit.temp_dirs import LocalTempDir, TempDir


class ResultLocation(Struct):
    """A result's part files and their format."""

    job_name: str
    output: Output
    parts: list[File]
    format: OutputFormat
    job_format: OutputFormat  # the job's output format; `format` is Records for a typed result
    temporary: TempDir | None  # holds the output, unless the user named one
    headless: bool = False  # it is CSV with no header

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


class BaseResult:
    """The base of `aiomr.Result`, by which a job's inputs and side data recognise one."""

    def __init__(self, location: ResultLocation) -> None:
        self._location = location


def location_of(result: BaseResult) -> ResultLocation:
    return result._location
