"""Loads a job or a workflow from `JOB.py[:NAME]`, and sets its parameters from `-p NAME=VALUE`."""

import inspect
import json
import linecache
import os
import sys
import types
import typing
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from importlib.util import decode_source
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import msgspec

from aiomr.errors import UsageError
from aiomr.job import Job, parameters, refuse_unknown
from aiomr.submit.job_target import split_target
from aiomr.tasks.failures import user_traceback
from aiomr.tasks.inputs import Input

Workflow = Callable[[Any, list[str]], Awaitable[Any]]

_BOOLEANS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


class FileCopy(NamedTuple):
    """A job's file and its local modules, as they have been shipped to another host."""

    source: bytes
    modules: Path


def load(target: str, assignments: Sequence[str] = (), copy: FileCopy | None = None) -> Job | Workflow:
    path, name = split_target(target)
    module = run_file(Path(path), copy)
    selected = _select(module, path, name)
    texts = dict(map(_parse_assignment, assignments))
    if isinstance(selected, type):
        return _make_job(selected, texts)
    return _bind_workflow(selected, texts)


def run_file(path: Path, copy: FileCopy | None = None) -> types.ModuleType:
    """Like a script, the file may import its neighbours; unlike one, it is not `__main__`."""
    try:
        source = copy.source if copy else path.read_bytes()
    except OSError as error:
        hint = "Check the path. The job's file comes first, then its inputs."
        raise UsageError(f"Cannot read the job file {path}: {error.strerror}.", hint) from None
    name = "__job__"
    while name in sys.modules:
        name += "_"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = os.path.abspath(path)
    cloudpickle.register_pickle_by_value(module)  # no other process can import it
    sys.path.insert(0, str(copy.modules if copy else path.resolve().parent))
    if copy:  # with no mtime, these lines are never checked against the file
        lines = decode_source(source).splitlines(keepends=True)
        linecache.cache[module.__file__] = (0, None, lines, module.__file__)
    try:
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        detail = error if isinstance(error, UsageError) else user_traceback(error).rstrip()
        is_missing = isinstance(error, ModuleNotFoundError)
        hint = "If that is a package, install it, or name it in a PEP 723 block." if is_missing else ""
        raise UsageError(f"Cannot load {path}:\n{detail}", hint) from None
    return module


def _select(module: types.ModuleType, path: str, name: str) -> Any:
    usable = {
        name: value
        for name, value in vars(module).items()
        if (isinstance(value, type) and issubclass(value, Job) and value is not Job)
        or (inspect.iscoroutinefunction(value) and value.__module__ == module.__name__)
    }
    jobs = [name for name, value in usable.items() if isinstance(value, type) and not name.startswith("_")]
    jobs = [name for name in jobs if usable[name].__module__ == module.__name__] or jobs
    if name in usable or (not name and "main" in usable):
        return usable[name or "main"]
    main = getattr(module, "main", None)
    if name in ("", "main") and inspect.isfunction(main) and "client" in inspect.signature(main).parameters:
        raise UsageError(f"main in {path} is not async.", "Write `async def main(client, inputs):`.")
    if not jobs:
        raise UsageError(
            f"{path} has no job.", "Define a subclass of aiomr.Job, or `async def main(client, inputs)`."
        )
    if not name and len(jobs) == 1:
        return usable[jobs[0]]
    problem = f"{path} has no job called {name}." if name else f"{path} has several jobs."
    raise UsageError(problem, f"Name one, as in {path}:{jobs[0]}. It has: {', '.join(jobs)}.")


def _parse_assignment(assignment: str) -> tuple[str, str]:
    name, equals, text = assignment.partition("=")
    if not equals:
        raise UsageError(f"-p {assignment} has no value.", "Write -p NAME=VALUE.")
    return name.strip().replace("-", "_"), text


