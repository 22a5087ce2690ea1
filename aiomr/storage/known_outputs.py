"""Checks the directories of an input against the manifests of the aiomr outputs that they lie in."""

from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

from aiomr.storage import manifest as manifests
from aiomr.storage.backend import Backend, Entry, join, split
from aiomr.storage.hive import is_hive_folder
from aiomr.storage.manifest import SUCCESS, Manifest


class _Folder(NamedTuple):
    """What a manifest says of one directory."""

    output: str
    parts: dict[str, Any]  # for each name in it, the manifest's entry of that part or of one below it
    partition_columns: dict[str, str]


class KnownOutputs:
    """Learns of each output as its directory is listed, and then knows what the folders in it must hold."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._folders: dict[str, _Folder] = {}  # by URL, with the final slash
        self._nested_manifests: list[Entry] = []

    def look_above(self, directory: str) -> None:
        """Learn of the output of which this directory is a Hive folder or a side output, if there is one."""
        url = directory.rstrip("/")
        while (name := split(url)[1]).startswith("_") or is_hive_folder(name):
            url = split(url)[0].rstrip("/")
            if not url or url.endswith(":"):  # nothing lies above it
                return
            with suppress(PermissionError):
                if self._backend.publishes_atomically:
                    self._learn(url, list(filter(None, [self._backend.stat(join(url, SUCCESS))])))
                else:
                    self._learn(url, self._backend.children(url))

    def checked(self, url: str, entries: list[Entry]) -> list[Entry]:
        """Those of a directory's entries that count. Refuses an output that is not whole."""
        self._learn(url, entries)
        if not (folder := self._folders.get(join(url, ""))):
            return entries
        present = {entry.name: entry for entry in entries}
        for name, part in folder.parts.items():
            if join(url, name) == join(folder.output, part["name"]):
                manifests.require_part(folder.output, part, present.get(name))
            elif not name.startswith("_") and (name not in present or present[name].kind != "directory"):
                manifests.require_part(folder.output, part, None)
        if self._backend.publishes_atomically:
            return entries
        return [entry for entry in entries if entry.name in folder.parts]

    def partition_columns(self, file_url: str) -> dict[str, str]:
        folder = self._folders.get(split(file_url)[0])
        return folder.partition_columns if folder else {}

    def require_unchanged(self) -> None:
        """Call when all is listed. An output of many folders may have been replaced in between."""
        for entry in self._nested_manifests:
            manifests.require_in_place(self._backend, entry)

    def _learn(self, url: str, entries: list[Entry]) -> None:
        if manifest := manifests.find_published(self._backend, url, entries):
            folders = _by_folder(manifest)
            for path, parts in folders.items():
                columns = manifests.partition_columns(manifest, manifests.side_output_of(path))
                self._folders[join(join(url, path), "")] = _Folder(url, parts, columns)
            if len(folders) > 1 and (entry := manifests.named(entries, SUCCESS)):
                self._nested_manifests.append(entry)


def _by_folder(manifest: Manifest) -> dict[str, dict[str, Any]]:
    folders: dict[str, dict[str, Any]] = defaultdict(dict, {"": {}})
    for part in manifest["parts"]:
        path = part["name"]
        while path:
            path, _, name = path.rpartition("/")
            folders[path].setdefault(name, part)
    return folders
