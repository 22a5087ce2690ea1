"""Pickles what a file defines, by value: cloudpickle, and the parts of the standard library that it lacks.

It serves a job's program and the classes of its values. Stored pickles name this module's functions.
"""

import abc
import contextvars
import copy
import copyreg
import enum
import functools
import gc
import io
import linecache
import os
import re
import struct
import sys
import threading
import typing
import weakref
from collections.abc import Iterable
from pkgutil import resolve_name
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import cloudpickle
from cloudpickle import cloudpickle as internals

from aiomr.runs.class_pickler import reduce_class

T = TypeVar("T")

# `from random import random` gives a method of a hidden generator, which must not be copied to every task.
_HIDDEN_GENERATORS = {"random": "_inst", "numpy.random.mtrand": "_rand"}
_PLAIN_METACLASSES = (
    type,
    abc.ABCMeta,
    enum.EnumType,
    type(typing.Protocol),
    typing._TypedDictMeta,  # type: ignore[attr-defined]
)
_LOCK, _RLOCK = type(threading.Lock()), type(threading.RLock())
_CACHE = type(functools.cache(len))
_KEY_FUNCTION = type(functools.cmp_to_key(lambda a, b: 0))
_TYPE_ALIAS: Any = getattr(typing, "TypeAliasType", None)
_KNOWN_BY_IDENTITY = (object, _LOCK, _RLOCK, contextvars.ContextVar, threading.local)


class DefinitionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """The definitions of `__main__` go by value, and so do those of the modules named in `by_value`."""

    def __init__(self, file: Any, by_value: Iterable[str] = ()) -> None:
        super().__init__(file, 5)
        self._by_value = {"__main__", *by_value, *cloudpickle.list_registry_pickle_by_value()}

    def is_by_value(self, module: str) -> bool:
        return any(module == name or module.startswith(f"{name}.") for name in self._by_value)

    def note_import(self, module: str) -> None:
        """Called with the module of each object, other than a function or class, that is pickled by name."""

    def reducer_override(self, obj: Any) -> Any:
        kind: Any = type(obj)
        if issubclass(kind, type):
            return self._reduce_class(obj)
        if kind is FunctionType:
            return NotImplemented if self._is_importable(obj) else self._dynamic_function_reduce(obj)
        if kind is ModuleType and obj.__name__ != "__main__" and self.is_by_value(obj.__name__):
            contents = {name: value for name, value in vars(obj).items() if name != "__builtins__"}
            return internals.dynamic_subimport, (obj.__name__, contents)
        if kind is TypeVar and not self._is_importable(obj):
            return internals._make_typevar, internals._decompose_typevar(obj)
        if reduction := _reduce_process_object(obj) or self._reduce_sentinel(obj) or _reduce_opaque(obj):
            return reduction
        if kind in self.dispatch_table:
            return NotImplemented
        if kind.__reduce__ is BaseException.__reduce__ and not self._is_importable(kind):
            return make_exception, (kind, obj.args), vars(obj)  # its __init__ may take other arguments
        reduction = obj.__reduce_ex__(self.proto)
        return self._reduce_named(obj, reduction) if isinstance(reduction, str) else reduction

    def _is_importable(self, obj: Any, name: str | None = None) -> bool:
        found = internals._lookup_module_and_qualname(obj, name)
        return found is not None and not self.is_by_value(found[0].__name__)

    def _reduce_class(self, cls: type) -> Any:
        if self._is_importable(cls) or cls.__module__ == "builtins" or cls in internals._BUILTIN_TYPE_NAMES:
            return super().reducer_override(cls)
        if all(
            metaclass in (*_PLAIN_METACLASSES, object) or not self._is_importable(metaclass)
            for metaclass in type(cls).__mro__
        ):
            return reduce_class(cls)
        return internals._dynamic_class_reduce(cls)  # a library's metaclass must see the class being made

    def _reduce_named(self, obj: Any, name: str) -> Any:
        """An object that asks to be looked up by name, which works only in a module that is imported."""
        kind: Any = type(obj)
        if self._is_importable(obj, name):
            self.note_import(internals._whichmodule(obj, name))
            return name
        if kind is _CACHE:
            parameters = obj.cache_parameters()
            return make_cache, (obj.__wrapped__, parameters["maxsize"], parameters["typed"]), vars(obj)
        if kind in (typing.ParamSpec, typing.TypeVarTuple):
            return kind, (name,)
        if kind is _TYPE_ALIAS:
            return functools.partial(kind, type_params=obj.__type_params__), (name, obj.__value__)
        if kind is typing.NewType or not self._is_importable(kind):
            return copyreg._reconstructor, (kind, object, None), obj.__getstate__()  # type: ignore[attr-defined]
        if self.is_by_value(internals._whichmodule(obj, name) or "__main__"):
            raise TypeError("it can be pickled only as a name to import")
        return name

    def _reduce_sentinel(self, obj: Any) -> Any:
        """An object that is nothing but its identity stays that of the imported module that made it."""
        kind = type(obj)
        if kind in _KNOWN_BY_IDENTITY:
            modules = list(sys.modules.values())
        elif kind.__basicsize__ <= _Empty.__basicsize__ and not getattr(obj, "__dict__", None):
            modules = [sys.modules[kind.__module__]] if kind.__module__ in sys.modules else []
        else:
            return None
        for module in modules:
            if type(module) is ModuleType and id(obj) in map(id, list(vars(module).values())):
                for name, value in list(vars(module).items()):
                    if value is obj and not self.is_by_value(module.__name__) and _assigns(module, name):
                        return getattr, (module, name)
        return None


