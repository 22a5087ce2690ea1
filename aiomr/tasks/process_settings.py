"""Applies the client's process-wide settings in a task process. `submit/bundle/` finds what they are."""

import logging
import os
import sys
import time
import warnings
from collections.abc import Callable
from enum import Enum
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple

from aiomr.errors import DataError

Setting = tuple[Callable[..., object], tuple[Any, ...]]  # a function to call, and its arguments

_pinned: set[str] = set()


def pin_variable(name: str, value: str) -> None:
    """Set it for this process, whatever the job's own program had set it to."""
    os.environ[name] = value
    _pinned.add(name)


def set_environment(changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
        if name in _pinned:
            continue
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in changes:
        time.tzset()


def extend_import_path(directories: list[str]) -> None:
    """These come before the worker's own packages, as they did on the client, but after shipped modules."""
    sys.path[1:1] = [directory for directory in directories if directory not in sys.path]


def set_locale(category: str, name: str) -> None:
    import locale

    try:
        locale.setlocale(getattr(locale, category), name)
    except locale.Error:
        raise DataError(
            f"The job's program set the locale {name} for {category}, and this worker does not have it.",
            "Install that locale on every worker, or do not set it before the job is submitted.",
        ) from None


def set_decimal_contexts(current: Any, default: Any) -> None:
    import decimal

    decimal.setcontext(current.copy())
    for name in "prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps":
        setattr(decimal.DefaultContext, name, getattr(default, name))


def call_setter(module: str, setter: str, value: Any, is_default: bool) -> None:
    """A default needs restoring only in a module that something has imported."""
    if module in sys.modules or not is_default:
        getattr(import_module(module), setter)(value)


def register(module: str, registry: str, key: Any, value: Any) -> None:
    getattr(import_module(module), registry)[key] = value


def set_attribute(module: str, path: str, value: Any) -> None:
    """A container or an object is refilled, since other modules may hold it under names of their own."""
    *owners, name = path.split(".")
    owner = reduce(getattr, owners, import_module(module))
    held: Any = getattr(owner, name, None)
    if held is value:
        return
    if type(held) is type(value) and isinstance(value, list | dict | set):
        held.clear()
        (held.extend if isinstance(value, list) else held.update)(value)
    elif type(held) is type(value) and type(value).__module__ != "builtins" and hasattr(value, "__dict__"):
        vars(held).update(vars(value))
    else:
        setattr(owner, name, value)


def add_missing(module: str, name: str, value: Any) -> None:
    _merge(getattr(import_module(module), name, None), value, set())


def _merge(held: Any, value: Any, seen: set[int]) -> None:
    """Give `held` the items and attributes of `value` that it lacks, at any depth."""
    if held is value or type(held) is not type(value) or id(held) in seen:
        return
    seen.add(id(held))
    if isinstance(value, list):
        held.extend(value[len(held) :])
    elif isinstance(value, set):
        held.update(filter(_equals_its_copy, value))
    elif isinstance(value, dict):
        for key in filter(_equals_its_copy, value):
            _merge(held.setdefault(key, value[key]), value[key], seen)
    elif type(value).__module__ != "builtins" and hasattr(value, "__dict__") and not isinstance(value, type):
        _merge(vars(held), vars(value), seen)


def _equals_its_copy(key: Any) -> bool:
    """An instance that equals only itself would be added a second time."""
    kind: Any = type(key)
    return kind.__eq__ is not object.__eq__ or callable(key) or isinstance(key, Enum | None)


class _CategoryByName(type):
    """Matches a class of warnings without importing its module, which the task may never need."""

    def __subclasscheck__(cls, category: type) -> bool:
        return any(f"{base.__module__}.{base.__qualname__}" == cls.__name__ for base in category.__mro__)


def set_warning_filters(filters: list[tuple[Any, ...]]) -> None:
    """A category is a built-in class, or else the full name of one."""
    warnings.resetwarnings()
    for action, message, category, module, line in filters:
        if isinstance(category, str):
            category = _CategoryByName(category, (Warning,), {})
        warnings.filters.append((action, message, category, module, line))  # type: ignore[attr-defined]


class LogDestination(NamedTuple):
    """A handler that writes to a file, or else to the attempt's output."""

    file: str | None
    encoding: str | None
    level: int
    formatter: logging.Formatter | None
    filters: list[Any]

    def handler(self) -> logging.Handler:
        handler: logging.Handler = logging.StreamHandler()
        if self.file and os.access(os.path.dirname(self.file), os.W_OK):
            handler = logging.FileHandler(self.file, "a", self.encoding, delay=True)
        handler.setLevel(self.level)
        handler.setFormatter(self.formatter)
        handler.filters = self.filters
        return handler


def set_logger(name: str, level: int, attributes: dict[str, Any], handlers: list[Any]) -> None:
    logger = logging.getLogger(name)
    logger.setLevel(level)
    vars(logger).update(attributes)
    logger.handlers = [item.handler() if isinstance(item, LogDestination) else item for item in handlers]
