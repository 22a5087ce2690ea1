"""Unpickling what another version of Python wrote. This module is imported only when that may be so.

cloudpickle stores a job's own functions and methods as bytecode, which crashes any other version. So each
such function gets a stub for a body, which raises an error that names both versions. Objects keep their
fields, and the methods that `dataclass` and `namedtuple` had generated are generated again.
"""

import collections
import dataclasses
import io
import opcode
import pickle
from collections.abc import Callable
from functools import cache, partial
from types import CodeType, FunctionType
from typing import Any

from cloudpickle.cloudpickle import _builtin_type, _class_setstate

from aiomr.runs.class_pickler import finish_class
from aiomr.version import THIS_PYTHON

_HINT = "Use the Python that wrote the file, or have that Python store plain data or importable classes."
_STUB = """
def outer({cells}):
    def stub(*args, **kwargs):
        from aiomr.errors import DataError
        raise DataError({message!r}, {hint!r})
        [{cells}]
"""

_RESUMES = {151: "3.11 or 3.12", 149: "3.13", 128: "3.14 or later"}  # The opcode that starts all code.
_FORWARD_TESTS, _BACKWARD_TESTS = (114, 115, 128, 129), range(173, 177)  # 3.11's conditional jumps.
_INTRINSIC_CALLS = (173, 174)  # What two of those became in 3.12.
_RESIZED = (25, 93, 106, 107, 116, 171)  # These have different numbers of cache entries in 3.11 and 3.12.

_GENERATORS = ("__create_fn__.<locals>.", "namedtuple.<locals>.")


class ForeignLoader:
    """Loads the pickles of one file. `python` is the version that wrote it, or empty until that is known."""

    def __init__(self, python: str) -> None:
        self.python = python

    def loads(self, pickled: bytes) -> Any:
        unpickler = _Unpickler(io.BytesIO(pickled))
        unpickler.loader = self
        return unpickler.load()

    def builtin_type(self, name: str) -> Any:
        return self._code if name == "CodeType" else _builtin_type(name)

    def _code(self, *fields: Any) -> CodeType:
        """Takes CodeType's arguments. Merely constructing foreign code is unsafe."""
        bytecode, (file, name, qualname), cells = fields[6], fields[10:13], fields[16]
        self.python = self.python or other_python(bytecode)
        if not self.python:
            return CodeType(*fields)
        message = f"{qualname} was stored by Python {self.python}, and cannot run on Python {THIS_PYTHON}."
        source = _STUB.format(
            cells=", ".join(f"_{n}" for n in range(len(cells))), message=message, hint=_HINT
        )
        stub = _inner(_inner(compile(source, file, "exec")))
        return stub.replace(co_name=name, co_qualname=qualname)


class _Unpickler(pickle.Unpickler):
    loader: ForeignLoader

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if found is _builtin_type:
            return self.loader.builtin_type
        if module == "dataclasses" and name in ("Field", "_DataclassParams"):
            return _with_any_attributes(found)
        return partial(_finish_class, found) if found in (_class_setstate, finish_class) else found


@cache
def _with_any_attributes(cls: type) -> type:
    """Later versions of Python give these classes more slots."""
    return type(cls.__name__, (cls,), {"__module__": cls.__module__})


def _inner(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))


def other_python(bytecode: bytes) -> str:
    """The version that compiled this, for files that do not say. Empty if this Python can run it."""
    instructions = list(zip(bytecode[::2], bytecode[1::2], strict=True))
    resume = next((op for op, argument in instructions if op in _RESUMES and not argument), 0)
    if resume != opcode.opmap["RESUME"]:
        return _RESUMES.get(resume, "of an unknown version")
    similar = {"3.11": "3.12", "3.12": "3.11"}.get(THIS_PYTHON)
    if not _has_our_layout(instructions):
        return similar or "of an unknown version"
    return similar if similar and _by_reused_opcodes(instructions) == similar else ""


def _has_our_layout(instructions: list[tuple[int, int]]) -> bool:
    """Whether each opcode is known here, and is followed by as many cache entries as it has here."""
    sizes = opcode._inline_cache_entries  # type: ignore[attr-defined]
    known, expected = set(opcode.opmap.values()), 0
    for op, _ in instructions:
        if op not in known or (op == opcode.opmap["CACHE"]) != (expected > 0):
            return False
        if expected:
            expected -= 1
        else:
            expected = sizes.get(opcode.opname[op], 0) if isinstance(sizes, dict) else sizes[op]
    return not expected


def _by_reused_opcodes(instructions: list[tuple[int, int]]) -> str:
    """Tell 3.11 from 3.12 where the layout cannot, by the opcodes that end a `while` loop only in 3.11."""
    if any(op in _RESIZED for op, _ in instructions):
        return ""
    for at, (op, argument) in enumerate(instructions):
        if op in _BACKWARD_TESTS:
            is_long = instructions[at - 1][0] == opcode.EXTENDED_ARG
            if is_long or (argument <= at and instructions[at - argument][0] in _FORWARD_TESTS):
                return "3.11"
            if op in _INTRINSIC_CALLS:
                return "3.12"
    return ""


def _finish_class(set_state: Callable[[Any, Any], object], cls: Any, state: Any) -> Any:
    set_state(cls, state)
    if stubs := [name for name, member in vars(cls).items() if _is_stub_of_generated(name, member)]:
        fresh = _regenerated(cls)
        for name in fresh.keys() & stubs:
            setattr(cls, name, fresh[name])
    return cls


def _is_stub_of_generated(name: str, member: Any) -> bool:
    function = getattr(member, "__func__", member) if type(member) in (classmethod, staticmethod) else member
    if not isinstance(function, FunctionType) or _HINT not in function.__code__.co_consts:
        return False
    qualname = getattr(getattr(function, "__wrapped__", function), "__code__", function.__code__).co_qualname
    return qualname.startswith(_GENERATORS) or (name, qualname) == ("__new__", "<lambda>")


def _regenerated(cls: Any) -> dict[str, Any]:
    """The members of a new class that has the same fields and options."""
    if issubclass(cls, tuple) and "_fields" in vars(cls):
        defaults = cls._field_defaults.values()
        return dict(vars(collections.namedtuple(cls.__name__, cls._fields, rename=True, defaults=defaults)))
    if "__dataclass_params__" not in vars(cls):
        return {}
    fields = [
        (field.name, object, dataclasses.field(repr=field.repr, hash=field.hash, compare=field.compare))
        for field in dataclasses.fields(cls)
    ]
    options = {
        name: getattr(cls.__dataclass_params__, name) for name in ("eq", "order", "unsafe_hash", "frozen")
    }
    # `__init__` stays a stub, because it may depend on the class's own code, such as `__post_init__`.
    return dict(vars(dataclasses.make_dataclass(cls.__name__, fields, init=False, **options)))
