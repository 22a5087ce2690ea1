"""Finds what the user's program has changed in the modules that it imports.

A worker imports those modules afresh, and would see none of it. Two kinds of change are found: an assignment
such as `Image.MAX_IMAGE_PIXELS = None` in the job's own file, and a global of a local module that no longer
has the value with which its source starts it, such as a registry that the job's decorators have filled.
"""

import ast
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from types import FunctionType, ModuleType
from typing import Any

from aiomr.submit.bundle.local_modules import is_installed
from aiomr.tasks.process_settings import Setting, set_attribute

_ASSIGNMENT = re.compile(r"^[ \t]*(\w+(?:\.\w+)+)(?:\[.*\])?[ \t]*[-+*/|&]?=(?!=)", re.MULTILINE)
_OWN_IN_EACH_PROCESS = ("sys", "os", "builtins", "aiomr")
_EMPTY_CONTAINERS = ("dict", "list", "set", "defaultdict", "OrderedDict", "Counter")
_EMPTY = object()


def module_changes(
    job_modules: list[str], imported: set[str], can_send: Callable[[Any], bool]
) -> Iterator[Setting]:
    """`imported` names the modules that the job's code uses. No other is imported for a change's sake."""
    local = _local_modules(imported, set(job_modules))
    packages = {name.partition(".")[0] for name in imported | local.keys()}
    for module in local.values():
        packages.update(value.__name__ for value in vars(module).values() if type(value) is ModuleType)
    changes = {(name, path): value for name, module in local.items() for path, value in _changed(module)}
    for script in filter(None, map(sys.modules.get, job_modules)):
        changes |= {(name, path): value for name, path, value in _assigned(script) if name not in job_modules}
    for (name, path), value in changes.items():
        top = name.partition(".")[0]
        if top in packages and top not in _OWN_IN_EACH_PROCESS and can_send(value):
            yield set_attribute, (name, path, value)


def _local_modules(imported: set[str], job_modules: set[str]) -> dict[str, ModuleType]:
    """The local ones of these modules, and of those that their globals come from."""
    found: dict[str, ModuleType] = {}
    pending, seen = list(imported), imported | job_modules
    while pending:
        module = sys.modules.get(name := pending.pop())
        file = getattr(module, "__file__", None)
        if module and name not in job_modules and file and file.endswith(".py") and not is_installed(file):
            found[name] = module
            origins = set(map(_origin, list(vars(module).values()))) - seen
            seen |= origins
            pending += origins
    return found


def _origin(value: Any) -> str:
    if type(value) is ModuleType:
        return value.__name__
    return str((value if issubclass(type(value), type | FunctionType) else type(value)).__module__)


def _assigned(script: ModuleType) -> Iterator[tuple[str, str, Any]]:
    """Each attribute that the script assigns in a module, or in an imported class, with its value now."""
    variables = vars(script)
    cells = variables.get("_ih")  # a notebook's
    source = "\n".join(cells) if isinstance(cells, list) else _source(script)
    for target in sorted(set(_ASSIGNMENT.findall(source))):
        root, *attributes = target.split(".")
        owner = variables.get(root)
        if type(owner) is ModuleType or issubclass(type(owner), type):
            path = attributes if type(owner) is ModuleType else [owner.__qualname__, *attributes]  # type: ignore[union-attr]
            try:
                value = reduce(getattr, path, sys.modules[_origin(owner)])
            except (AttributeError, KeyError):  # that line has not run
                continue
            yield _origin(owner), ".".join(path), value


def _changed(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name, initial in _initial_values(_source(module)).items():
        if name in vars(module) and not _is_still(value := vars(module)[name], initial):
            yield name, value


def _is_still(value: Any, initial: Any) -> bool:
    try:
        return not len(value) if initial is _EMPTY else type(value) is type(initial) and value == initial
    except (TypeError, ValueError):  # it has no length, or holds an array
        return False


def _source(module: ModuleType) -> str:
    return "".join(linecache.getlines(vars(module).get("__file__") or ""))


@lru_cache(256)
def _initial_values(source: str) -> dict[str, Any]:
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
