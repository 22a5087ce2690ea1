"""Fingerprints of code and values, which are the same in every process that holds the same things.

A value is taken apart as the job's pickler would take it apart. But the bytes of a pickle would not do, since
they depend on addresses, line numbers, the order of sets and which strings happen to be shared.
"""

import dataclasses
import io
import marshal
import pickle
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import suppress
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

import xxhash
from cloudpickle import cloudpickle as internals

from aiomr.runs.definition_pickler import DefinitionPickler
from aiomr.submit.bundle.bytecode import code_in, global_names, imported_by, looks_up_by_name, script_globals
from aiomr.submit.bundle.local_modules import is_installed

_SCALARS = frozenset((type(None), bool, int, float, complex, str, bytes, type(...)))
_MARSHAL_VERSION = 2  # the last that writes equal values alike, however they are shared or interned
# Attributes of a class that hold a line number, follow from its others, or are filled in as it is used.
_INCIDENTAL = frozenset(
    (
        "__annotate_func__",
        "__annotations__",
        "__annotations_cache__",
        "__firstlineno__",
        "__module__",
        "__slotnames__",
        "__static_attributes__",
        "_abc_impl",
        "_value2member_map_",
    )
)

_Parts = tuple[str, Iterable[Any]]  # a kind of thing, and the values that it is made of


def digest_of(*plain: Any) -> str:
    """For scalars, and for plain tuples and lists of them."""
    return xxhash.xxh3_128_hexdigest(marshal.dumps(plain, _MARSHAL_VERSION))


