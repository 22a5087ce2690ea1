"""Commit messages, which say what each accepted attempt wrote, and the output that they add up to."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import msgspec

from aiomr.errors import DataError
from aiomr.storage import Output, Part
from aiomr.units import KiB, MiB

MAIN = ""  # the name of the main output, among those of the side outputs

_REWRITE_SIZE = 8 * MiB  # the least work that is worth a task
_FILE_WEIGHT = 64 * KiB
_REWRITES_PER_SLOT = 4


class Written(msgspec.Struct, array_like=True, omit_defaults=True):
    """One attempt's files of one output."""

    parts: list[Part]
    records: int = 0  # counted only for a side output
    is_placeholder: bool = False  # its one file is empty, and is published only if there is no other
    headless: bool = False
    partition_columns: dict[str, str] = {}
    columns: list[str] = []  # in the header of a CSV dataset's files
    schemas: list[str] = []  # the fingerprint of each Parquet file's
    summary: bytes = b""  # what the job's schema depends on
    is_dataset: bool = False


class _Rewrite(msgspec.Struct):
    """The work of one rewrite task."""

    summary: bytes
    parts: list[Part]


class Commit(NamedTuple):
    parts: list[Part]
    layout: dict[str, Any]  # for the manifest
    rewrites: list[bytes]  # if there are any, they must run before the parts can be published


def commit_message(outputs: dict[str, Written]) -> bytes:
    return msgspec.msgpack.encode(outputs) if outputs else b""


def written_by(message: bytes) -> dict[str, Written]:
    return msgspec.msgpack.decode(message, type=dict[str, Written]) if message else {}


def gather(messages: Iterable[bytes], rewritten: Sequence[bytes], input_types: bytes, slots: int) -> Commit:
    """`messages` are in task order, and `rewritten` are those of the rewrite tasks, once they have run."""
    outputs: dict[str, list[Written]] = defaultdict(list, {MAIN: []})
    for message in messages:
        for name, written in written_by(message).items():
            outputs[name].append(written)
    newer = {
        part.name: part for message in rewritten for part in msgspec.msgpack.decode(message, type=list[Part])
    }
    commit = Commit([], {}, [])
    for name, attempts in sorted(outputs.items()):
        attempts = [written for written in attempts if not written.is_placeholder] or attempts
        parts = [newer.get(part.name, part) for written in attempts for part in written.parts]
        commit.parts.extend(sorted(parts, key=lambda part: part.name[: part.name.rfind("/") + 1]))
        _require_one_header(attempts)
        described = _folders(attempts, parts)
        if name == MAIN:
            commit.layout.update(described)
        else:
            described |= {"headless": True} if any(written.headless for written in attempts) else {}
            records = sum(written.records for written in attempts)
            commit.layout.setdefault("side_outputs", {})[name] = {"records": records, **described}
        if attempts and attempts[0].summary and not rewritten:
            commit.rewrites.extend(_rewrites(attempts, input_types, slots))
    return commit


def rewrite(order: bytes, output: Output, input_types: bytes, on_progress: Callable[[], None]) -> bytes:
    """Write some parts again with the job's schema, and return the commit message of the new ones."""
    from aiomr.formats.parquet_writer import JobSchema

    work = msgspec.msgpack.decode(order, type=_Rewrite)
    schema, parts = JobSchema([work.summary], input_types), []
    for old in work.parts:
        with output.open_part(old) as source, output.write_part(old.name) as (new, target):
            schema.rewrite(source, target, on_progress)
        parts.append(new)
    return msgspec.msgpack.encode(parts)


def _require_one_header(attempts: list[Written]) -> None:
    """Other tools take a dataset's columns from one of its files, and drop or misplace the rest."""
    for written in attempts:
        if written.columns != attempts[0].columns:
            one, other = (
                f"{each.parts[0].name} has {each.columns!r:.200}" for each in (attempts[0], written)
            )
            raise DataError(
                f"The CSV files would have different columns: {one}, and {other}.",
                "Give every dict the same keys in the same order, or list them all in CSV(columns=[...]).",
            )


def _folders(attempts: list[Written], parts: list[Part]) -> dict[str, Any]:
    if not any(written.partition_columns for written in attempts):
        return {}
    from aiomr.formats import partitions

    if len(folders := {part.name.rpartition("/")[0] for part in parts}) > partitions.MAX_FOLDERS:
        raise partitions.too_many_folders(folders)
    types = reduce(partitions.merged_types, (written.partition_columns for written in attempts))
    return {"partition_columns": {column: kind or "str" for column, kind in types.items()}}


def _rewrites(attempts: list[Written], input_types: bytes, slots: int) -> list[bytes]:
    from aiomr.formats.parquet_writer import JobSchema

    schema = JobSchema((written.summary for written in attempts), input_types)
    files = (file for written in attempts for file in zip(written.parts, written.schemas, strict=True))
    parts = sorted(
        (part for part, found in files if found != schema.fingerprint), key=lambda part: -part.size
    )
    work = sum(part.size + _FILE_WEIGHT for part in parts)
    count = min(len(parts), _REWRITES_PER_SLOT * slots, -(-work // _REWRITE_SIZE))
    return [msgspec.msgpack.encode(_Rewrite(schema.summary, parts[at::count])) for at in range(count)]
