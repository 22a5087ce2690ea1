"""The access that a new tree takes from the one that it replaces, so that an overwrite opens nothing up."""

from collections.abc import Iterable

from msgspec.structs import replace

from aiomr.dfs.access import Access
from aiomr.dfs.namespace.records import DirectoryRecord, FileRecord
from aiomr.dfs.paths import StorePath
from aiomr.protocol.users import User


class Inheritance:
    """Paths are relative to the tree's top."""

    def __init__(
        self, replaced: Iterable[tuple[StorePath, DirectoryRecord | FileRecord]], parent: Access, user: User
    ) -> None:
        self._user = user
        self._parent = parent
        self._directories: dict[StorePath, Access] = {}
        self._files: dict[StorePath, Access] = {}
        self._shared_by_files: dict[StorePath, Access] = {}  # what all the files of each directory allow
        for path, node in replaced:
            (self._files if isinstance(node, FileRecord) else self._directories)[path] = node.access
        for path, access in self._files.items():
            shared = self._shared_by_files.get(path[:-1], access)
            self._shared_by_files[path[:-1]] = replace(shared, mode=shared.mode & access.mode)

    def access(self, path: StorePath, is_directory: bool) -> Access:
        """From the same name, or for a file from the files beside it, or else from the nearest directory."""
        model = None if is_directory else self._files.get(path) or self._shared_by_files.get(path[:-1])
        above = (
            self._directories.get(path[:depth]) for depth in range(len(path) - (not is_directory), -1, -1)
        )
        return (model or next(filter(None, above), self._parent)).passed_on(self._user, is_directory)
