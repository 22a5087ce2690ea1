"""Validates a job's parameters, hooks and settings before it is submitted."""

import inspect
import re
from typing import Any

from aiomr.errors import UsageError
from aiomr.folds import Fold
from aiomr.formats import InputFormat, OutputFormat
from aiomr.formats.base import require_pyarrow
from aiomr.formats.parts import as_dataset
from aiomr.job import Job, parameters
from aiomr.tasks.hooks import (
    BATCH_SIZES,
    MAP_HOOKS,
    SETUP_AND_CLEANUP,
    Hooks,
    batch_size,
    concurrency,
    has_own,
    hooks_of,
    is_async,
    map_hooks,
    names_in,
    reduce_hooks,
)
from aiomr.tasks.spec import SKIPPED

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
# `Job` does not define these, since a job written for 0.1 may have helpers with the same names.
_NEWER_HOOKS = {"map_batch": "pairs", "map_table": "table", "reduce_table": "table", "process_setup": ""}
MAX_CONCURRENCY = 10_000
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
_JOB_ATTRIBUTES = [name for name in vars(Job) if not name.startswith("_")]
_NEWER_ATTRIBUTES = ("side_outputs",)  # a job written for 0.1 may have its own use for a similar name
MAX_SIDE_OUTPUTS = 100
_SIDE_NAME = re.compile(r"(?!aiomr-)[A-Za-z0-9][\w-]{0,99}", re.ASCII)
_RESERVED_SIDE_NAMES = SKIPPED, "success", "publishing", "delta_log", "metadata", "common_metadata"
_FOREIGN_HOOK_NAMES = {  # what mrjob and Hadoop call the hooks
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
    hooks = hooks_of(job)
    _check_misspellings(job, hooks)
    _check_forms(job, name, hooks)
    newer = [hook for hook in _NEWER_HOOKS if hook in hooks] + ["process_setup"] * hooks.has_process_setup
    for hook in *_HOOKS, *newer:
        _check_hook(job, name, hook, hooks)
    _check_types(job, name)
    _check_consistency(job, name, hooks)
    side_formats(job)


def side_formats(job: Job) -> dict[str, OutputFormat]:
    """The job's side outputs. A `side_outputs` that holds no output format is the job's own business."""
    declared, name = job.side_outputs, type(job).__name__
    if not isinstance(declared, dict) or not any(map(_is_output_format, declared.values())):
        return {}
    if len(declared) > MAX_SIDE_OUTPUTS:
        raise UsageError(
            f"{name} has more than {MAX_SIDE_OUTPUTS} side outputs.",
            "To divide records by a value, use Dataset(format, partition_by=[...]).",
        )
    for side, format in declared.items():
        if (
            not isinstance(side, str)
            or not _SIDE_NAME.fullmatch(side)
            or side.lower() in _RESERVED_SIDE_NAMES
        ):
            raise UsageError(
                f"{side!r:.80} cannot name a side output of {name}.",
                f"Use up to 100 letters, digits, _ and -, and none of: {', '.join(_RESERVED_SIDE_NAMES)}.",
            )
        if not isinstance(format, OutputFormat):
            raise UsageError(
                f"The side output {side!r} of {name} cannot be {format!r:.80}.",
                "Give an instance of an OutputFormat, with its brackets, such as JSONLines().",
            )
    return dict(declared)


def _is_output_format(value: Any) -> bool:
    return issubclass(value if isinstance(value, type) else type(value), OutputFormat)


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


def _check_forms(job: Job, name: str, hooks: Hooks) -> None:
    for found in map_hooks(job), reduce_hooks(job, hooks.map):
        if len(found) > 1:
            raise UsageError(
                f"{name} has both {found[0]} and {found[1]}, and a job has only one of them.",
                f"Remove one. If {found[1]} is a helper of your own, call it _{found[1]}.",
            )
    for hook in BATCH_SIZES.keys() & set(hooks):
        require_count(batch_size(job, hook), f"{name}.batch_size")
    if hooks.uses_tables:
        require_pyarrow(f"{name}.{'map_table' if hooks.map == 'map_table' else 'reduce_table'}")
    if hooks.is_async:
        require_count(concurrency(job), f"{name}.concurrency")
        if concurrency(job) > MAX_CONCURRENCY:
            raise UsageError(
                f"{name}.concurrency is over the limit of {MAX_CONCURRENCY:,}.", "It counts for each task."
            )


def _check_hook(job: Job, name: str, hook: str, hooks: Hooks) -> None:
    function, arguments = getattr(job, hook), (_HOOKS | _NEWER_HOOKS)[hook]
    if function is None and hook in _OPTIONAL_HOOKS:
        return
    if isinstance(function, Fold) and hook in ("combine", "reduce"):
        return
    hint = f"Write it as `def {hook}({', '.join(filter(None, ['self', arguments]))})`."
    if inspect.isbuiltin(function) or isinstance(function, Fold) or not callable(function):
        if hook in ("combine", "reduce"):
            hint += " Or use aiomr's Sum, Min or Max."
        raise UsageError(f"{name}.{hook} cannot be {function!r:.80}.", hint)
    is_setup = hook in (*SETUP_AND_CLEANUP, "process_setup")
    if is_async(function) and hook not in MAP_HOOKS[:2] and not (is_setup and hooks.is_async):
        reason = "the job's map is not" if is_setup else "only map and map_batch can be"
        raise UsageError(f"{name}.{hook} is async, but {reason}.", hint)
    try:
        inspect.signature(function).bind(*arguments.split())
    except (TypeError, ValueError):
        raise UsageError(f"{name}.{hook} does not take the right arguments.", hint) from None


def _check_types(job: Job, name: str) -> None:
    if isinstance(job.partition_by, str | list | tuple):
        raise UsageError(
            f"{name}.partition_by cannot be {job.partition_by!r:.80}: it is a number of key fields.",
            "For a folder for each value, set output_format = Dataset(format, partition_by=[...]).",
        )
    if as_dataset(job.input_format):
        raise UsageError(f"{name}.input_format cannot be a Dataset.", "Give the format that it wraps.")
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


def _check_consistency(job: Job, name: str, hooks: Hooks) -> None:
    if hooks.reduce is None:
        unused = [setting for setting in _SHUFFLE_SETTINGS if getattr(job, setting)]
        unused += [hook for hook in ("reduce_setup", "reduce_cleanup") if has_own(job, hook)]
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


def _check_misspellings(job: Job, hooks: Hooks) -> None:
    """Refuse a name that is close to one that the job leaves unset, unless the job's own code uses it."""
    owners = [owner for owner in reversed(type(job).__mro__) if owner not in (Job, object)]
    members = {name: value for owner in owners for name, value in vars(owner).items()} | vars(job)
    used = {name for owner in owners for value in vars(owner).values() for name in names_in(value)}
    is_new = hooks.map != "map" or hooks.is_async or hooks.uses_tables or hooks.has_process_setup
    known = [name for name in _JOB_ATTRIBUTES if name not in _NEWER_ATTRIBUTES]
    # The newer names count only where a job written for 0.1 is unlikely to have its own use for them.
    known += MAP_HOOKS[1:] * (hooks.map == "map" and not has_own(job, "map"))
    known += ["reduce_table"] * (not hooks.reduce) + ["process_setup", "batch_size", "concurrency"] * is_new
    for name, value in members.items():
        if name in used or name in _JOB_ATTRIBUTES or name.startswith("_"):
            continue
        if name in ("task_cpus", "task_gpus") and is_new:
            raise UsageError(
                f"{type(job).__name__} has {name}, which is not a setting of the job.",
                f"Give --{name.replace('_', '-')} to aiomr submit, or {name}= to run().",
            )
        intended = _intended_name(name, callable(value), known)
        if intended and intended not in members:
            raise UsageError(
                f"{type(job).__name__} has {name}, which nothing uses. Did you mean {intended}?",
                f"Rename it. If it is your own, call it _{name}.",
            )


def _intended_name(name: str, is_hook: bool, known: list[str]) -> str | None:
    from difflib import get_close_matches

    if is_hook and name in _FOREIGN_HOOK_NAMES:
        return _FOREIGN_HOOK_NAMES[name]
    candidates = [other for other in known if (other in _HOOKS or other in _NEWER_HOOKS) == is_hook]
    return next(iter(get_close_matches(name.lower(), candidates, 1, cutoff=0.82)), None)
