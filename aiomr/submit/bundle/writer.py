"""Writes a job's bundle: the zip file of its code and side data, which each worker fetches once."""

import copy
import os
import pickle
import re
import shutil
import sys
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from aiomr.errors import UsageError
from aiomr.formats import Lines
from aiomr.formats.base import is_columnar
from aiomr.formats.parts import file_format
from aiomr.job import Job, parameters
from aiomr.protocol.packages import Environment
from aiomr.storage import File, StorageContext, is_stream, open_file
from aiomr.storage.schemes import absolute
from aiomr.submit.bundle.local_modules import imports_in, local_files
from aiomr.submit.bundle.pickler import ProgramPickler
from aiomr.submit.bundle.process_settings import environment_changes
from aiomr.submit.inputs import InputResolver, ResolvedInput, defining_directory
from aiomr.submit.result_location import BaseResult
from aiomr.tasks import bundle
from aiomr.tasks.assignment import ENVIRONMENT_FILE, PRELOAD_FILE
from aiomr.tasks.hooks import hooks_of
from aiomr.tasks.inputs import Input, is_frame
from aiomr.tasks.spec import JobSpec, Program
from aiomr.units import GiB, format_size

MAX_BUNDLE = 4 * GiB

SideData = list[Path] | ResolvedInput  # a path and all that is below it, or an Input's files

_READ_BY_PRELOAD = re.compile("ARROW|THREADS|BLAS|MKL|OMP_|NUMPY|NPY_|PANDAS")
_CONTAINERS = (list, dict, set, bytearray, deque)


def fits_preload(task_cpus: int, task_gpus: int) -> bool:
    """Whether such tasks may fork from the server that has imported pyarrow, for one slot and no GPU."""
    return (task_cpus, task_gpus) == (1, 0)


def self_contained(job: Job) -> Job:
    """A copy whose side data has absolute paths; a class's own default is relative to the class's file.

    The class's lists, dicts and sets become instance attributes, so that each attempt gets its own copy.
    """
    job = copy.copy(job)
    for name in parameters(type(job)):
        value, base = getattr(job, name), defining_directory(job, name) or Path()
        if isinstance(value, Path):
            vars(job)[name] = _existing(base / value.expanduser(), name)
        elif type(value) in (list, tuple) and value and all(isinstance(item, Path) for item in value):
            vars(job)[name] = type(value)(_existing(base / item.expanduser(), name) for item in value)
        elif isinstance(value, Input) and is_frame(value.path):
            value.path = value.to_arrow()  # a stream can be read only once
        elif isinstance(value, Input) and isinstance(value.path, Iterator):
            value.path = list(value.path)  # it is read many times, perhaps by several runs
        elif isinstance(value, Input) and defining_directory(job, name) and _names_files(value):
            vars(job)[name] = Input(absolute(os.fspath(value.path), base), value.format, value.name)
    for name in dir(type(job)):
        if not name.startswith("__") and isinstance(value := getattr(type(job), name), _CONTAINERS):
            vars(job).setdefault(name, value)
    return job


def _names_files(input: Input) -> bool:
    return isinstance(input.path, str | os.PathLike) and not is_stream(input.path)


def _existing(path: Path, parameter: str) -> Path:
    if not path.is_file() and not path.is_dir():
        raise UsageError(
            f"The parameter {parameter} names {path}, which is no file or directory.",
            "A Path parameter is shipped to the workers. For a path that is only a name, use a str.",
        )
    return Path(os.path.abspath(path))


class LocalModules(NamedTuple):
    origins: dict[str, str]  # where each top-level module or package is
    sources: dict[str, bytes]  # each file, by its path in the bundle's directory of modules