def _make_job(job_class: type[Job], texts: dict[str, str]) -> Job:
    known = parameters(job_class)
    refuse_unknown(texts, known, job_class.__name__)
    namespace: dict[str, Any] = {}
    for owner in reversed(job_class.__mro__):
        namespace |= vars(sys.modules[owner.__module__])
    values = {name: _convert(name, text, known[name], namespace) for name, text in texts.items()}
    for name, value in values.items():
        if isinstance(value, Input) and isinstance(default := getattr(job_class, name, None), Input):
            value.format, value.name = default.format, default.name
    try:
        inspect.signature(job_class).bind(**values)
    except TypeError as error:
        raise UsageError(
            f"Cannot create {job_class.__name__}: {error}.",
            "In place of __init__, annotate its parameters, as in `size: int`, and set them with -p.",
        ) from None
    try:
        return job_class(**values)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Cannot create {job_class.__name__}:\n{user_traceback(error).rstrip()}") from None


def _bind_workflow(main: Any, texts: dict[str, str]) -> Workflow:
    signature = inspect.signature(main)
    known = {name: p for name, p in signature.parameters.items() if p.kind is p.KEYWORD_ONLY}
    refuse_unknown(texts, known, main.__name__, "after a `*`, as in `main(client, inputs, *, size=3)`")
    values = {}
    for name, parameter in known.items():
        if name in texts:
            values[name] = _convert(name, texts[name], _type_of(parameter), main.__globals__)
        elif parameter.default is parameter.empty:
            raise UsageError(
                f"{main.__name__} needs the parameter {name!r}.", f"Set it with -p {name}=VALUE."
            )
    try:
        signature.bind("client", "inputs", **values)
    except TypeError:
        raise UsageError(
            f"{main.__name__} does not take the right arguments.",
            f"Write `async def {main.__name__}(client, inputs, *, name=default)`.",
        ) from None
    return partial(main, **values)


def _type_of(parameter: inspect.Parameter) -> Any:
    """Its annotation, or else the type of its default."""
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    if parameter.default is parameter.empty or parameter.default is None:
        return str
    return Path if isinstance(parameter.default, Path) else type(parameter.default)


def _convert(name: str, text: str, annotation: Any, namespace: dict[str, Any]) -> Any:
    kinds = _union_members(annotation, namespace)
    if type(None) in kinds:
        kinds.remove(type(None))
        if text.lower() in ("none", "null", ""):
            return None
    kind = kinds[0] if len(kinds) == 1 else None
    try:
        if kind in (str, int, float, Path):
            return kind(text)
        if kind is bool:
            return _BOOLEANS[text.lower()]
        if kind is Input:
            return Input(text)
        return _convert_json(json.loads(text), kind or Any)
    except msgspec.ValidationError as error:
        raise UsageError(
            f"The parameter {name} cannot be {text!r:.80}: {error}.", f"Give JSON that fits {kind}."
        ) from None
    except (ValueError, KeyError, TypeError, RecursionError):
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}.get(kind)  # type: ignore[arg-type]
        raise UsageError(
            f"The parameter {name} cannot be {text!r:.80}.",
            f"Give {wanted}." if wanted else f"""Give JSON, as in -p '{name}=["a", "b"]'.""",
        ) from None


def _convert_json(value: Any, kind: Any) -> Any:
    """Convert decoded JSON to the annotated type, such as a set. For an unknown class, leave it as it is."""

    def decode_path(wanted: type, item: Any) -> Path:
        if wanted is not Path:
            raise NotImplementedError
        return Path(item)

    try:
        return msgspec.convert(value, kind, str_keys=True, dec_hook=decode_path)
    except (NotImplementedError, TypeError, NameError):
        return value


def _union_members(annotation: Any, namespace: dict[str, Any]) -> list[Any]:
    """The members of a union annotation, or else the annotation alone."""
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, namespace)
        except NameError:  # imported only for type checkers
            return []
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return list(typing.get_args(annotation)) if is_union else [annotation]
