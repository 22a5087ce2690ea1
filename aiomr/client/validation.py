"""Refusing, before the start, a job whose settings make no sense."""

import inspect
from typing import Any

from aiomr.client.spelling import check_spelling
from aiomr.errors import UsageError
from aiomr.folds import Fold
from aiomr.formats import InputFormat, OutputFormat
from aiomr.job import Job, parameters

_HOOKS = {
    "map": "key, value",
    "combine": "key, values",
    "reduce": "key, values",
    "partition": "key, reducers",
    "map_setup": "",
    "map_cleanup": "",
    "reduce_setup": "",
    "reduce_cleanup": "",
}
_OPTIONAL_HOOKS = ("combine", "reduce", "partition")
_SHUFFLE_SETTINGS = (
    "combine",
    "partition",
    "partition_by",
    "group_by",
    "sort_values",
    "total_order",
    "reducers",
)
_CONFLICTS = [
    ("partition", "partition_by", "Both choose the reducer."),
    ("partition", "total_order", "Both choose the reducer."),
    ("sort_values", "combine", "A combiner would merge the values that are to be sorted."),
]


def validate(job: Job) -> None:
    if isinstance(job, type) and issubclass(job, Job):
        raise UsageError(f"{job.__name__} is a class.", f"Give an instance: {job.__name__}().")
    if inspect.iscoroutinefunction(job):
        raise UsageError(
            f"{job.__name__} is a workflow, not a job.",
            f"Inside `async with aiomr.connect() as client:`, write `await {job.__name__}(client, inputs)`.",
        )
    if not isinstance(job, Job):
        raise UsageError(f"{job!r:.80} is not a job.", "Give an instance of a subclass of aiomr.Job.")
    name = type(job).__name__
    _check_parameters(job, name)
    check_spelling(job, _HOOKS)
    for hook in _HOOKS:
        _check_hook(job, name, hook)
    _check_types(job, name)
    _check_agreement(job, name)


def require_count(value: Any, what: str, least: int = 1) -> None:
    if type(value) is not int or value < least:
        raise UsageError(f"{what} cannot be {value!r:.80}.", f"Give a whole number, {least} or more.")


def _check_parameters(job: Job, name: str) -> None:
    for parameter in parameters(type(job)):
        if parameter == "task":
            raise UsageError(
                f"{name} has a parameter called task, which aiomr sets.", "Give it another name."
            )
        if not hasattr(job, parameter):
            raise UsageError(
                f"{name} needs the parameter {parameter!r}.",
                f"Set it with -p {parameter}=VALUE, or as {name}({parameter}=...).",
            )


def _check_hook(job: Job, name: str, hook: str) -> None:
    function, arguments = getattr(job, hook), _HOOKS[hook]
    if function is None and hook in _OPTIONAL_HOOKS:
        return
    if isinstance(function, Fold) and hook in ("combine", "reduce"):
        return
    remedy = f"Write it as `def {hook}({', '.join(filter(None, ['self', arguments]))})`."
    if inspect.isbuiltin(function) or isinstance(function, Fold) or not callable(function):
        if hook in ("combine", "reduce"):
            remedy += " Or use aiomr's Sum, Min or Max."
        raise UsageError(f"{name}.{hook} cannot be {function!r:.80}.", remedy)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"{name}.{hook} is async, but hooks are plain functions.", remedy)
    try:
        inspect.signature(function).bind(*arguments.split())
    except (TypeError, ValueError):
        raise UsageError(f"{name}.{hook} does not take the right arguments.", remedy) from None


def _check_types(job: Job, name: str) -> None:
    for setting in "partition_by", "group_by", "reducers":
        if getattr(job, setting) is not None:
            require_count(getattr(job, setting), f"{name}.{setting}")
    for setting in "sort_values", "total_order":
        if not isinstance(getattr(job, setting), bool):
            raise UsageError(
                f"{name}.{setting} cannot be {getattr(job, setting)!r:.80}.", "Give True or False."
            )
    for setting, kind in ("input_format", InputFormat), ("output_format", OutputFormat):
        if (format := getattr(job, setting)) is not None and not isinstance(format, kind):
            raise UsageError(
                f"{name}.{setting} cannot be {format!r:.80}.",
                f"Give an instance of an {kind.__name__}, with its brackets, such as JSONLines().",
            )


def _check_agreement(job: Job, name: str) -> None:
    if job.reduce is None:
        unused = [setting for setting in _SHUFFLE_SETTINGS if getattr(job, setting)]
        unused += [hook for hook in ("reduce_setup", "reduce_cleanup") if _is_overridden(job, hook)]
        if unused:
            raise UsageError(
                f"{name} has {unused[0]} but no reduce, so nothing would be shuffled.",
                f"Define reduce (`reduce = Identity` passes every pair on), or remove {unused[0]}.",
            )
    for one, other, reason in _CONFLICTS:
        if getattr(job, one) and getattr(job, other):
            raise UsageError(f"{name} has both {one} and {other}. {reason}", "Remove one of them.")
    if job.group_by and job.partition_by and job.partition_by > job.group_by:
        raise UsageError(
            f"{name} has partition_by = {job.partition_by}, which would scatter the groups of group_by.",
            "Remove partition_by, which group_by implies.",
        )


def _is_overridden(job: Job, hook: str) -> bool:
    return getattr(getattr(job, hook), "__func__", None) is not getattr(Job, hook)
