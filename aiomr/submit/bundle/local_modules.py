"""Finds the local modules to ship with a job: the user's own code, as opposed to installed packages."""

import ast
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from aiomr.submit.bundle.bytecode import IMPORT_FUNCTIONS
from aiomr.tasks.assignment import ENGINE_DIRECTORY
from aiomr.units import MiB

_CODE_SUFFIXES = (".py", ".so")
_MAX_DATA_FILE_SIZE = 1 * MiB  # inside a package; larger data is given as a Path parameter


def local_roots(module: str) -> list[Path]:
    """The file or directories of this module's top-level package, if it is local."""
    top = module.partition(".")[0]
    if top in ("", "aiomr", "__main__") or top in sys.stdlib_module_names:
        return []
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return [
        Path(place) for place in places if not is_installed(os.path.abspath(place)) and os.path.exists(place)
    ]


def is_installed(path: str) -> bool:
    if _is_in_standard_place(path):
        return True
    return any(
        path.startswith(f"{directory}/")
        and path[len(directory) + 1 :].partition("/")[0] in _installed_in(directory)
        for directory in _other_import_directories()
    )


def is_users_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return not is_installed(file) if file else name.partition(".")[0] not in sys.stdlib_module_names


def distribution_directories() -> list[str]:
    """The directories on the import path into which the user has installed, as with `pip --target`."""
    return [directory for directory in _other_import_directories() if _installed_in(directory)]


def _is_in_standard_place(path: str) -> bool:
    return path.startswith(_installed_roots()) or "/site-packages/" in path or "/dist-packages/" in path


def _other_import_directories() -> list[str]:
    directories = dict.fromkeys(os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))
    return [directory for directory in directories if not _is_in_standard_place(f"{directory}/")]


def _installed_in(directory: str) -> frozenset[str]:
    """The names in a directory that an installer put there. An editable install's source is not one."""
    try:
        return _recorded_names(directory, os.stat(directory).st_mtime_ns)
    except OSError:
        return frozenset()


@lru_cache
def _recorded_names(directory: str, modified: int) -> frozenset[str]:
    names = os.listdir(directory)
    if "EGG-INFO" in names:
        return frozenset(names)
    records = [Path(directory, name, "RECORD") for name in names if name.endswith(".dist-info")]
    return frozenset(
        line.lstrip('"').partition(",")[0].partition("/")[0]
        for record in records
        if record.is_file()
        for line in record.read_text(errors="replace").splitlines()
    )


@cache
def _installed_roots() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib") + "/", ENGINE_DIRECTORY)


def local_files(modules: Iterable[str]) -> dict[str, tuple[Path, list[Path]]]:
    """These modules' roots and files, and those of all they import, by the root's name."""
    found: dict[str, tuple[Path, list[Path]]] = {}
    seen, pending = set(), list(modules)
    while pending:
        top = pending.pop().partition(".")[0]
        if top in seen:
            continue
        seen.add(top)
        for root in local_roots(top)[:1]:
            files = list(_files_in(root))
            found[root.name if root.is_file() else top] = root, files
            pending += (
                name for file in files if file.suffix == ".py" for name in imports_in(file.read_bytes())
            )
    return found


def _files_in(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
        return
    takes_data = (root / "__init__.py").exists()
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if not name.startswith((".", "__pycache__"))]
        for file in (Path(directory, name) for name in names if not name.startswith(".")):
            if file.is_file() and (
                file.suffix in _CODE_SUFFIXES or (takes_data and file.stat().st_size <= _MAX_DATA_FILE_SIZE)
            ):
                yield file


@lru_cache(4096)
def imports_in(source: bytes) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []  # if the job does import it, that import reports the error
    return [name for node in nodes for name in _imported_by(node)]


def _imported_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(str(module), _, 0):
            return [module]
        case ast.Call(ast.Name(function) | ast.Attribute(_, function), [ast.Constant(str(module)), *_]):
            return [module] if function in IMPORT_FUNCTIONS else []
    return []
