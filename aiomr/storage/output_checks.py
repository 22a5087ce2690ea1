"""Checks that an output may be written or replaced, and the errors for when it cannot be published."""

from aiomr.errors import DataError, UsageError
from aiomr.storage import manifest as manifests
from aiomr.storage.backend import Backend, Entry, is_staging_area
from aiomr.storage.manifest import PUBLISHING, SUCCESS

_ELSEWHERE = "Choose another output, or move it away yourself."


class OutputConflict(DataError):
    """Something lies at an output's path that the job may not replace."""


def older_files(backend: Backend, url: str, overwrite: bool) -> dict[str, Entry]:
    """The files that an output at `url` would replace, by their path in it. Raises OutputConflict."""
    entry = backend.stat(url)
    if entry is None:
        return {}
    if entry.kind != "directory":
        raise OutputConflict(f"The output {url} exists and is a {entry.kind}, not a directory.", _ELSEWHERE)
    entries = [e for e in backend.children(url) if backend.publishes_atomically or not is_staging_area(e)]
    if all(_is_empty_folder(backend, entry) for entry in entries):
        _require_permission(backend, url)
        return {}
    markers = (manifests.load(backend, manifests.named(entries, name)) for name in (SUCCESS, PUBLISHING))
    if not (found := list(filter(None, markers))):
        raise OutputConflict(
            f"The output {url} exists, and aiomr does not overwrite what it did not write.", _ELSEWHERE
        )
    ours = {SUCCESS, PUBLISHING}
    for manifest in found:
        ours.update(part["name"] for part in manifest["parts"])
        ours.update(manifest.get("replaces", ()))
    kinds = dict.fromkeys(manifests.folders_of(ours), "directory") | dict.fromkeys(ours, "file")
    contents = manifests.contents(backend, url, entries, ours)
    for name, entry in contents.items():
        if entry.kind != kinds.get(name) and not _is_empty_folder(backend, entry):
            raise OutputConflict(
                f"The output {url} exists and holds {name}, which aiomr did not write.", _ELSEWHERE
            )
    if not overwrite:
        raise OutputConflict(
            f"The output {url} exists.", "Choose another, or replace it with --overwrite (overwrite=True)."
        )
    _require_permission(backend, url)
    return {name: entry for name, entry in contents.items() if entry.kind == "file"}


def _require_permission(backend: Backend, url: str) -> None:
    try:
        backend.check_replacement(url)
    except PermissionError as error:
        raise OutputConflict(
            f"Cannot replace the output {url}: {error.strerror}.", "Choose another output, or ask its owner."
        ) from None


def _is_empty_folder(backend: Backend, entry: Entry) -> bool:
    """Whether it is an object store's folder with no object in it."""
    return (
        not backend.publishes_atomically and entry.kind == "directory" and not backend.holds_files(entry.url)
    )


def replaceable_files(backend: Backend, url: str, overwrite: bool) -> dict[str, Entry]:
    """Repeat, just before publishing, the check of `older_files` that was made when the job started."""
    try:
        return older_files(backend, url, overwrite)
    except OutputConflict as error:
        raise DataError(f"{error.message} It appeared or changed while the job ran.", error.hint) from None


def whole_bucket(url: str) -> UsageError:
    return UsageError(f"The output {url} is a whole bucket.", f"Name a directory in it, such as {url}/out.")


def written_by_another(url: str, file_url: str) -> DataError:
    return DataError(f"Cannot publish {url}: something else wrote {file_url} while the job ran.", _ELSEWHERE)


def lost_part(url: str, name: str, size: int) -> DataError:
    return DataError(
        f"Cannot publish {url}: {name} is missing, or no longer has the {size:,} bytes that were written.",
        "Check that every worker sees the same storage there, and run the job again.",
    )


def lost_staging_area(url: str, staging_area: str) -> DataError:
    return DataError(f"Cannot publish {url}: its staging area {staging_area} is gone.", "Run the job again.")
