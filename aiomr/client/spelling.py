"""A hook or a setting under a wrong name would be ignored, and the job would give a wrong answer."""

import inspect
from collections.abc import Container, Iterator
from types import CodeType
from typing import Any

from aiomr.errors import UsageError
from aiomr.job import Job

_NAMES = [name for name in vars(Job) if not name.startswith("_")]
_ELSEWHERE = {  # what mrjob and Hadoop call the hooks
    "mapper": "map",
    "combiner": "combine",
    "reducer": "reduce",
    "partitioner": "partition",
    "setup": "map_setup",
    "cleanup": "map_cleanup",
    "mapper_init": "map_setup",
    "mapper_final": "map_cleanup",
    "reducer_init": "reduce_setup",
    "reducer_final": "reduce_cleanup",
}


def check_spelling(job: Job, hooks: Container[str]) -> None:
    """Refuse a name that is close to one that the job leaves unset, unless the job's own code uses it."""
    owners = [owner for owner in reversed(type(job).__mro__) if owner not in (Job, object)]
    members = {name: value for owner in owners for name, value in vars(owner).items()} | vars(job)
    used = {name for owner in owners for value in vars(owner).values() for name in _names_in(value)}
    for name, value in members.items():
        if name in used or name in _NAMES or name.startswith("_"):
            continue
        meant = _meant(name, callable(value), hooks)
        if meant and meant not in members:
            raise UsageError(
                f"{type(job).__name__} has {name}, which nothing uses. Did you mean {meant}?",
                f"Rename it. If it is your own, call it _{name}.",
            )


def _meant(name: str, is_hook: bool, hooks: Container[str]) -> str | None:
    from difflib import get_close_matches

    if is_hook and name in _ELSEWHERE:
        return _ELSEWHERE[name]
    candidates = [known for known in _NAMES if (known in hooks) == is_hook]
    return next(iter(get_close_matches(name.lower(), candidates, 1, cutoff=0.82)), None)


def _names_in(member: Any) -> Iterator[str]:
    code = getattr(inspect.unwrap(member), "__code__", None) if inspect.isfunction(member) else member
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from _names_in(constant)