class _Empty:
    pass


def source_of(module: ModuleType) -> str:
    return "".join(linecache.getlines(vars(module).get("__file__") or ""))


def _assigns(module: ModuleType, name: str) -> bool:
    """Whether the module's own source makes this global, as opposed to importing it."""
    source = source_of(module)
    return bool(re.search(rf"^{re.escape(name)}\s*(:[^=\n]*)?=(?!\s*None\b)", source, re.MULTILINE))


def _reduce_process_object(obj: Any) -> Any:
    """An object of which each process has its own."""
    for name, value in ("os:environ", os.environ), ("sys:stdout", sys.stdout), ("sys:stderr", sys.stderr):
        if obj is value:
            return resolve_name, (name,)
    if type(obj) in (MethodType, BuiltinMethodType):
        for module, attribute in _HIDDEN_GENERATORS.items():
            if module in sys.modules and obj.__self__ is getattr(sys.modules[module], attribute):
                return resolve_name, (f"{module}:{attribute}.{obj.__name__}",)
    if (decimal := sys.modules.get("decimal")) and type(obj) is decimal.Context:
        return (decimal.getcontext, ()) if obj is decimal.getcontext() else None
    return None


def _reduce_opaque(obj: Any) -> Any:
    """An object that pickle refuses, but whose like can be made."""
    kind: Any = type(obj)
    if kind is _LOCK:
        if obj.locked():
            raise TypeError("it is held")
        return threading.Lock, ()
    if kind is _RLOCK:
        return threading.RLock, ()
    if kind is functools.partialmethod:
        return functools.partial(kind, **obj.keywords), (obj.func, *obj.args)
    if kind is struct.Struct:
        return kind, (obj.format,)
    if kind is _KEY_FUNCTION and obj.obj is None:
        return functools.cmp_to_key, tuple(item for item in gc.get_referents(obj) if item is not kind)
    if kind is contextvars.ContextVar:
        return make_context_var, (obj.name, contextvars.Context().run(_value_of, obj), _value_of(obj))
    if issubclass(kind, threading.local):
        return kind, (), vars(obj)
    if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
        items = list(obj.items())  # kept alive, since what holds them here may not be sent
        return kind, (), {"_kept_alive": items}, None, iter(items)
    return None


def _value_of(variable: contextvars.ContextVar[Any]) -> list[Any]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def make_context_var(name: str, default: list[Any], value: list[Any]) -> contextvars.ContextVar[Any]:
    variable = contextvars.ContextVar(name, default=default[0]) if default else contextvars.ContextVar(name)
    if value:
        variable.set(value[0])
    return variable


def make_cache(function: Any, maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(function)


def make_exception(cls: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    return cls.__new__(cls, *arguments)


def dumps(obj: Any) -> bytes:
    file = io.BytesIO()
    DefinitionPickler(file).dump(obj)
    return file.getvalue()


def deep_copy(obj: T) -> T:
    """Like `copy.deepcopy`, but the copy shares the objects that only this module's pickler can copy."""
    finder = _OpaqueFinder(io.BytesIO())
    finder.dump(obj)
    return copy.deepcopy(obj, finder.found)


class _OpaqueFinder(DefinitionPickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.found: dict[int, Any] = {}

    def reducer_override(self, obj: Any) -> Any:
        if obj is tuple:
            return NotImplemented
        if isinstance(obj, type | FunctionType | ModuleType | _CACHE) or type(obj) is object:
            is_shared = True
        else:
            is_shared = bool(_reduce_process_object(obj) or self._reduce_sentinel(obj) or _reduce_opaque(obj))
        if is_shared:
            self.found[id(obj)] = obj
            return tuple, ()
        return NotImplemented
