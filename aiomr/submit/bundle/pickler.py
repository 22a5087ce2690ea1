"""Pickles a job's program, and records the modules and source lines that must be shipped with it."""

import dis
import io
import linecache
import marshal
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

from aiomr.errors import UsageError
from aiomr.submit.bundle.local_modules import is_installed
from aiomr.tasks.spec import Program

# `from random import random` gives a method of a hidden generator, which must not be copied to every task.
_HIDDEN_GENERATORS = {"random": "_inst", "numpy.random.mtrand": "_rand"}
_MAX_SEARCHED = 100_000
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]


class ProgramPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """`reduce_side_data` returns a pickle reduction for an object shipped as side data, or else None."""

    def __init__(self, reduce_side_data: Callable[[Any], Any]) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self.modules: set[str] = set()  # those that unpickling or running the program may import
        self.source_lines: dict[str, list[str]] = {}
        self._reduce_side_data = reduce_side_data
        self._by_value: set[str] = set()
        self._latest: Any = None

    def pickle(self, program: Program) -> bytes:
        try:
            with self._job_file_by_value(program):
                self.dump(program)
        except UsageError:
            raise
        except Exception as error:
            name, what = type(program.job).__name__, _name_in(program, self._latest)
            raise UsageError(
                f"{name} cannot be sent to the workers: {what} is of type "
                f"{type(self._latest).__name__} ({error}).",
                "Create it in map_setup or reduce_setup. For a file, use a Path parameter and open it there.",
            ) from None
        return self._buffer.getvalue()

    def reducer_override(self, obj: Any) -> Any:
        self._latest = obj
        if isinstance(obj, CodeType):  # cloudpickle would drop its file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, ModuleType):
            self.modules.add(obj.__name__)
        elif isinstance(obj, FunctionType | type):
            self._note_definition(obj)
        elif isinstance(obj, MethodType | BuiltinMethodType):
            for module, attribute in _HIDDEN_GENERATORS.items():
                if module in sys.modules and obj.__self__ is getattr(sys.modules[module], attribute):
                    return resolve_name, (f"{module}:{attribute}.{obj.__name__}",)
        elif isinstance(obj, io.IOBase) and not isinstance(obj, io.StringIO | io.BytesIO):
            if obj is not sys.stdout and obj is not sys.stderr:
                raise TypeError("an open file cannot be pickled")
        elif reduction := self._reduce_side_data(obj):
            return reduction
        return super().reducer_override(obj)

    def _note_definition(self, definition: FunctionType | type) -> None:
        module = definition.__module__ or ""
        if module not in self._by_value:
            self.modules.add(module)
        if not isinstance(definition, FunctionType) or is_installed(file := definition.__code__.co_filename):
            return
        if file not in self.source_lines:
            self.source_lines[file] = linecache.getlines(file)
        for code in _code_in(definition.__code__):
            instructions = list(dis.get_instructions(code)) if _IMPORT_NAME in code.co_code[::2] else []
            operands = [step for step in instructions if step.opname != "EXTENDED_ARG"]
            for level, step in zip(operands, operands[2:], strict=False):
                if step.opcode == _IMPORT_NAME:
                    self.modules.add(module if level.argval else step.argval)

    @contextmanager
    def _job_file_by_value(self, program: Program) -> Iterator[None]:
        """The file that defines the job is a script, which workers must not run again."""
        module = sys.modules.get(type(program.job).__module__)
        if module is None or is_installed(getattr(module, "__file__", None) or ""):
            yield
            return
        self._by_value.add(module.__name__)
        if module.__name__ in cloudpickle.list_registry_pickle_by_value():
            yield
            return
        cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            cloudpickle.unregister_pickle_by_value(module)


def _code_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_in(constant)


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
            used = {
                used for code in _code_in(obj.__code__) for used in code.co_names
            } & obj.__globals__.keys()
            yield from ((f"the global {used}", obj.__globals__[used]) for used in sorted(used))
            for variable, cell in zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True):
                yield f"the variable {variable}", cell.cell_contents
    elif isinstance(obj, dict):
        yield from ((f"{name}[{key!r:.40}]", value) for key, value in obj.items())
    elif isinstance(obj, list | tuple | set):
        yield from ((f"an item of {name}", item) for item in obj)
    elif isinstance(obj, type):
        yield from ((f"{obj.__name__}.{key}", value) for key, value in vars(obj).items())
        yield from ((base.__name__, base) for base in obj.__bases__)
    elif hasattr(obj, "__dict__") and not isinstance(obj, ModuleType):
        yield from ((f"{name}.{key}", value) for key, value in vars(obj).items())
        yield name, type(obj)
