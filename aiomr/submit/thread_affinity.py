"""Finds out whether pairs can be read only by the thread that made them, as an SQLite cursor's can.

This must be known beforehand: a generator that fails in another thread cannot be resumed in its own.
"""

import asyncio
import gc
import os
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

from aiomr.submit.bundle.bytecode import code_in
from aiomr.submit.bundle.local_modules import is_installed, is_users_module
from aiomr.submit.result_location import BaseResult

# The search runs on the user's event loop, so it is cut off after a few milliseconds.
MAX_OBJECTS = 5000
MAX_ITEMS = 100  # of each list, tuple, set or dict

_LEAVES = (str, bytes, int, float, os.PathLike, BaseResult, ModuleType, CodeType)


def is_bound_to_thread(source: object) -> bool:
    """Whether `source`, or the user's code that it runs, refers to an object that belongs to one thread."""
    bound: tuple[type, ...] = (threading.local, asyncio.Queue)
    if sqlite := sys.modules.get("_sqlite3"):
        bound += (sqlite.Connection, sqlite.Cursor)
    seen = {id(source): source}
    queue = deque([source])
    while queue:
        obj = queue.popleft()
        if issubclass(type(obj), bound):  # isinstance could run a proxy's code
            return True
        if len(seen) < MAX_OBJECTS and not issubclass(type(obj), _LEAVES):
            for referent in _referents(obj):
                if id(referent) not in seen:
                    seen[id(referent)] = referent
                    queue.append(referent)
    return False


def _referents(obj: Any) -> Iterable[object]:
    kind = type(obj)
    if kind in (list, tuple, set, frozenset, deque):
        return list(islice(obj, MAX_ITEMS))
    if kind is dict:
        return list(islice(obj.values(), MAX_ITEMS))
    if kind is FunctionType:
        return [obj.__closure__, obj.__defaults__, obj.__kwdefaults__, *_globals_used(obj)]
    if issubclass(kind, type):
        return [*vars(obj).values(), *obj.__bases__] if is_users_module(obj.__module__) else []
    return gc.get_referents(obj)[:MAX_OBJECTS]


def _globals_used(function: FunctionType) -> Iterator[object]:
    """What the user's own function names in its module, and in the user's other modules that it names."""
    if is_installed(function.__code__.co_filename):
        return
    names = {name for code in code_in(function.__code__) for name in code.co_names}
    for name in names:
        yield (value := function.__globals__.get(name, sys.modules.get(name)))
        if type(value) is ModuleType and is_users_module(value.__name__):
            yield from map(vars(value).get, names)
