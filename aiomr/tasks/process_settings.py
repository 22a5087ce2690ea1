"""Applies the client's process-wide settings in a task process. `submit/bundle/` finds what they are."""

import logging
import os
import sys
import time
import warnings
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple

from aiomr.errors import DataError

Setting = tuple[Callable[..., object], tuple[Any, ...]]  # a function to call, and its arguments


def set_environment(changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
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

    decimal.setcontext(current)
    for name in "prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps":
        setattr(decimal.DefaultContext, name, getattr(default, name))


def register(module: str, registry: str, key: Any, value: Any) -> None:
    getattr(import_module(module), registry)[key] = value


def set_attribute(module: str, path: str, value: Any) -> None:
    """A container is refilled, since other modules may have imported it under its own name."""
    *owners, name = path.split(".")
    owner = reduce(getattr, owners, import_module(module))
    held = getattr(owner, name, None)
    if not isinstance(held, list | dict | set) or held.__class__ is not value.__class__:
        setattr(owner, name, value)
    elif isinstance(held, list):
        held[:] = value
    else:
        held.clear()
        held.update(value)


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
