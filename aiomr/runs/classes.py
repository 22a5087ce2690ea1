"""The class table: values name their classes by id, so that a file stores each class only once.

A job's classes exist only as cloudpickled definitions. A writer stores `table.export()` ahead of the values
that it encoded with `table`, and a reader calls `adopt` before it decodes them.
"""

import copyreg
import pickle
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import xxhash

from aiomr.errors import DataError
from aiomr.runs.column_names import ColumnNames
from aiomr.runs.limits import MAX_COLUMN_LISTS, Corrupt, too_many_column_lists
from aiomr.version import THIS_PYTHON

if TYPE_CHECKING:
    from aiomr.runs.foreign_code import ForeignLoader

ID_SIZE = 8
MAX_CLASSES = 256  # Beyond this (a job that makes classes in a loop), each value carries its own class.
PICKLED, NAMED_TUPLE, DATACLASS = range(3)


class Definition(NamedTuple):
    tracking_id: str  # cloudpickle's name for a class that it ships by value; empty for an importable one.
    pickled: bytes


_reading: ContextVar["ClassTable | None"] = ContextVar("reading", default=None)  # For `class_by_id`.


class ClassTable:
    """The classes and column names of the values in one run or file. `len` grows when `export` would change.

    `python` is the version of Python that wrote the values, or empty if that is not known.
    """

    def __init__(self, python: str = THIS_PYTHON) -> None:
        self._python = python
        self._foreign: ForeignLoader | None = None
        self.described: dict[type, tuple[int, bytes]] = {}
        self._named: dict[type, tuple[bytes, Definition]] = {}
        self._column_ids: dict[ColumnNames, bytes] = {}
        self._resolved: dict[bytes, Any] = {}
        self._definitions: dict[bytes, Definition] = {}
        self._dump: Callable[[Any, Callable[[type], bytes]], bytes] | None = None

    def __len__(self) -> int:
        return len(self._definitions)

    @property
    def python(self) -> str:
        """The version that wrote the values, as far as is known by now."""
        return self._foreign.python if self._foreign else self._python

    def export(self) -> bytes:
        return pickle.dumps([(id, *definition) for id, definition in sorted(self._definitions.items())], 5)

    def adopt(self, exported: bytes) -> None:
        for id, *definition in pickle.loads(exported):
            self._definitions.setdefault(id, Definition(*definition))

    def describe(self, cls: type) -> tuple[int, bytes]:
        """The form in which to write instances of `cls` and, unless that is PICKLED, its id."""
        if cls not in self.described:
            form = _form(cls)
            id = b"" if form == PICKLED else self.name(cls, even_if_importable=True)
            if len(self.described) >= 4 * MAX_CLASSES:
                self.described.clear()
            self.described[cls] = (form if id else PICKLED), id
        return self.described[cls]

    def name(self, cls: type, even_if_importable: bool = False) -> bytes:
        """The id of a class, which is exported from now on. Empty if pickle is to write the class itself."""
        if cls not in self._named:
            if len(self._definitions) - len(self._column_ids) >= MAX_CLASSES:
                return b""
            self._named[cls] = _define(cls)
        id, definition = self._named[cls]
        if not definition.tracking_id and not even_if_importable:
            return b""
        self._definitions.setdefault(id, definition)
        return id

    def column_id(self, names: ColumnNames) -> bytes:
        """The id of these names, which are exported from now on."""
        if names not in self._column_ids:
            if len(self._column_ids) >= MAX_COLUMN_LISTS:
                raise too_many_column_lists()
            self._column_ids[names] = names.id
            self._definitions[names.id], self._resolved[names.id] = Definition("", pickle.dumps(names)), names
        return self._column_ids[names]

    def resolve(self, id: bytes) -> Any:
        """The class or the names with this id. It prefers the class that this process already holds."""
        if id not in self._resolved:
            from aiomr.runs.value_pickler import held_class

            if id not in self._definitions:
                raise _not_stored()
            tracking_id, pickled = self._definitions[id]
            self._resolved[id] = held_class(tracking_id) or self.loads(pickled)
        return self._resolved[id]

    def loads(self, pickled: bytes) -> Any:
        token = _reading.set(self)
        try:
            if self._python == THIS_PYTHON or b"CodeType" not in pickled:
                return pickle.loads(pickled)
            if self._foreign is None:
                from aiomr.runs.foreign_code import ForeignLoader

                self._foreign = ForeignLoader(self._python)
            return self._foreign.loads(pickled)
        finally:
            _reading.reset(token)

    def dumps(self, value: Any) -> bytes:
        if self._dump is None:
            from aiomr.runs.value_pickler import Dumper

            self._dump = Dumper(class_by_id)
        return self._dump(value, self.name)


def _define(cls: type) -> tuple[bytes, Definition]:
    from aiomr.runs.value_pickler import define

    try:
        definition = Definition(*define(cls))
    except Exception as error:
        raise _unpicklable(cls, error) from error
    return xxhash.xxh3_64_digest(definition.tracking_id.encode() or definition.pickled), definition


def class_by_id(id: bytes) -> Any:
    """Stored pickles call this by name. It looks in the table that is loading the pickle."""
    if (classes := _reading.get()) is None:
        raise _not_stored()
    return classes.resolve(id)


def _not_stored() -> Corrupt:
    return Corrupt("A value names a class that was not stored with it.")


def dumps(value: Any, classes: ClassTable | None) -> bytes:
    """Pickle a value. With no table, it carries its own classes."""
    try:
        if classes is not None:
            return classes.dumps(value)
        import cloudpickle

        return bytes(cloudpickle.dumps(value, 5))
    except (DataError, MemoryError):
        raise
    except Exception as error:
        raise _unpicklable(type(value), error) from error


def loads(pickled: bytes, classes: ClassTable | None) -> Any:
    return pickle.loads(pickled) if classes is None else classes.loads(pickled)


def _unpicklable(cls: type, error: Exception) -> DataError:
    return DataError(
        f"A value of type {cls.__name__} cannot be pickled: {error}",
        "Yield plain data: no open file, lock or generator (use list(...)), and not nested hundreds deep.",
    )


def _form(cls: Any) -> int:
    """Whether an instance is no more than its fields, which are quicker to write without pickle."""
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs_ex__")
    if cls in copyreg.dispatch_table or any(
        getattr(cls, h, None) is not getattr(object, h, None) for h in hooks
    ):
        return PICKLED
    if issubclass(cls, tuple):
        return NAMED_TUPLE if hasattr(cls, "_fields") and not cls.__dictoffset__ else PICKLED
    has_slots = any(getattr(base, "__slots__", ()) for base in cls.__mro__) or not cls.__dictoffset__
    is_simple = cls.__new__ is object.__new__ and not has_slots
    return DATACLASS if is_simple and hasattr(cls, "__dataclass_fields__") else PICKLED
