"""Gives the classes of a job's file the same ids in every process.

Stored values name such a class by cloudpickle's tracking id, which is otherwise random. A value from the
cache would then belong to a copy of its class, and would equal no new one.
"""

import enum
import threading
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_CLASS, _DYNAMIC_CLASS_TRACKER_BY_ID

from aiomr.submit.cache.fingerprint import digest_of, module_name

_PREFIX = "cached-"
_lock = threading.Lock()


def assign_ids(classes: Iterable[type], fingerprint: Callable[[Any], str]) -> None:
    """A class that has been pickled already keeps its random id, since results may be using that."""
    taken: set[str] = set()
    with _lock:
        for cls in classes:
            id = _DYNAMIC_CLASS_TRACKER_BY_CLASS.get(cls)
            if id is None or id in taken:
                shape = _shape(cls, fingerprint)
                id = next(id for n in count() if (id := _PREFIX + digest_of(shape, n)) not in taken)
            taken.add(id)
            _DYNAMIC_CLASS_TRACKER_BY_CLASS[cls], _DYNAMIC_CLASS_TRACKER_BY_ID[id] = id, cls


def id_of(cls: type) -> str:
    return str(_DYNAMIC_CLASS_TRACKER_BY_CLASS.get(cls))


def _shape(cls: Any, fingerprint: Callable[[Any], str]) -> tuple[Any, ...]:
    """What must agree for one class to stand for another. A function may make many classes of one name."""
    if "<locals>" in cls.__qualname__:
        return (fingerprint(cls),)
    fields = [*getattr(cls, "_fields", ()), *getattr(cls, "__dataclass_fields__", ())]
    members = [(name, m.value) for name, m in cls.__members__.items()] if issubclass(cls, enum.Enum) else []
    names = [base.__qualname__ for base in cls.__mro__]
    return module_name(cls.__module__), names, fingerprint((fields, vars(cls).get("__slots__"), members))
