"""Checks that an output may be written or replaced, and the errors for when it cannot be published."""

from aiomr.errors import DataError
from aiomr.storage.backend import Backend
from aiomr.storage.manifest import PUBLISHING, SUCCESS, find


def require_no_conflict(backend: Backend, url: str, overwrite: bool) -> None:
    """Repeat, just before publishing, the check that was made when the job started."""
    if found := output_conflict(backend, url, overwrite):
        message, hint = found
        raise DataError(f"{message} It appeared or changed while the job ran.", hint)


def lost_part(url: str, name: str, size: int) -> DataError:
    return DataError(
        f"Cannot publish {url}: {name} is missing, or no longer has the {size:,} bytes that were written.",
        "Check that every worker sees the same storage there, and run the job again.",
    )


def output_conflict(backend: Backend, url: str, overwrite: bool) -> tuple[str, str] | None:
    """Why no output may be put at `url`, as a message and a hint. None, if one may."""
    elsewhere = "Choose another output, or move it away yourself."
    entry = backend.stat(url)
    if entry is None:
        return None
    if entry.kind != "directory":
        return f"The output {url} exists and is a {entry.kind}, not a directory.", elsewhere
    entries = backend.children(url)
    if not entries:
        return None
    manifests = [m for name in (SUCCESS, PUBLISHING) if (m := find(backend, entries, name))]
    if not manifests:
        return f"The output {url} exists, and aiomr does not overwrite what it did not write.", elsewhere
    ours = {SUCCESS, PUBLISHING}
    for manifest in manifests:
        ours.update(part["name"] for part in manifest["parts"])
        ours.update(manifest.get("replaces", ()))
    for entry in entries:
        if entry.name not in ours or entry.kind != "file":
            return f"The output {url} exists and holds {entry.name}, which aiomr did not write.", elsewhere
    if not overwrite:
        return f"The output {url} exists.", "Choose another, or replace it with --overwrite (overwrite=True)."
    return None
