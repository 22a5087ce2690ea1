"""The manifest, `_SUCCESS`, which says which job wrote an output and lists its parts.

Version 2 has parts in folders, and side outputs. An output that needs neither is still written as version 1.
"""

import errno
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from aiomr import strict_json
from aiomr.errors import DataError
from aiomr.storage.backend import Backend, Entry, is_staging_area, join
from aiomr.storage.committer import Part

SUCCESS = "_SUCCESS"
PUBLISHING = "_PUBLISHING"  # a manifest that marks an output as incomplete while its parts arrive one by one
FORMAT_KEY = "aiomr_format"
FORMAT = 2
MAX_BYTES = 1 << 30  # a million splits and parts take a seventh of this

Manifest = dict[str, Any]


class _ListedPart(msgspec.Struct):
    name: str
    size: int


class _SideOutput(msgspec.Struct):
    records: int
    partition_columns: dict[str, str] = {}


class _Required(msgspec.Struct):
    job: str
    parts: list[_ListedPart]
    partition_columns: dict[str, str] = {}
    side_outputs: dict[str, _SideOutput] = {}


class Replaced(OSError):
    """A directory or its manifest was moved or replaced between being listed and being read."""

    def __init__(self, url: str) -> None:
        super().__init__(errno.ESTALE, "It was replaced while it was being listed", url)


def build(job_id: str, parts: Sequence[Part], details: Manifest) -> Manifest:
    listed = [
        {"name": part.name, "size": part.size} | ({"checksum": part.checksum} if part.checksum else {})
        for part in parts
    ]
    version = FORMAT if "side_outputs" in details or "partition_columns" in details else 1
    ours = {FORMAT_KEY: version, "job": job_id, "parts": listed}
    return ours | {key: value for key, value in details.items() if key not in ours}


def encode(manifest: Manifest) -> bytes:
    return strict_json.dumps(manifest).encode() + b"\n"


def side_folder(name: str) -> str:
    return f"_{name}"


def side_output_of(part_name: str) -> str | None:
    """The name of the side output that a part belongs to. None for the main output."""
    return part_name[1:].partition("/")[0] if part_name.startswith("_") else None


def partition_columns(manifest: Manifest, side: str | None) -> dict[str, str]:
    """The type of each column that the main output, or this side output, keeps in its folders' names."""
    described = manifest if side is None else manifest.get("side_outputs", {}).get(side, {})
    columns: dict[str, str] = described.get("partition_columns", {})
    return columns


def folders_of(names: Iterable[str]) -> list[str]:
    """Every folder that these parts lie in or below, each after its parent."""
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return sorted(folders)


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
        require_in_place(backend, entry)
    if FORMAT_KEY.encode() not in data:
        return None
    try:
        manifest: Manifest = json.loads(data)
        if manifest[FORMAT_KEY] not in range(1, FORMAT + 1):
            raise DataError(
                f"{entry.url} has format {manifest[FORMAT_KEY]}, but this aiomr reads up to format {FORMAT}.",
                "Upgrade aiomr.",
            )
        msgspec.convert(manifest, _Required)
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise DataError(
            f"{entry.url} is damaged: {error}.",
            "Run the job that wrote it again, or delete this file to use the parts unchecked.",
        ) from None
    return manifest


def require_in_place(backend: Backend, entry: Entry) -> None:
    if backend.stat(entry.url) != entry:
        raise Replaced(entry.url)


def named(entries: Iterable[Entry], name: str) -> Entry | None:
    return next((entry for entry in entries if entry.url.endswith(name) and entry.name == name), None)


def find_published(backend: Backend, url: str, entries: Sequence[Entry]) -> Manifest | None:
    """The manifest among a directory's entries. Refuses an output that is not yet whole."""
    if manifest := load(backend, named(entries, SUCCESS)):
        return manifest
    areas = [] if backend.publishes_atomically else filter(is_staging_area, entries)
    if any(backend.holds_files(area.url) for area in areas) or load(backend, named(entries, PUBLISHING)):
        raise DataError(
            f"{url} is an output that has not been published to the end.",
            "Wait for the job that writes it, or run that job again with --overwrite.",
        )
    return None


def contents(backend: Backend, url: str, entries: Sequence[Entry], names: Iterable[str]) -> dict[str, Entry]:
    """A directory's own `entries`, and those in the folders of these parts, by their path from `url`."""
    found = {entry.name: entry for entry in entries}
    folders = folders_of(names)
    listings = backend.for_each(backend.children, [join(url, folder) for folder in folders])
    for folder, listing in zip(folders, listings, strict=True):
        found |= {f"{folder}/{entry.name}": entry for entry in listing}
    return found


def require_part(url: str, part: Mapping[str, Any], entry: Entry | None) -> Entry:
    """The entry of a listed part, which must be present and of the recorded size."""
    if entry is None or entry.kind != "file":
        fault = "is missing"
    elif entry.size != part["size"]:
        fault = f"has {entry.size:,} bytes, not {part['size']:,}"
    else:
        return entry
    raise DataError(
        f"{url} is not the whole output that its {SUCCESS} describes: {part['name']} {fault}.",
        f"Run the job that wrote it again, or delete its {SUCCESS} to read what is there.",
    )
