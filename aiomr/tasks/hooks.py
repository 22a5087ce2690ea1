"""Which of its forms each of a job's hooks has.

`Job` does not define `process_setup` or the batch and table hooks, since a job may have a helper of its own
under one of those names.
"""

import inspect
from collections.abc import Iterable, Iterator
from functools import partialmethod, singledispatchmethod
from types import CodeType
from typing import Any, NamedTuple

from aiomr.job import Job

MAP_HOOKS = "map", "map_batch", "map_table"
SETUP_AND_CLEANUP = "map_setup", "map_cleanup", "reduce_setup", "reduce_cleanup"
BATCH_SIZES = {"map_batch": 256, "map_table": 131_072, "reduce_table": 131_072}
CONCURRENCY = 16

_JOB_HOOKS = "__init__", "map", "combine", "reduce", "partition", *SETUP_AND_CLEANUP  # that `Job` has


class Hooks(NamedTuple):
    map: str  # one of MAP_HOOKS
    reduce: str | None  # "reduce" or "reduce_table"; None in a map-only job
    is_async: bool  # its map hook
    has_process_setup: bool

    @property
    def uses_tables(self) -> bool:
        return self.map == "map_table" or self.reduce == "reduce_table"


def hooks_of(job: Job) -> Hooks:
    map_hook = next(iter(map_hooks(job)), "map")
    reduce_hook = next(iter(reduce_hooks(job, map_hook)), None)
    callers = [*_JOB_HOOKS, map_hook, reduce_hook or "reduce"]
    return Hooks(
        map_hook, reduce_hook, is_async(getattr(job, map_hook)), _is_hook(job, "process_setup", callers)
    )


def map_hooks(job: Job) -> list[str]:
    """A valid job has one at most."""
    if has_own(job, "map"):
        return ["map", *(name for name in MAP_HOOKS[1:] if _is_hook(job, name, _JOB_HOOKS))]
    defined = [name for name in MAP_HOOKS[1:] if _is_hook(job, name, ())]
    return [name for name in defined if _is_hook(job, name, set(defined) - {name})] or defined


def reduce_hooks(job: Job, map_hook: str) -> list[str]:
    """A valid job has one at most."""
    has_table = _is_hook(job, "reduce_table", [*_JOB_HOOKS, map_hook])
    return ["reduce"] * (job.reduce is not None) + ["reduce_table"] * has_table


def has_own(job: Job, hook: str) -> bool:
    return getattr(getattr(job, hook), "__func__", None) is not getattr(Job, hook)


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def batch_size(job: Job, hook: str) -> Any:
    given = getattr(job, "batch_size", None)
    return BATCH_SIZES[hook] if given is None else given


def concurrency(job: Job) -> Any:
    given = getattr(job, "concurrency", None)
    return CONCURRENCY if given is None else given


def names_in(member: Any) -> Iterator[str]:
    """The attributes and globals that a function's code names."""
    code = getattr(inspect.unwrap(member), "__code__", None) if inspect.isfunction(member) else member
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from names_in(constant)


def _is_hook(job: Job, name: str, callers: Iterable[str]) -> bool:
    """Whether the job has such a method, and these others never call it, even by way of a helper."""
    member = inspect.getattr_static(job, name, None)
    if not (callable(member) or isinstance(member, classmethod | partialmethod | singledispatchmethod)):
        return False
    spaces = [vars(job), *map(vars, type(job).__mro__)]
    reached = list(callers)
    for caller in reached:
        for member in (space[caller] for space in spaces if caller in space):
            function = getattr(member, "__func__", member.fget if isinstance(member, property) else member)
            reached += set(names_in(function)).difference(reached)
    return name not in reached
