"""Writes a job's bundle: the zip file of its code and side data, which each worker fetches once."""

import copy
import os
import pickle
import re
import shutil
import sys
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from aiomr.errors import UsageError
from aiomr.formats import Lines
from aiomr.formats.base import derives_from
from aiomr.formats.parts import file_format
from aiomr.job import Job, parameters
from aiomr.storage import File, StorageContext, is_stream, open_file
from aiomr.storage.schemes import absolute
from aiomr.submit.bundle.local_modules import local_files
from aiomr.submit.bundle.pickler import ProgramPickler
from aiomr.submit.bundle.process_settings import environment_changes
from aiomr.submit.inputs import InputResolver, defining_directory
from aiomr.submit.result_location import BaseResult
from aiomr.tasks import bundle
from aiomr.tasks.assignment import PRELOAD_FILE
from aiomr.tasks.hooks import hooks_of
from aiomr.tasks.inputs import Input, is_frame
from aiomr.tasks.spec import JobSpec, Program
from aiomr.units import GiB, format_size

MAX_BUNDLE = 4 * GiB

_READ_BY_PRELOAD = re.compile("ARROW|THREADS|BLAS|MKL|OMP_|NUMPY|NPY_|PANDAS")
_CONTAINERS = (list, dict, set, bytearray, deque)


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


class BundleWriter:
    """Pickles a program at once, so that later changes to the job do not count, and writes it later."""

    def __init__(self, program: Program, resolver: InputResolver) -> None:
        self._resolver = resolver
        self._side_files: dict[str, Path | File] = {}  # by their name in the bundle
        self._side_count = 0
        values = [getattr(program.job, name) for name in parameters(type(program.job))]
        self._paths = {id(path) for value in values for path in _paths_in(value)}
        self._overridden = _overridden_inputs(program.job)
        self._pickler = ProgramPickler(program, self._reduce_side_data)
        self._program = self._pickler.pickle()
        formats = (
            *program.input_formats,
            *map(file_format, (program.output_format, *program.side_outputs.values())),
        )
        self._uses_pyarrow = any(derives_from(format, "Parquet", "FrameCopy") for format in formats)
        self._uses_pyarrow |= hooks_of(program.job).uses_tables

    def write(self, path: Path, spec: JobSpec) -> None:
        modules = local_files(self._pickler.modules)
        files = dict(self._side_files)
        for name, (root, members) in modules.items():
            files |= {str(bundle.MODULES / Path(name) / file.relative_to(root)): file for file in members}
        _refuse_oversize(spec.name, len(self._program), files)
        origins = {name: str(root) for name, (root, _) in modules.items()}
        with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
            archive.writestr(bundle.HEADER, msgspec.json.encode(bundle.OUR_HEADER))
            archive.writestr(bundle.SPEC, pickle.dumps(spec))
            archive.writestr(bundle.PROGRAM, self._program)
            archive.writestr(
                bundle.SOURCES, pickle.dumps(bundle.SourceCode(self._pickler.source_lines, origins))
            )
            if (
                self._uses_pyarrow
                and (spec.task_cpus, spec.task_gpus) == (1, 0)
                and self._may_preload(modules)
            ):
                archive.writestr(PRELOAD_FILE, b"")
            for name, file in files.items():
                _add(archive, name, file, self._resolver.storage)

    def _may_preload(self, modules: Iterable[str]) -> bool:
        """Not if the job sets a variable that those imports read, or ships a module that they would hide."""
        lines = chain.from_iterable(self._pickler.source_lines.values())
        if any(map(_READ_BY_PRELOAD.search, environment_changes(lines))):
            return False
        return sys.stdlib_module_names.isdisjoint(name.removesuffix(".py") for name in modules)

    def _reduce_side_data(self, obj: Any) -> Any:
        if id(obj) in self._overridden or not (id(obj) in self._paths or isinstance(obj, Input | BaseResult)):
            return None
        self._side_count += 1
        if isinstance(obj, Path):
            return bundle.side_path, (self._ship_path(obj, f"{self._side_count}/{obj.name}"),)
        resolved = self._resolver.resolve(obj if isinstance(obj, Input) else Input(obj), Lines())
        shipped = {f"{self._side_count}/{position}": file for position, file in enumerate(resolved.files)}
        self._side_files |= {f"{bundle.SIDE_DATA}/{relative}": file for relative, file in shipped.items()}
        return bundle.side_input, (shipped, resolved.format, resolved.name)

    def _ship_path(self, path: Path, relative: str) -> str:
        for member in _walk(path):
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
    try:
        if isinstance(file, Path):
            archive.write(file, name)
            return
        with open_file(file, storage) as source, archive.open(name, "w", force_zip64=True) as member:
            shutil.copyfileobj(source, member)
    except OSError as error:
        raise UsageError(f"Cannot ship {error.filename or name} with the job: {error.strerror}.") from None
