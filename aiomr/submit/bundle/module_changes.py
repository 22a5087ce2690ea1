"""Finds what the user's program has changed in the modules that it imports.

A worker imports those modules afresh, and may rightly compute other values for its own host. So a value is
replaced there only if it is known to have changed: the job's own file assigns it, as in
`Image.MAX_IMAGE_PIXELS = None`, or it no longer is the constant with which a local module's source starts it.
The other containers and objects of local modules, such as registries, only gain what they lack.
"""

import ast
import os
import re
import struct
import sys
from collections.abc import Callable, Container, Iterator
from enum import Enum
from functools import lru_cache, reduce
from importlib.util import cache_from_source
from types import FunctionType, ModuleType
from typing import Any

from aiomr.runs.definition_pickler import source_of
from aiomr.submit.bundle.local_modules import is_installed, is_users_module
from aiomr.tasks.process_settings import Setting, add_missing, set_attribute

_ASSIGNMENT = re.compile(r"^[ \t]*(\w+(?:\.\w+)+)(?:\[.*\])?[ \t]*[-+*/|&]?=(?!=)", re.MULTILINE)
_OWN_IN_EACH_PROCESS = ("sys", "os", "builtins", "aiomr")
_EMPTY_CONTAINERS = ("dict", "list", "set", "defaultdict", "OrderedDict", "Counter")
_EMPTY = object()


class ModuleChanges:
    """`imported` names the modules that the job's code uses. No other is imported for a change's sake."""

    def __init__(self, job_modules: list[str], imported: set[str]) -> None:
        self._scripts = [sys.modules[name] for name in job_modules if name in sys.modules]
        self._local = _local_modules(imported, set(job_modules))
        self._packages = {name.partition(".")[0] for name in imported | self._local.keys()}
        self._mutable: dict[int, tuple[str, str, Any]] = {}  # the local modules' globals, by identity
        for module_name, module in self._local.items():
            for name, value in list(vars(module).items()):
                if type(value) is ModuleType:
                    self._packages.add(value.__name__)
                elif not name.startswith("__") and _is_mutable(value):
                    self._mutable.setdefault(id(value), (module_name, name, value))
        self._packages -= {*_OWN_IN_EACH_PROCESS, *job_modules}

    def shared_with(self, script: ModuleType) -> dict[str, tuple[str, str, Any]]:
        """The script's globals that are also a local module's, as after `from helper import TABLE`."""
        return {
            name: self._mutable[id(v)] for name, v in list(vars(script).items()) if id(v) in self._mutable
        }

    def has_shared_globals(self) -> bool:
        return any(map(self.shared_with, self._scripts))

    def settings(self, can_send: Callable[[Any], bool], pickled: Container[int]) -> Iterator[Setting]:
        """`pickled` has the ids of the objects that the job takes along in any case."""
        unedited = {name: module for name, module in self._local.items() if not _is_edited(module)}
        changes = [change for module in unedited.values() for change in _changed(module)]
        for script in self._scripts:
            changes += (
                change for change in _assigned(script) if change[0].partition(".")[0] in self._packages
            )
            changes += (change for change in self.shared_with(script).values() if id(change[2]) in pickled)
        replaced = {(module, path): value for module, path, value in changes}
        for (module, path), value in replaced.items():
            if id(value) in pickled or can_send(value):
                yield set_attribute, (module, path, value)
        for module, name, value in self._mutable.values():
            if module in unedited and (module, name) not in replaced and can_send(value):
                yield add_missing, (module, name, value)


def _is_edited(module: ModuleType) -> bool:
    """Whether its file was saved again after its import, so that its values here are merely out of date."""
    try:
        modified = os.stat(module.__file__ or "").st_mtime
        with open(cache_from_source(module.__file__ or ""), "rb") as bytecode:
            _, is_by_hash, compiled_from = struct.unpack("<III", bytecode.read(12))
    except (OSError, struct.error):
        return False
    if is_by_hash or compiled_from == int(modified):
        return False
    import psutil

    return modified > psutil.Process().create_time()  # otherwise the bytecode was stale from the start


def _is_mutable(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, list | dict | set):
        return True
    return (
        bool(kind.__dictoffset__) and not issubclass(kind, type | Enum) and is_users_module(kind.__module__)
    )


def _local_modules(imported: set[str], job_modules: set[str]) -> dict[str, ModuleType]:
    """The local ones of these modules, and of those that their globals come from."""
    found: dict[str, ModuleType] = {}
    pending, seen = list(imported), imported | job_modules
    while pending:
        module = sys.modules.get(name := pending.pop())
        file = getattr(module, "__file__", None)
        if module and name not in job_modules and file and file.endswith(".py") and not is_installed(file):
            found[name] = module
            origins = set(map(origin_of, list(vars(module).values()))) - seen
            seen |= origins
            pending += origins
    return found


def origin_of(value: Any) -> str:
    if type(value) is ModuleType:
        return value.__name__
    return str((value if issubclass(type(value), type | FunctionType) else type(value)).__module__)


def _assigned(script: ModuleType) -> Iterator[tuple[str, str, Any]]:
    """Each attribute that the script assigns in a module, or in an imported class, with its value now."""
    variables = vars(script)
    cells = variables.get("_ih")  # a notebook's
    source = "\n".join(cells) if isinstance(cells, list) else source_of(script)
    for target in sorted(set(_ASSIGNMENT.findall(source))):
        root, *attributes = target.split(".")
        owner = variables.get(root)
        if type(owner) is ModuleType or issubclass(type(owner), type):
            path = attributes if type(owner) is ModuleType else [owner.__qualname__, *attributes]  # type: ignore[union-attr]
            try:
                value = reduce(getattr, path, sys.modules[origin_of(owner)])
            except (AttributeError, KeyError):  # that line has not run
                continue
            yield origin_of(owner), ".".join(path), value


def _changed(module: ModuleType) -> Iterator[tuple[str, str, Any]]:
    for name, initial in initial_values(source_of(module)).items():
        if name in vars(module) and not _is_still(value := vars(module)[name], initial):
            yield module.__name__, name, value


def _is_still(value: Any, initial: Any) -> bool:
    try:
        return not len(value) if initial is _EMPTY else type(value) is type(initial) and value == initial
    except (TypeError, ValueError):  # it has no length, or holds an array
        return False


@lru_cache(256)
def initial_values(source: str) -> dict[str, Any]:
    """The globals that the module's top level sets once, to a constant or to an empty container."""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):  # the file has been edited since its import
        return {}
    initial = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                try:
                    initial[name] = _constant(value)
                except (ValueError, TypeError):
                    initial.pop(name, None)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                pass
            case _:  # an import goes on to compute these, perhaps for its own host
                for node in ast.walk(statement):
                    match node:
                        case ast.Name(name, ast.Store()) | ast.alias(name):
                            initial.pop(name, None)
                        case ast.Attribute(ast.Name(name)) | ast.Subscript(ast.Name(name), _, ast.Store()):
                            initial.pop(name, None)
    return initial


def _constant(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments, []) if name in _EMPTY_CONTAINERS:
            if len(arguments) == (name == "defaultdict"):
                return _EMPTY
    return ast.literal_eval(node)
