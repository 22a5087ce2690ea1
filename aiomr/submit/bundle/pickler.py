"""Pickles a job's program, and records the modules and source lines that must be shipped with it."""

import gc
import io
import linecache
import marshal
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable, Container, Iterator
from itertools import chain
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any

from aiomr.errors import UsageError
from aiomr.job import Job
from aiomr.runs.class_pickler import Call
from aiomr.runs.definition_pickler import DefinitionPickler
from aiomr.submit.bundle.bytecode import code_in, imported_by, looks_up_by_name, script_globals
from aiomr.submit.bundle.local_modules import is_installed
from aiomr.submit.bundle.module_changes import ModuleChanges
from aiomr.submit.bundle.process_settings import settings_after_loading, settings_before_loading
from aiomr.submit.result_location import BaseResult
from aiomr.tasks.inputs import Input
from aiomr.tasks.process_settings import Setting
from aiomr.tasks.spec import Program
from aiomr.units import MiB

_MAX_SEARCHED = 100_000
_MAX_OPTIONAL_SIZE = 1 * MiB  # of something that the job may not need


def script_of(job: Job) -> list[str]:
    """The module that defines the job, unless it is installed."""
    module = sys.modules.get(name := type(job).__module__)
    return [name] if module and not is_installed(getattr(module, "__file__", None) or "") else []


class ProgramPickler(DefinitionPickler):
    """`reduce_side_data` returns a pickle reduction for an object shipped as side data, or else None.

    The file that defines the job is a script, which workers must not run again, so it goes by value.
    """

    def __init__(self, program: Program, reduce_side_data: Callable[[Any], Any], file: Any = None) -> None:
        self._buffer = file or io.BytesIO()
        super().__init__(self._buffer, script_of(program.job))
        self.modules: set[str] = set()  # those that unpickling or running the program may import
        self.required: set[str] = set()  # those that unpickling does
        self.source_lines: dict[str, list[str]] = {}
        self.module_changes: list[Setting] = []
        self._program = program
        self._reduce_side_data = reduce_side_data
        self._job_modules: dict[str, bool] = {}  # those that go by value, and whether they look up by name
        self._pickled: dict[int, Any] = {}
        self._latest: Any = None

    def pickle(self) -> bytes:
        """The pickles that `Bundle.load` reads."""
        try:
            self.dump(self._program)
            changes = ModuleChanges(list(self._job_modules), set(self.modules))
            pickled = self.memo.copy() if changes.has_shared_globals() else {}
            self.module_changes = list(changes.settings(self.can_send, pickled))
            self.dump([*self.module_changes, *settings_after_loading(self.can_send, self.modules)])
            names = [name for name in self._job_modules if name in sys.modules]
            self.dump([self._job_module(name, changes, pickled) for name in names])
        except UsageError:
            raise
        except Exception as error:
            name, what = type(self._program.job).__name__, _name_in(self._program, self._latest)
            raise UsageError(
                f"{name} cannot be sent to the workers: {what} is of type "
                f"{type(self._latest).__name__} ({error}).",
                "Create it in map_setup or reduce_setup. For a file, use a Path parameter and open it there.",
            ) from None
        settings = list(settings_before_loading(self.all_source_lines()))
        return pickle.dumps(settings) + self._buffer.getvalue()

    def all_source_lines(self) -> Iterator[str]:
        return chain.from_iterable(self.source_lines.values())

    def note_import(self, module: str) -> None:
        self.modules.add(module)
        self.required.add(module)

    def reducer_override(self, obj: Any) -> Any:
        self._latest = self._pickled[id(obj)] = obj
        if isinstance(obj, CodeType):  # cloudpickle would drop its file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, ModuleType):
            self.note_import(obj.__name__)
        elif isinstance(obj, FunctionType | type):
            self._note_definition(obj)
        elif isinstance(obj, threading.Thread):
            raise TypeError("a thread cannot be pickled")
        elif isinstance(obj, io.IOBase) and not isinstance(obj, io.StringIO | io.BytesIO):
            if obj is not sys.stdout and obj is not sys.stderr:
                raise TypeError("an open file cannot be pickled")
        elif reduction := self._reduce_side_data(obj):
            return reduction
        return super().reducer_override(obj)

    def _note_definition(self, definition: FunctionType | type) -> None:
        module = definition.__module__ or ""
        if self.is_by_value(module):
            self._job_modules.setdefault(module, False)
        else:
            self.note_import(module)
        if not isinstance(definition, FunctionType) or is_installed(file := definition.__code__.co_filename):
            return
        if file not in self.source_lines:
            self.source_lines[file] = linecache.getlines(file)
        for code in code_in(definition.__code__):
            if module in self._job_modules:
                self._job_modules[module] |= looks_up_by_name(code)
            self.modules.update(imported_by(code, module))

    def _job_module(
        self, name: str, changes: ModuleChanges, pickled: Container[int]
    ) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """The arguments of `job_module.install`."""
        variables = vars(sys.modules[name])
        definitions = {
            key: value
            for key, value in script_globals(variables).items()
            if id(value) in self._pickled or (self._job_modules[name] and self.can_send(value))
        }
        for key, (module, attribute, value) in changes.shared_with(sys.modules[name]).items():
            if id(value) in pickled:  # a copy would part company with the module's own
                definitions[key] = Call(resolve_name, f"{module}:{attribute}")
        return name, self.globals_ref.get(id(variables), {}), definitions

    def can_send(self, obj: Any) -> bool:
        """Whether something that the job may not need is small and can be pickled."""
        try:
            ProgramPickler(self._program, _refuse_side_data, _LimitedFile()).dump(obj)
        except Exception:
            return False
        return True


