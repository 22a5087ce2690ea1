"""Pickling values with cloudpickle. This module is imported only when a value first needs it."""

import io
from collections.abc import Callable
from typing import Any

import cloudpickle

# cloudpickle gives a class that it ships by value one id in every process, but has no public way to ask.
from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_CLASS, _DYNAMIC_CLASS_TRACKER_BY_ID

from aiomr.runs.definition_pickler import dumps


def define(cls: type) -> tuple[str, bytes]:
    """A class's tracking id, if it is shipped by value, and its pickle."""
    pickled = dumps(cls)
    return _DYNAMIC_CLASS_TRACKER_BY_CLASS.get(cls, ""), pickled


def held_class(tracking_id: str) -> type | None:
    """Unpickling would find this class too, but would overwrite its methods and attributes."""
    cls: type | None = _DYNAMIC_CLASS_TRACKER_BY_ID.get(tracking_id)
    return cls


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    id_of: Callable[[type], bytes]
    class_by_id: Callable[[bytes], type]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and (id := self.id_of(obj)):
            return self.class_by_id, (id,)
        return super().reducer_override(obj)


class Dumper:
    """Pickles one value after another, with classes by id. A pickler costs more to make than to use."""

    def __init__(self, class_by_id: Callable[[bytes], type]) -> None:
        self._class_by_id = class_by_id
        self._idle: tuple[_Pickler, io.BytesIO] | None = None

    def __call__(self, value: Any, id_of: Callable[[type], bytes]) -> bytes:
        (pickler, file), self._idle = self._idle or self._new(id_of), None
        pickler.dump(value)
        pickled = file.getvalue()
        if len(pickled) < 4096:  # A memo that has grown large stays slow to clear.
            pickler.clear_memo()
            pickler.globals_ref.clear()
            file.seek(0)
            file.truncate()
            self._idle = pickler, file
        return pickled

    def _new(self, id_of: Callable[[type], bytes]) -> tuple[_Pickler, io.BytesIO]:
        file = io.BytesIO()
        pickler = _Pickler(file, 5)
        pickler.id_of, pickler.class_by_id = id_of, self._class_by_id
        return pickler, file
