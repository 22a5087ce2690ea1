"""Resolves a job's inputs (paths, globs, pipes, results, frames and pairs) to files and their formats."""

import itertools
import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from types import CoroutineType
from typing import Any, NamedTuple

import msgspec

from aiomr.errors import DataError, UsageError
from aiomr.formats import InputFormat, Lines, Records, with_encoding
from aiomr.formats.base import is_columnar
from aiomr.job import Job
from aiomr.storage import File, expand, is_stream, open_file
from aiomr.storage.context import StorageContext, is_in_store
from aiomr.submit.result_location import BaseResult, location_of
from aiomr.submit.stream_copies import copy_stream
from aiomr.submit.temp_dirs import TempDir
from aiomr.tasks.hook_results import as_pair
from aiomr.tasks.inputs import Input, arrow_export, input_files, is_frame
from aiomr.units import MiB

_SINGLE_INPUT_TYPES = (str, os.PathLike, Input, BaseResult)
_INPUTS_FOR_TYPES = 16  # a shell may have expanded one glob into thousands

module_origins: dict[Path, Path] = {}  # where a detached workflow's copies of local modules came from


class NoInputs(list[str]):
    """A command line's inputs. If empty, the job's own `inputs` apply; any other empty list is no data."""


class ResolvedInput(NamedTuple):
    """One input's files."""

    files: list[File]
    format: InputFormat
    name: str | None
    temporary: TempDir | None = None  # holds the files, and so must outlast the job
    types: bytes = b""  # the column types that a typed result passes on
    is_result: bool = False
    is_copy: bool = False  # of a pipe, a frame, pairs or a download, so its path and version mean nothing


class InputResolver:
    """Resolves inputs, and copies those that are not files into `directory`."""

    def __init__(
        self,
        directory: Path,
        storage: StorageContext,
        encoding: str | None = None,
        errors: str | None = None,
        cancelled: threading.Event | None = None,
    ) -> None:
        """Once `cancelled` is set, a copy in progress raises CancelledError."""
        self.storage = storage
        self._directory = directory
        self._encoding = encoding, errors
        self._cancelled = cancelled or threading.Event()

    def resolve_job_inputs(self, job: Job, inputs: Any) -> list[ResolvedInput]:
        base = None
        if inputs is None or (isinstance(inputs, NoInputs) and not inputs):
            inputs, base = job.inputs, defining_directory(job, "inputs")
        if inputs is None:
            raise UsageError(
                f"{type(job).__name__} has no input.",
                "Name a file, a directory or a glob (or - for standard input), or set `inputs` in the job.",
            )
        return [self.resolve(input, job.input_format or Lines(), base) for input in _each_input(inputs)]

    def resolve(self, input: Input, default: InputFormat, base: Path | None = None) -> ResolvedInput:
        if isinstance(input.path, BaseResult):
            location = location_of(input.path)
            files = [self._readable_file(file, location.output.storage) for file in location.files()]
            if location.temporary:
                files = [
                    msgspec.structs.replace(file, name=f"<result of {location.job_name}>") for file in files
                ]
            return ResolvedInput(
                files,
                input.format or location.reader(),
                input.name,
                location.temporary,
                location.input_types if location.is_typed else b"",
                is_result=True,
            )
        if is_frame(input.path):
            return self._copy_frame(input)
        if not isinstance(input.path, str | os.PathLike):
            refuse_unawaited(input.path)
            return ResolvedInput(self._write_pairs(input.path), Records(), input.name, is_copy=True)
        format = with_encoding(input.format or default, *self._encoding)
        if not is_stream(input.path):
            files = input_files(input.path, format, base, self.storage)
            if len(files) == 1 and not self.storage.backend_for(files[0].url).is_seekable(files[0]):
                copied = self._local_copy(files[0], self.storage)  # once, and not once for each split
                return ResolvedInput([copied], format, input.name, is_copy=True)
            return ResolvedInput(files, format, input.name)
        copy = copy_stream(name := os.fspath(input.path), self._cancelled)
        return ResolvedInput(_named(copy.path, name), format, input.name, copy.directory, is_copy=True)

    def _readable_file(self, file: File, origin: StorageContext) -> File:
        """A result's file, or a local copy of it if it lies in another cluster's store."""
        if not is_in_store(file.url) or origin.same_store(self.storage):
            return file
        return self._local_copy(file, origin)

    def _local_copy(self, file: File, origin: StorageContext) -> File:
        with open_file(file, origin) as source, (path := self._new_path()).open("wb") as copy:
            shutil.copyfileobj(source, copy, MiB)
        return msgspec.structs.replace(_named(path, file.name)[0], folder_columns=file.folder_columns)

    def _copy_frame(self, input: Input) -> ResolvedInput:
        arrow_export()
        from aiomr.formats.frames import copy_frame

        with (path := self._new_path()).open("wb") as file:
            format = copy_frame(input.path, file, self._until_cancelled)
        return ResolvedInput(_named(path, f"<{type(input.path).__name__}>"), format, input.name, is_copy=True)

    def _write_pairs(self, pairs: Iterable[Any]) -> list[File]:
        items = pairs.items() if isinstance(pairs, Mapping) else pairs
        with (path := self._new_path()).open("wb") as file:
            Records().write(file, map(_require_pair, self._until_cancelled(items)))
        return _named(path, "<pairs>")

    def _until_cancelled(self, items: Iterable[Any]) -> Iterator[Any]:
        is_cancelled = self._cancelled.is_set
        for item in items:
            yield item
            if is_cancelled():
                raise CancelledError

    def _new_path(self) -> Path:
        return self._directory / f"input-{os.urandom(6).hex()}"