class _LimitedFile:
    """Discards what is written, and raises once that is too much."""

    size = 0

    def write(self, data: bytes) -> None:
        self.size += memoryview(data).nbytes
        if self.size > _MAX_OPTIONAL_SIZE:
            raise OverflowError


def _refuse_side_data(obj: Any) -> None:
    if isinstance(obj, Input | BaseResult):
        raise TypeError("side data is sent only for the job's own use")


def _name_in(program: Program, culprit: Any) -> str:
    """The name of the job's nearest reference to an object, for an error message."""
    queue: deque[tuple[str, Any]] = deque([("self", program.job), ("output_format", program.output_format)])
    queue += (("input_format", format) for format in program.input_formats)
    seen: dict[int, Any] = {}
    while queue and len(seen) < _MAX_SEARCHED:
        name, obj = queue.popleft()
        if obj is culprit:
            return name
        if id(obj) not in seen:
            seen[id(obj)] = obj
            queue += _references(name, obj)
    return "something that it holds"


def _references(name: str, obj: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(obj, FunctionType):
        if not is_installed(obj.__code__.co_filename):
            used = {used for code in code_in(obj.__code__) for used in code.co_names} & obj.__globals__.keys()
            yield from ((f"the global {used}", obj.__globals__[used]) for used in sorted(used))
            for variable, cell in zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True):
                yield from ((f"the variable {variable}", value) for value in gc.get_referents(cell))
            for default in *(obj.__defaults__ or ()), *(obj.__kwdefaults__ or {}).values():
                yield f"a default argument of {obj.__name__}", default
        yield from ((f"{obj.__name__}.{key}", value) for key, value in vars(obj).items())
    elif isinstance(obj, dict):
        yield from ((f"{name}[{key!r:.40}]", value) for key, value in obj.items())
    elif isinstance(obj, list | tuple | set):
        yield from ((f"an item of {name}", item) for item in obj)
    elif isinstance(obj, type):
        yield from ((f"{obj.__name__}.{key}", value) for key, value in vars(obj).items())
        yield from ((base.__name__, base) for base in obj.__bases__)
    elif not isinstance(obj, ModuleType):
        yield from ((f"{name}.{key}", value) for key, value in getattr(obj, "__dict__", {}).items())
        yield name, type(obj)
        yield from ((f"a part of {name}", part) for part in gc.get_referents(obj))  # as of a partial
