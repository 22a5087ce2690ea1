"""Pickles a class by value, so that it is rebuilt as it is and none of its own code runs again.

cloudpickle would drop `__slots__`, `__qualname__`, the order of attributes and much of an enum, and would
call the metaclass and `__init_subclass__` on an empty class. Stored pickles name this module's functions.
"""

import abc
import enum
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from cloudpickle.cloudpickle import (
    _DYNAMIC_CLASS_TRACKER_BY_CLASS,
    _DYNAMIC_CLASS_TRACKER_BY_ID,
    _get_or_create_tracker_id,
    _lookup_class_or_track,
)

# A method may lead back to an instance of its class, which needs these to be made or to be a dict's key.
_SET_FIRST = ("__new__", "__hash__", "__eq__", "__setstate__", "__dataclass_fields__")
# These count only when a class is created, or cannot be set afterwards.
_AT_CREATION = ("__module__", "__slots__", "__orig_bases__", "__dict__", "__class__", "__name__")
_NOT_SENT = ("_abc_impl", "__annotate_func__", "__annotations_cache__", "_value2member_map_")
_CONSTANTS = (str, int, float, bool, bytes, type(None))


class Call:
    """Pickles as a call, which is made as soon as its arguments have been loaded."""

    def __init__(self, function: Callable[..., object], *arguments: Any) -> None:
        self._reduction = function, arguments

    def __reduce__(self) -> Any:
        return self._reduction


def reduce_class(cls: type) -> Any:
    """For a class whose metaclass keeps all that it knows in the class's attributes."""
    attributes = {
        name: value
        for name, value in vars(cls).items()
        if name not in _NOT_SENT
        and not (isinstance(value, GetSetDescriptorType | MemberDescriptorType) and value.__objclass__ is cls)
    }
    if vars(cls).get("__annotate_func__") or vars(cls).get("__annotations_cache__"):
        attributes["__annotations__"] = _deferred_annotations(cls)
    namespace = {name: attributes.pop(name) for name in _AT_CREATION if name in attributes}
    # An imported base class may register its subclasses under a constant of theirs, such as a name.
    namespace |= {name: value for name, value in attributes.items() if type(value) in _CONSTANTS}
    namespace["__qualname__"] = cls.__qualname__
    order = sorted(attributes, key=lambda name: name not in _SET_FIRST)
    steps = [Call(set_attribute, cls, name, attributes[name]) for name in order]
    steps += (Call(abc.ABCMeta.register, base, subclass) for base, subclass in _registrations(cls))
    members = None
    if isinstance(cls, enum.EnumType):
        by_name: dict[str, Any] = dict(cls.__members__)
        namespace["_member_type_"] = cls._member_type_  # type: ignore[attr-defined]
        members = [(name, m._name_, m._value_, _data_of(m)) for name, m in by_name.items()]
        steps += (Call(set_member, member, vars(member)) for member in by_name.values())
    arguments = type(cls), cls.__name__, cls.__bases__, namespace, members, _get_or_create_tracker_id(cls)
    return make_class, arguments, (steps, list(attributes)), None, None, finish_class


def _deferred_annotations(cls: type) -> Any:
    """From Python 3.14 they are evaluated on first use, and may name what only a type checker imports."""
    try:
        return cls.__annotations__
    except NameError:
        annotationlib = import_module("annotationlib")
        return annotationlib.get_annotations(cls, format=annotationlib.Format.STRING)


def make_class(
    metaclass: type[type],
    name: str,
    bases: tuple[type, ...],
    namespace: dict[str, Any],
    members: list[tuple[str, str, Any, tuple[Any, ...]]] | None,
    tracking_id: str,
) -> Any:
    if (held := _DYNAMIC_CLASS_TRACKER_BY_ID.get(tracking_id)) is not None:
        return held
    with _without_subclass_hooks(bases):
        cls = type.__new__(metaclass, name, bases, namespace)
    if isinstance(cls, abc.ABCMeta):
        abc._abc_init(cls)  # type: ignore[attr-defined]
    if members is not None:
        _add_members(cls, members)
    return _lookup_class_or_track(tracking_id, cls)


def set_attribute(cls: type, name: str, value: Any) -> None:
    type.__setattr__(cls, name, value)


def set_member(member: enum.Enum, attributes: dict[str, Any]) -> None:
    vars(member).update(attributes)


def finish_class(cls: type, state: tuple[object, list[str]]) -> None:
    """Put the attributes back in the order of their definition."""
    for name in state[1]:
        if not name.startswith("__"):
            value = vars(cls)[name]
            type.__delattr__(cls, name)
            type.__setattr__(cls, name, value)


@contextmanager
def _without_subclass_hooks(bases: tuple[type, ...]) -> Iterator[None]:
    """Those of pickled classes have already run, and what they did is in the pickle."""
    hooks = {
        owner: vars(owner)["__init_subclass__"]
        for base in bases
        for owner in base.__mro__
        if "__init_subclass__" in vars(owner) and owner in _DYNAMIC_CLASS_TRACKER_BY_CLASS
    }
    for owner in hooks:
        type.__delattr__(owner, "__init_subclass__")
    try:
        yield
    finally:
        for owner, hook in hooks.items():
            type.__setattr__(owner, "__init_subclass__", hook)


def _registrations(cls: type) -> Iterator[tuple[type, type]]:
    """Each abstract class and its virtual subclass, where `cls` is one of the two."""
    if isinstance(cls, abc.ABCMeta):
        yield from ((cls, subclass) for subclass in _registered(cls))
    for module in filter(None, map(sys.modules.get, ("collections.abc", "numbers"))):
        for base in vars(module).values():
            if isinstance(base, abc.ABCMeta) and cls in _registered(base):
                yield base, cls


def _registered(base: type) -> list[type]:
    references = abc._get_dump(base)[0]  # type: ignore[attr-defined]
    return [subclass for reference in references if (subclass := reference()) is not None]


def _data_of(member: Any) -> tuple[Any, ...]:
    """The arguments that make the member's mixed-in data, such as its int or str."""
    kind = member._member_type_
    if hasattr(kind, "__getnewargs__"):
        return tuple(kind.__getnewargs__(member))
    return () if kind.__reduce__ is object.__reduce__ else tuple(kind.__reduce__(member)[1])


def _add_members(cls: Any, members: list[tuple[str, str, Any, tuple[Any, ...]]]) -> None:
    """Add enough for a member to be looked up while the rest of the enum is loading."""
    by_name: dict[str, Any] = {}
    by_value: dict[Any, Any] = {}
    for alias, name, value, data in members:
        if alias == name:
            member = by_name[name] = cls._member_type_.__new__(cls, *data)
            vars(member).update(_name_=name, _value_=value)
            with suppress(TypeError):  # an unhashable value is found by a search
                by_value[value] = member
        by_name[alias] = by_name[name]
    lookup = {
        "__new__": enum.Enum.__new__,
        "_member_map_": by_name,
        "_member_names_": [name for alias, name, _, _ in members if alias == name],
        "_value2member_map_": by_value,
    }
    for name, value in (by_name | lookup).items():
        type.__setattr__(cls, name, value)
