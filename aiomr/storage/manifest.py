"""The manifest, `_SUCCESS`, which says which job wrote an output and lists its parts."""

import errno
import json
from collections.abc import Sequence
from typing import Any

import msgspec

from aiomr import strict_json
from aiomr.errors import DataError
from aiomr.storage.backend import Backend, Entry, join
from aiomr.storage.committer import CommitMessage

SUCCESS = "_SUCCESS"
PUBLISHING = "_PUBLISHING"  # a manifest that marks an output as incomplete while its parts arrive one by one
FORMAT_KEY = "aiomr_format"
FORMAT = 1
MAX_BYTES = 1 << 30  # a million splits and parts take a seventh of this

Manifest = dict[str, Any]


class Part(msgspec.Struct):
    name: str
    size: int


class _Required(msgspec.Struct):
    job: str
    parts: list[Part]


class Replaced(OSError):
    """A directory or its manifest was moved or replaced between being listed and being read."""

    def __init__(self, url: str) -> None:
        super().__init__(errno.ESTALE, "It was replaced while it was being listed", url)


def part_name(index: int) -> str:
    return f"part-{index:05d}"


def build(job_id: str, commit_messages: Sequence[CommitMessage], details: Manifest) -> Manifest:
    parts = [
        {"name": part_name(commit_message.index), "size": commit_message.size}
        for commit_message in commit_messages
    ]
    ours = {FORMAT_KEY: FORMAT, "job": job_id, "parts": parts}
    return ours | {key: value for key, value in details.items() if key not in ours}


def encode(manifest: Manifest) -> bytes:
    return strict_json.dumps(manifest).encode() + b"\n"


def load(backend: Backend, entry: Entry | None) -> Manifest | None:
    """The manifest in a file, or None if aiomr did not write it: Hadoop and Spark use the name too.

    A listing examines `_SUCCESS` before the parts. So if it is still in place now, they are its own.
    """
    if entry is None or entry.kind != "file" or not 0 < entry.size <= MAX_BYTES:
        return None
    try:
        with backend.open(entry.as_file()) as file:
            data = file.read()
    finally:
        if backend.stat(entry.url) != entry:
            raise Replaced(entry.url)
    if FORMAT_KEY.encode() not in data:
        return None
    try:
        manifest: Manifest = json.loads(data)
        if manifest[FORMAT_KEY] != FORMAT:
            raise DataError(
                f"{entry.url} has format {manifest[FORMAT_KEY]}, but this aiomr reads format {FORMAT}.",
                "Upgrade aiomr.",
            )
        msgspec.convert(manifest, _Required)
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise DataError(
            f"{entry.url} is damaged: {error}.",
            "Run the job that wrote it again, or delete this file to use the parts unchecked.",
        ) from None
    return manifest


def find(backend: Backend, entries: Sequence[Entry], name: str = SUCCESS) -> Manifest | None:
    """The manifest among a directory's entries."""
    return load(backend, next((entry for entry in entries if entry.name == name), None))


def is_published(backend: Backend, url: str, job_id: str) -> bool:
    try:
        manifest = load(backend, backend.stat(join(url, SUCCESS)))
    except Replaced:
        return is_published(backend, url, job_id)
    return manifest is not None and manifest["job"] == job_id


def checked(backend: Backend, url: str, entries: list[Entry]) -> tuple[Manifest | None, list[Entry]]:
    """A directory's manifest and the entries that count. Refuses an output that is not whole."""
    markers = [entry for entry in entries if entry.url.endswith((SUCCESS, PUBLISHING))]
    if manifest := find(backend, markers):
        parts = listed_parts(url, manifest, entries)
        return manifest, entries if backend.publishes_atomically else parts
    if find(backend, markers, PUBLISHING):
        raise DataError(
            f"{url} is an output that has not been published to the end.",
            "Wait for the job that writes it, or run that job again with --overwrite.",
        )
    return None, entries


def listed_parts(url: str, manifest: Manifest, entries: Sequence[Entry]) -> list[Entry]:
    """The parts in order, all of them present and of the recorded size."""
    present = {entry.name: entry for entry in entries if entry.kind == "file"}
    parts = []
    for part in manifest["parts"]:
        entry = present.get(part["name"])
        if entry is None or entry.size != part["size"]:
            fault = "is missing" if entry is None else f"has {entry.size:,} bytes, not {part['size']:,}"
            raise DataError(
                f"{url} is not the whole output that its {SUCCESS} describes: {part['name']} {fault}.",
                f"Run the job that wrote it again, or delete its {SUCCESS} to read what is there.",
            )
        parts.append(entry)
    return parts