class BundleWriter:
    """Pickles a program at once, so that later changes to the job do not count, and writes it later."""

    def __init__(self, program: Program, resolver: InputResolver) -> None:
        self._job_name = type(program.job).__name__
        self._resolver = resolver
        self._side_files: dict[str, Path | File] = {}  # by their name in the bundle
        self._side_count = 0
        self._is_side_data = side_data_test(program.job)
        self._overridden = _overridden_inputs(program.job)
        self.side_data: dict[int, SideData] = {}  # by the id of what has been shipped
        self.pickler = ProgramPickler(program, self._reduce_side_data)
        self._program = self.pickler.pickle()
        formats = (
            *program.input_formats,
            *map(file_format, (program.output_format, *program.side_outputs.values())),
        )
        self.uses_pyarrow = any(map(is_columnar, formats))
        self.uses_pyarrow |= hooks_of(program.job).uses_tables

    @cached_property
    def modules(self) -> LocalModules:
        """Read once, so that what is shipped is what a cache has fingerprinted."""
        roots = local_files(self.pickler.modules)
        files = {
            str(Path(name) / file.relative_to(root)): file
            for name, (root, members) in roots.items()
            for file in members
        }
        _refuse_oversize(self._job_name, len(self._program), self._side_files | files)
        origins = {name: str(root) for name, (root, _) in roots.items()}
        with _shipping("a module"):
            return LocalModules(origins, {name: file.read_bytes() for name, file in files.items()})

    @property
    def indirect_imports(self) -> set[str]:
        """The modules that its local modules and its formats import. The pickler knows those of its code."""
        sources = (source for name, source in self.modules.sources.items() if name.endswith(".py"))
        return set[str]().union(*map(imports_in, sources), ["pyarrow"] * self.uses_pyarrow)

    def write(self, path: Path, spec: JobSpec, environment: Environment | None = None) -> None:
        origins, sources = self.modules
        with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
            archive.writestr(bundle.HEADER, msgspec.json.encode(bundle.OUR_HEADER))
            archive.writestr(bundle.SPEC, pickle.dumps(spec))
            archive.writestr(bundle.PROGRAM, self._program)
            archive.writestr(
                bundle.SOURCES, pickle.dumps(bundle.SourceCode(self.pickler.source_lines, origins))
            )
            if self.uses_pyarrow and self._may_preload(spec, origins):
                archive.writestr(PRELOAD_FILE, b"")
            if environment:
                archive.writestr(ENVIRONMENT_FILE, msgspec.json.encode(environment))
            for name, source in sources.items():
                archive.writestr(f"{bundle.MODULES}/{name}", source)
            for name, file in self._side_files.items():
                with _shipping(name):
                    _add(archive, name, file, self._resolver.storage)

    def _may_preload(self, spec: JobSpec, modules: Iterable[str]) -> bool:
        """Not if the job sets a variable that those imports read, or ships a module that they would hide."""
        if not fits_preload(spec.task_cpus, spec.task_gpus):
            return False
        if any(map(_READ_BY_PRELOAD.search, environment_changes(self.pickler.all_source_lines()))):
            return False
        return sys.stdlib_module_names.isdisjoint(name.removesuffix(".py") for name in modules)

    def _reduce_side_data(self, obj: Any) -> Any:
        if id(obj) in self._overridden or not self._is_side_data(obj):
            return None
        self._side_count += 1
        if isinstance(obj, Path):
            return bundle.side_path, (self._ship_path(obj, f"{self._side_count}/{obj.name}"),)
        resolved = self._resolver.resolve(obj if isinstance(obj, Input) else Input(obj), Lines())
        self.side_data[id(obj)] = resolved
        shipped = {f"{self._side_count}/{position}": file for position, file in enumerate(resolved.files)}
        self._side_files |= {f"{bundle.SIDE_DATA}/{relative}": file for relative, file in shipped.items()}
        return bundle.side_input, (shipped, resolved.format, resolved.name)

    def _ship_path(self, path: Path, relative: str) -> str:
        self.side_data[id(path)] = members = list(_walk(path))
        for member in members:
            self._side_files[str(Path(bundle.SIDE_DATA, relative, member.relative_to(path)))] = member
        return relative


def _walk(path: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """`path` and everything below it. Follows symbolic links, except one that leads back to an ancestor."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in ancestors:
        yield path
        for child in path.iterdir():
            yield from _walk(child, (*ancestors, real))


def _overridden_inputs(job: Job) -> set[int]:
    """The ids of defaults that are pickled with the job's classes, but whose files it does not need."""
    members = [item for owner in (*reversed(type(job).__mro__), job) for item in vars(owner).items()]
    inputs = {id(value) for _, value in members if isinstance(value, Input)}
    return inputs - set(map(id, dict(members).values()))


def side_data_test(job: Job) -> Callable[[Any], bool]:
    """Any Input or Result is side data, but a Path is only if it is one of the job's parameters."""
    paths = {id(path) for name in parameters(type(job)) for path in _paths_in(getattr(job, name))}
    return lambda obj: id(obj) in paths or isinstance(obj, Input | BaseResult)


def _paths_in(value: Any) -> Iterator[Path]:
    items = value if type(value) in (list, tuple) else [value]
    if all(isinstance(item, Path) for item in items):
        yield from items


def _refuse_oversize(job_name: str, pickled: int, files: dict[str, Path | File]) -> None:
    size = pickled + sum(
        file.size if isinstance(file, File) else file.lstat().st_size for file in files.values()
    )
    if size > MAX_BUNDLE:
        raise UsageError(
            f"{job_name} and its side data are {format_size(size)}; the limit is {MAX_BUNDLE // GiB} GiB.",
            "Every worker gets a copy of side data. Make large data an input, and join it.",
        )


def _add(archive: zipfile.ZipFile, name: str, file: Path | File, storage: StorageContext) -> None:
    if isinstance(file, Path):
        archive.write(file, name)
        return
    with open_file(file, storage) as source, archive.open(name, "w", force_zip64=True) as member:
        shutil.copyfileobj(source, member)


@contextmanager
def _shipping(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot ship {error.filename or what} with the job: {error.strerror}.") from None
