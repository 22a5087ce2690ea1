"""A description of the public surface, as plain data that two releases can be compared by."""

import inspect
import json
import re
import urllib.request

from typer.main import get_command

import aiomr
from aiomr.cli.app import make_app
from aiomr.job import Task


def python_names():
    names = {name: _describe(getattr(aiomr, name)) for name in aiomr.__all__}
    return names | {"Job.task": _describe(Task) | {"attributes": _public(vars(Task("map", 0, 0, "w")))}}


def _describe(value):
    if inspect.isfunction(value):
        return {"async": inspect.iscoroutinefunction(value), "parameters": _parameters(value)}
    if not inspect.isclass(value):
        return {"value": repr(value)}
    protocols = ["__init__", "__iter__", "__aiter__", "__await__", "__aenter__", "__aexit__"]
    inherited = dir(Exception) if issubclass(value, Exception) else ()
    members = {
        name: inspect.getattr_static(value, name)
        for name in dir(value)
        if name in protocols or not (name.startswith("_") or name in inherited)
    }
    return {
        "module": value.__module__,  # stored pickles name it
        "bases": [base.__name__ for base in value.__mro__[1:] if base.__name__ in aiomr.__all__],
        "members": {
            name: {"value": "property"} if isinstance(member, property) else _describe(member)
            for name, member in members.items()
            if not inspect.ismethoddescriptor(member)
        },
    }


def _parameters(function):
    described = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        described[parameter.name] = {
            "kind": parameter.kind.description,
            "default": "required" if parameter.default is parameter.empty else repr(parameter.default),
        }
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            described[parameter.name]["position"] = position
    return described


def _public(names):
    return sorted(name for name in names if not name.startswith("_"))


def commands(command=None, path="aiomr"):
    command = command or get_command(make_app())
    arguments = [param for param in command.params if param.param_type_name == "argument"]
    options = [param for param in command.params if param.param_type_name == "option"]
    found = {
        path: {
            "arguments": {
                str(position): {"count": argument.nargs, "required": argument.required}
                for position, argument in enumerate(arguments)
            },
            "flags": {
                flag: {"takes a value": not option.is_flag, "default": repr(option.default)}
                for option in options
                for flag in (*option.opts, *option.secondary_opts)
            },
            "single-dash options": sorted(set(re.findall(r"^\s*(-\w+)", command.help or "", re.MULTILINE))),
        }
    }
    for name, subcommand in getattr(command, "commands", {}).items():
        found |= commands(subcommand, f"{path} {name}")
    return found


def stats():
    return sorted(aiomr.run(aiomr.Job(), [(1, 2)], inline=True).stats)


def json_fields(cluster, job_id):
    """What a running cluster reports, which must hold `aiomr://counts` and the job that wrote it."""
    dashboard, token = cluster.coordinator.wait_for(r"(http://\S+)/\?token=(\w+)").groups()

    def get(route):
        with urllib.request.urlopen(f"{dashboard}{route}?token={token}") as reply:
            return reply.read().decode()

    documents = {
        "status --json": cluster.json("status", job_id),
        "jobs --json": [job for job in cluster.json("jobs") if job["id"] == job_id],
        "workers --json": cluster.json("workers"),
        "fs ls --json": cluster.json("fs", "ls"),
        "fs df --json": cluster.json("fs", "df"),
        "fs fsck --json": cluster.json("fs", "fsck"),
        "/api/cluster": json.loads(get("/api/cluster")),
        "/api/jobs/ID": json.loads(get(f"/api/jobs/{job_id}")),
        "_SUCCESS": json.loads(cluster.run("fs", "cat", "counts/_SUCCESS").stdout),
    }
    fields = {name: sorted(set(_paths(document))) for name, document in documents.items()}
    return fields | {"/metrics": sorted(re.findall(r"^# TYPE (aiomr_.*)", get("/metrics"), re.MULTILINE))}


def _paths(value, path=""):
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _paths(item, f"{path}.{name}")
    elif isinstance(value, list) and value:
        for item in value:
            yield from _paths(item, f"{path}[]")
    else:
        yield path


def differences(released, current, path=""):
    """What `released` has that `current` lacks or has changed. Additions are no difference."""
    if isinstance(released, dict) and isinstance(current, dict):
        return [
            difference
            for name, item in released.items()
            for difference in (
                differences(item, current[name], f"{path}/{name}")
                if name in current
                else [f"{path}/{name} is gone"]
            )
        ]
    if isinstance(released, list) and isinstance(current, list):
        return [f"{path} has lost {item}" for item in released if item not in current]
    return [] if released == current else [f"{path} was {released!r}, and is {current!r}"]