class Fingerprinter(DefinitionPickler):
    """An object that several values share counts in the first fingerprint, and later ones refer to it there.

    `is_side_data` picks the objects that are only listed, in `side_data`, for the caller to identify.
    """

    def __init__(self, by_value: Iterable[str], is_side_data: Callable[[Any], bool]) -> None:
        super().__init__(io.BytesIO(), by_value)
        self.modules: set[str] = set()  # from which something is taken by name
        self.names: set[str] = set()  # the attributes and globals that the user's code names
        self.classes: list[type] = []  # those that go by value
        self.orders: list[list[str]] = []  # of attributes and globals, which only reflection can see
        self.side_data: list[Any] = []
        self._is_side_data = is_side_data
        self._seen: MutableMapping[int, tuple[str, Any]] = {}  # each keeps its object, and so its id, alive
        self._is_ordering = False
        self._follows_lookups = True

    def stand_in(self, obj: Any, name: str) -> None:
        """Count this object by a name, since the caller fingerprints its contents."""
        self._seen[id(obj)] = name, obj

    def note_import(self, module: str) -> None:
        self.modules.add(module)

    def of(self, value: Any, label: str = "") -> str:
        """Raises whatever pickling the value would."""
        parts: list[Any]
        hasher, pending, count = xxhash.xxh3_128(), [value], 0
        while pending:
            obj = pending.pop()
            if type(obj) in _SCALARS:
                hasher.update(marshal.dumps(obj, _MARSHAL_VERSION))
                continue
            if type(obj) is pickle.PickleBuffer:
                kind, parts = "buffer", [xxhash.xxh3_128_digest(obj.raw())]
            elif type(obj) is tuple:
                kind, parts = "tuple", list(obj)
            elif id(obj) in self._seen:
                kind, parts = "again", [self._seen[id(obj)][0]]
            else:
                self._seen[id(obj)] = f"{label} {(count := count + 1)}", obj
                kind, found = self._parts(obj)
                parts = list(found)
            hasher.update(f"<{kind} {len(parts)}>".encode())
            if _SCALARS.issuperset(map(type, parts)):
                hasher.update(marshal.dumps(parts, _MARSHAL_VERSION))
            else:
                pending += reversed(parts)
        return hasher.hexdigest()

    def attributes(self, cls: type) -> dict[str, Any]:
        """What a class itself defines, by name."""
        own = {
            name: value
            for name, value in vars(cls).items()
            if name not in _INCIDENTAL
            and not (
                isinstance(value, GetSetDescriptorType | MemberDescriptorType) and value.__objclass__ is cls
            )
        }
        if dataclasses.is_dataclass(cls) and str(own.get("__doc__")).startswith(f"{cls.__name__}("):
            del own["__doc__"]  # generated, from the reprs of its defaults
        self.orders.append([*own, *_annotations(cls)])
        return dict(sorted((own | {"__annotations__": tuple(sorted(_annotations(cls).items()))}).items()))

    def goes_by_value(self, definition: type | FunctionType) -> bool:
        is_built_in = isinstance(definition, type) and (
            definition.__module__ == "builtins" or definition in internals._BUILTIN_TYPE_NAMES
        )
        return not is_built_in and not self._is_importable(definition)

    def _parts(self, obj: Any) -> _Parts:
        kind = type(obj)
        if kind is list:
            return "list", obj
        if kind is dict:
            return "dict", (item for pair in obj.items() for item in pair)
        if kind in (set, frozenset):
            return kind.__name__, self._in_order(obj)
        if kind is bytearray:
            return "bytearray", [bytes(obj)]
        if kind is CodeType:
            return "code", _code_parts(obj)
        if kind is FunctionType or issubclass(kind, type):
            return self._definition(obj)
        if self._is_side_data(obj):
            self.side_data.append(obj)
            return "side data", ()
        if issubclass(kind, set | frozenset) and kind.__reduce__ in (set.__reduce__, frozenset.__reduce__):
            return "set", (kind, frozenset(obj), obj.__getstate__())
        return self._reduced(obj)

    def _reduced(self, obj: Any) -> _Parts:
        if isinstance(obj, ModuleType):
            self.modules.add(obj.__name__)
        if (reduction := self.reducer_override(obj)) is NotImplemented:
            reduction = self.dispatch_table[type(obj)](obj)
        if isinstance(reduction, str):
            return "global", (internals._whichmodule(obj, reduction), reduction)
        return "object", (tuple(part) if isinstance(part, Iterator) else part for part in reduction)

    def _in_order(self, items: Iterable[Any]) -> list[Any]:
        """Sorted by quick fingerprints, which leave no trace."""

        def key(item: Any) -> str:
            self._seen = ChainMap({}, seen)
            return digest_of(item) if type(item) in _SCALARS else self.of(item)

        seen, was_ordering, side_data = self._seen, self._is_ordering, len(self.side_data)
        self._is_ordering = True
        try:
            return sorted(items, key=key)
        finally:
            self._seen, self._is_ordering = seen, was_ordering
            del self.side_data[side_data:]

    def _definition(self, definition: Any) -> _Parts:
        module = definition.__module__ or ""
        name = module_name(module), definition.__qualname__
        if not self.is_by_value(module):
            self.modules.add(module)
        if self._is_ordering or not self.goes_by_value(definition):
            return "global", name
        if not isinstance(definition, type):
            return "function", (name, *self._function_parts(definition))
        self.classes.append(definition)
        return "class", (name, type(definition), definition.__bases__, self.attributes(definition))

    def _function_parts(self, function: FunctionType) -> tuple[Any, ...]:
        variables, is_users = function.__globals__, not is_installed(function.__code__.co_filename)
        used: dict[str, Any] = {}
        for code in code_in(function.__code__):
            used |= {name: variables[name] for name in global_names(code) & variables.keys()}
            self.modules.update(imported_by(code, function.__module__))
            self.names.update(code.co_names if is_users else ())
            if is_users and self._follows_lookups and looks_up_by_name(code):
                used |= (reachable := self._picklable_globals(variables))
                self.orders.append(list(reachable))
        return (
            function.__name__,
            function.__doc__,
            function.__code__,
            function.__defaults__,
            function.__kwdefaults__,
            function.__closure__,
            tuple(_annotations(function).items()),
            vars(function),
            tuple(sorted(used.items())),
        )

    def _picklable_globals(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Really pickling them would give their classes random ids."""
        found = {}
        for name, value in script_globals(variables).items():
            with suppress(Exception):
                if not self._is_side_data(value):
                    trial = Fingerprinter(self._by_value, self._is_side_data)
                    trial._follows_lookups = False
                    trial.of(value)
                    found[name] = value
        return found


def module_name(name: str) -> str:
    """A job's file gets another name for each time that one process loads it."""
    return re.sub(r"^__job_+$", "__job__", name)


def _code_parts(code: CodeType) -> tuple[Any, ...]:
    return (
        code.co_name,
        code.co_code,
        code.co_exceptiontable,
        code.co_flags,
        code.co_argcount,
        code.co_posonlyargcount,
        code.co_kwonlyargcount,
        code.co_names,
        code.co_varnames,
        code.co_freevars,
        code.co_cellvars,
        code.co_consts,
    )


def _annotations(definition: Any) -> dict[str, Any]:
    """From Python 3.14 they are evaluated on first use, and may name what only a type checker imports."""
    try:
        return dict(definition.__annotations__)
    except (NameError, AttributeError):
        return {}
