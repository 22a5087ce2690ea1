"""What the dashboard and `aiomr status` say that a job was given."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aiomr.job import parameters
from aiomr.protocol.model import Description
from aiomr.submit.preparation import PreparedJob
from aiomr.tasks.failures import brief, sendable
from aiomr.tasks.inputs import Input

MAX_INPUTS = 10
MAX_PARAMETERS = 100

_SECRET = re.compile(
    r"secret|passw|credential|api_?key|(^|_)(token|auth)$|access_key|private_key", re.IGNORECASE
)


def describe_job(prepared: PreparedJob, is_pass: bool, cache_misses: str | None) -> Description:
    job, options = prepared.program.job, prepared.options
    destination = "temporary" if is_pass or options.output is None else None
    if options.is_printed and not is_pass:
        destination = "standard output"
    return new_description(
        [file.name for input in prepared.inputs for file in input.files],
        {name: getattr(job, name) for name in parameters(type(job))},
        destination or (prepared.destination.url if prepared.destination else ""),
        cache_misses,
    )


def new_description(
    inputs: list[str], values: Mapping[str, Any], destination: str, cache_misses: str | None = None
) -> Description:
    """The value of a parameter that is named like a secret is left out."""
    names = list(dict.fromkeys(inputs))
    shown = {
        name: "(hidden)" if _SECRET.search(name) else sendable(_shown(v))
        for name, v in list(values.items())[:MAX_PARAMETERS]
    }
    misses = cache_misses and sendable(cache_misses)
    return Description(
        list(map(sendable, names[:MAX_INPUTS])), len(names), shown, sendable(destination), misses
    )


def _shown(value: Any) -> str:
    source = value.path if isinstance(value, Input) else value
    return str(source) if isinstance(source, Path) else brief(source)
