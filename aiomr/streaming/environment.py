"""The environment variables that Hadoop gives a script."""

import os
import re
from pathlib import Path

from aiomr.formats import Piece
from aiomr.storage import is_local
from aiomr.streaming.settings import OLD_NAMES
from aiomr.tasks.context import TaskContext


def task_settings(task: TaskContext, directory: Path) -> dict[str, object]:
    spec = task._spec
    job = f"{int(spec.id, 16)}_0001"
    name = f"{job}_{task.kind[0]}_{task.index:06}"
    return {
        "mapreduce.job.id": f"job_{job}",
        "mapreduce.job.maps": len(spec.splits),
        "mapreduce.job.reduces": spec.reducers,
        "mapreduce.job.local.dir": directory,
        "mapreduce.task.id": f"task_{name}",
        "mapreduce.task.attempt.id": f"attempt_{name}_{task.attempt}",
        "mapreduce.task.ismap": str(task.kind == "map").lower(),
        "mapreduce.task.partition": task.index,
    }


def piece_settings(task: TaskContext, piece: Piece, home: str) -> dict[str, object]:
    """`home` is where the command was given."""
    name = task._spec.files[piece.file].file.name
    if is_local(name) and name != "-":
        name = os.path.normpath(os.path.join(home, name))
    return {
        "mapreduce.map.input.file": name,
        "mapreduce.map.input.start": piece.start,
        "mapreduce.map.input.length": piece.end - piece.start,
    }


def as_variables(settings: dict[str, object]) -> dict[str, str]:
    """Each setting under its present name and its old one."""
    old = {name: settings[new] for name, new in OLD_NAMES.items() if new in settings}
    return {re.sub("[^0-9A-Za-z]", "_", name): str(value) for name, value in (settings | old).items()}
