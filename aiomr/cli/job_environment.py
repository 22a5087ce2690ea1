"""Moves a command into its job's environment, since loading the job's file imports the job's packages."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from aiomr.submit.job_target import split_target

if TYPE_CHECKING:
    from aiomr.packages.environments import LocalEnvironment

# Passes the environment's key to the new process. Building a local project may touch its files, so a key
# that was computed again could differ, and cause another build.
_ENTERED = "AIOMR_ENTERED"
_OPENS_BLOCK = re.compile(rb"^(\xef\xbb\xbf)?# /// script\s*$", re.MULTILINE)


def enter_environment(target: str, file: Path | None, quiet: bool = False) -> "LocalEnvironment | None":
    """`file` is that of --requirements. The same command, in another Python, may replace this process."""
    path = Path(split_target(target)[0])
    sources = [file] if file else []
    with suppress(OSError):  # loading the job reports it
        if path.suffix == ".py" and _OPENS_BLOCK.search(path.read_bytes()):
            sources.insert(0, path)
    if not sources:
        return None
    from aiomr.packages.environments import LocalEnvironment
    from aiomr.packages.requirements import Requirements

    if not (requirements := Requirements.read(sources)):
        return None
    if key := os.environ.pop(_ENTERED, ""):
        return LocalEnvironment.build(requirements, lambda _: None, key=key)
    environment = LocalEnvironment.find(
        requirements, lambda text: None if quiet else print(text, file=sys.stderr)
    )
    if python := environment.python:
        variables = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}
        os.execve(
            python, [str(python), "-P", "-m", "aiomr", *sys.argv[1:]], variables | {_ENTERED: environment.key}
        )
    return environment
