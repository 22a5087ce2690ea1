"""Tests whether this host sees the client's files that an attempt needs, before any of the job's code runs.

The client probes the workers that it knows of, but others may miss the probe, join later or lose a mount.
One worker cannot tell such a case from a file that has really gone, so it leaves that to the scheduler.
"""

from collections.abc import Iterator
from itertools import chain

from aiomr.protocol.model import Declined, Failure, TaskKind
from aiomr.storage import File, Output, is_local
from aiomr.storage.backend import changed
from aiomr.storage.backends.local import LocalBackend
from aiomr.tasks.failures import AttemptFailed, sendable
from aiomr.tasks.spec import JobSpec

MAX_FILES_SURVEYED = 10_000  # for one decline; the worker finds out about the others when it gets them

INSTALL_HINT = (
    "Name the job's packages in a PEP 723 block or with --requirements, or install them on the workers. "
    "If `aiomr up` started those, run it again."
)


def require_inputs(spec: JobSpec, index: int) -> None:
    """Decline this map task if it cannot read its split, together with the others that could not."""
    for piece in spec.splits[index]:
        file = spec.files[piece.file].file
        if obstacle := _obstacle(file):
            reason, error = obstacle
            scope = Declined(sendable(reason), maps=_as_ranges(sorted(_unreadable_splits(spec, index))))
            message = sendable(f"Reading {file.name} failed:\n{error}")
            raise AttemptFailed(Failure("declined", message, declined=scope))


def writers(spec: JobSpec) -> list[TaskKind]:
    """The kinds of task that touch the output."""
    maps: list[TaskKind] = ["map"] if not spec.reducers or spec.has_side_outputs else []
    reducers: list[TaskKind] = ["reduce"] if spec.reducers else []
    return [*maps, *reducers, "rewrite", "publish", "discard"]


def require_output(output: Output, kinds: list[TaskKind]) -> None:
    """Decline every task that touches the output, if this host cannot write to its staging directory."""
    if not output.is_writable_here():
        reason = sendable(f"cannot write to the staging directory of {output.url}")
        message = sendable(
            f"The staging directory of {output.url} has vanished, or has become read-only.\n"
            "Leave the hidden directory beside an output as it is while a job runs, and submit it again."
        )
        scope = Declined(reason, kinds=kinds)
        raise AttemptFailed(Failure("declined", message, declined=scope))


def missing_module(name: str, message: str, kind: TaskKind | None) -> Failure:
    """Decline the tasks of this kind, or all of the job's own if it could not even be loaded."""
    scope = Declined(sendable(f"has no module {name}"), [kind] if kind else ["map", "reduce"])
    return Failure("declined", f"{message}\n{INSTALL_HINT}", declined=scope)


def _obstacle(file: File) -> tuple[str, str] | None:
    """Why this worker cannot read the file, and the job's error if that is so for every worker."""
    if not is_local(file.url):
        return None
    backend = LocalBackend()
    try:
        entry = backend.stat(file.url)
        if entry is None or entry.kind != "file":
            return f"cannot see {file.url}", str(changed(file, "vanished"))
        if (entry.size, entry.version) != (file.size, file.version):
            return f"sees a different file at {file.url}", str(changed(file))
        backend.locate([file])
    except OSError as error:
        why = error.strerror or error
        return f"cannot read {file.url} ({why})", f"{why}.\nLet the workers' user read {file.url}."
    return None


def _unreadable_splits(spec: JobSpec, first: int) -> Iterator[int]:
    readable: dict[int, bool] = {}  # by file
    for index in chain(range(first, len(spec.splits)), range(first)):
        if len(readable) >= MAX_FILES_SURVEYED:
            return
        for piece in spec.splits[index]:
            if piece.file not in readable:
                readable[piece.file] = _obstacle(spec.files[piece.file].file) is None
            if not readable[piece.file]:
                yield index
                break


def _as_ranges(indexes: list[int]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for index in indexes:
        start = ranges.pop()[0] if ranges and ranges[-1][1] == index else index
        ranges.append((start, index + 1))
    return ranges
