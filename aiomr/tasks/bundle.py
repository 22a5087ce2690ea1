"""The bundle, in which a job reaches a worker: a header, the spec, the program, local modules and side data.

A bundle waits on the coordinator's disk through restarts and upgrades. Its pickles name the engine's classes
and hold bytecode, so its header, which is JSON and never changes, is checked before anything is unpickled.
"""

import linecache
import os
import pickle
import sys
from functools import cached_property, partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from aiomr.errors import DataError
from aiomr.formats import InputFormat
from aiomr.storage import File, expand
from aiomr.tasks import job_module
from aiomr.tasks.inputs import FilePairs, Input
from aiomr.tasks.process_settings import Setting
from aiomr.tasks.process_state import ProcessState
from aiomr.tasks.spec import JobSpec, Program
from aiomr.version import PYTHON, VERSION

FORMAT = 6  # Raise it with any change to a class or function of the engine that a bundle's pickles name.
HEADER, SPEC, PROGRAM, SOURCES, MODULES, SIDE_DATA = "header", "spec", "program", "sources", "modules", "side"
BUNDLE_VARIABLE = "AIOMR_BUNDLE"  # tells the children of a task process where its bundle is


class BundleHeader(Struct):
    format: int
    release: str
    python: str


OUR_HEADER = BundleHeader(FORMAT, VERSION, PYTHON)
_FORMAT_1 = BundleHeader(1, "0.1.0", "")  # which has no header


class IncompatibleBundle(DataError):
    """The job was submitted by a release, or on a Python, whose bundles this one cannot load."""


class SourceCode(NamedTuple):
    lines: dict[str, list[str]]  # of the files whose code was pickled, for tracebacks
    origins: dict[str, str]  # each name under MODULES, and where it was on the client


def side_path(bundle: Path, relative: str) -> Path:
    """What a shipped path unpickles to."""
    return bundle / SIDE_DATA / relative


def side_input(bundle: Path, shipped: dict[str, File], format: InputFormat, name: str | None) -> Input:
    """What a shipped Input or Result unpickles to. `shipped` has the original of each file in the bundle."""
    files = [
        replace(expand(side_path(bundle, relative))[0], name=file.name, folder_columns=file.folder_columns)
        for relative, file in shipped.items()
    ]
    return Input(FilePairs(files, format), format, name)


class _ProgramUnpickler(pickle.Unpickler):
    """Binds the paths of side data to this copy of the bundle."""

    def __init__(self, file: BinaryIO, directory: Path) -> None:
        super().__init__(file)
        self._directory = directory

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(found, self._directory) if found is side_path or found is side_input else found


class Bundle:
    """Loading one changes the process's import path, modules and settings, so a process serves one job."""

    def __init__(self, directory: Path) -> None:
        self.process = ProcessState()
        self._directory = directory
        self._has_loaded = False

    @cached_property
    def spec(self) -> JobSpec:
        """Raises IncompatibleBundle."""
        pickled, path = (self._directory / SPEC).read_bytes(), self._directory / HEADER
        header = msgspec.json.decode(path.read_bytes(), type=BundleHeader) if path.exists() else _FORMAT_1
        if header.format != FORMAT:
            raise IncompatibleBundle(
                f"It was submitted by aiomr {header.release}, and the cluster has since been upgraded to "
                f"{VERSION}, which cannot resume it.",
                "Submit it again.",
            )
        if header.python != PYTHON:
            raise IncompatibleBundle(
                f"It was submitted on {header.python}, and the cluster now runs {PYTHON}, "
                "which cannot resume it.",
                "Submit it again.",
            )
        spec: JobSpec = pickle.loads(pickled)
        return spec

    def load(self) -> Program:
        """PROGRAM holds four pickles: settings, the program, more settings, and the job's modules."""
        with (self._directory / PROGRAM).open("rb") as file:
            settings = pickle.load(file)
            if not self._has_loaded:
                sys.path.insert(0, str(self._directory / MODULES))
                for name, lines in self._sources.lines.items():
                    linecache.cache[name] = (0, None, lines, name)  # with no mtime, it is never checked
            self._apply(settings)
            unpickler = _ProgramUnpickler(file, self._directory)
            program: Program = unpickler.load()
            self._apply(settings + unpickler.load())
            for module in unpickler.load():
                job_module.install(*module)
        os.environ[BUNDLE_VARIABLE] = str(self._directory)
        sys.modules["__main__"].__spec__ = ModuleSpec("aiomr.tasks.spawned_child", None)
        self._has_loaded = True
        return program

    def _apply(self, settings: list[Setting]) -> None:
        if not self._has_loaded:
            for function, arguments in settings:
                function(*arguments)

    def as_submitted(self, text: str) -> str:
        for name, origin in sorted(self._sources.origins.items(), reverse=True):
            text = text.replace(str(self._directory / MODULES / name), origin)
        return text

    @cached_property
    def _sources(self) -> SourceCode:
        sources: SourceCode = pickle.loads((self._directory / SOURCES).read_bytes())
        return sources