def column_types(inputs: list[ResolvedInput], storage: StorageContext) -> bytes:
    """The Arrow schema of all the inputs that have one. It is left to the tasks to report a damaged file."""
    typed = [input for input in inputs if input.types or is_columnar(input.format)]
    if not typed:
        return b""
    from aiomr.formats.arrow.input_types import encode_types, hints_of

    fields: list[Any] = []
    for input in typed[:: -(-len(typed) // _INPUTS_FOR_TYPES)]:
        with suppress(OSError):
            fields += hints_of(
                input.types or arrow_export().input_types(input.files, input.format, storage)
            ).values()
    return encode_types(fields)


def defining_directory(job: Job, attribute: str) -> Path | None:
    """The directory of the file whose class sets this attribute; None if the instance does."""
    if attribute in vars(job):
        return None
    owner = next(owner for owner in type(job).__mro__ if attribute in vars(owner))
    file = getattr(sys.modules.get(owner.__module__), "__file__", None)
    for copy, origin in module_origins.items():
        if file and Path(file).is_relative_to(copy):
            file = origin / Path(file).relative_to(copy)
    return Path(file).absolute().parent if file else None


def _each_input(inputs: Any) -> Iterator[Input]:
    if isinstance(inputs, (*_SINGLE_INPUT_TYPES, Mapping)) or is_frame(inputs):
        yield inputs if isinstance(inputs, Input) else Input(inputs)
        return
    refuse_unawaited(inputs)
    if not isinstance(inputs, Iterable) or isinstance(inputs, bytes):
        hint = (
            "Call its collect() first."
            if hasattr(inputs, "collect")
            else "Give paths, Results, Inputs, frames, or pairs."
        )
        raise UsageError(f"{inputs!r:.80} is not an input.", hint)
    items = iter(inputs)
    first = list(itertools.islice(items, 1))
    if first and (isinstance(first[0], _SINGLE_INPUT_TYPES) or is_frame(first[0])):
        yield from (
            item if isinstance(item, Input) else Input(item) for item in itertools.chain(first, items)
        )
    else:
        yield Input(itertools.chain(first, items))


def refuse_unawaited(value: object) -> None:
    if isinstance(value, CoroutineType):
        value.close()
        raise UsageError(f"{value.__qualname__}() was never awaited.", "Write `await client.run(...)`.")


def _require_pair(item: Any) -> Any:
    try:
        return as_pair(item, "")
    except DataError:
        refuse_unawaited(item)
        raise UsageError(
            f"The input holds {item!r:.80}, which is not a pair.",
            "Give (key, value) pairs; enumerate(values) makes them.",
        ) from None


def _named(path: Path, name: str) -> list[File]:
    return [msgspec.structs.replace(file, name=name) for file in expand(path)]
