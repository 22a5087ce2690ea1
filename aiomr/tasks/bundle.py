"""A job as it reaches a worker: a directory with the spec, the program, local modules and side data."""

import linecache
import pickle
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from aiomr.formats import InputFormat
from aiomr.job import Pair
from aiomr.storage import File, expand
from aiomr.tasks.inputs import Input, read_files
from aiomr.tasks.spec import JobSpec, Program

SPEC, PROGRAM, SOURCES, MODULES, SIDE_DATA = "spec", "program", "sources", "modules", "side"

_directory = Path()


class SourceCode(NamedTuple):
    lines: dict[str, list[str]]  # of the files whose code was pickled, for tracebacks
    origins: dict[str, str]  # each name under MODULES, and where it was on the client


def side_path(relative: str) -> Path:
    """What a shipped path unpickles to."""
    return _directory / SIDE_DATA / relative


def side_input(relatives: list[str], names: list[str], format: InputFormat, name: str | None) -> Input:
    """What a shipped Input or Result unpickles to."""
    found = (expand(side_path(relative))[0] for relative in relatives)
    files = [replace(file, name=name) for file, name in zip(found, names, strict=True)]
    return Input(_Pairs(files, format), format, name)


class _Pairs(Struct):
    files: list[File]
    format: InputFormat

    def __iter__(self) -> Iterator[Pair]:
        return read_files(self.files, self.format)


class Bundle:
    """Loading one changes this process's import path, so a process serves a single job."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.spec: JobSpec = pickle.loads((directory / SPEC).read_bytes())

    def load(self) -> Program:
        global _directory
        _directory = self._directory
        if (modules := str(self._directory / MODULES)) not in sys.path:
            sys.path.insert(0, modules)
            for name, lines in self._sources.lines.items():
                linecache.cache[name] = (0, None, lines, name)  # with no mtime, it is never checked
        program: Program = pickle.loads((self._directory / PROGRAM).read_bytes())
        return program

    def as_submitted(self, text: str) -> str:
        for name, origin in sorted(self._sources.origins.items(), reverse=True):
            text = text.replace(str(self._directory / MODULES / name), origin)
        return text

    @cached_property
    def _sources(self) -> SourceCode:
        sources: SourceCode = pickle.loads((self._directory / SOURCES).read_bytes())
        return sources
