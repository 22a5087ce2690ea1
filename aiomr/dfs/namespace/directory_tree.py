"""The tree of directories and files. Each change is checked first, and then applied in full."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from aiomr.dfs import paths
from aiomr.dfs.namespace.records import ROOT, DirectoryRecord, EraseRecord, FileRecord, SaveRecord
from aiomr.dfs.paths import StorePath
from aiomr.dfs.protocol import Commit, Destination

Node = DirectoryRecord | FileRecord

_TOP = DirectoryRecord(ROOT, ROOT, "")


def path_error(code: int, path: StorePath, text: str = "") -> OSError:
    return OSError(code, text or os.strerror(code), paths.url_of(path))


class DirectoryTree:
    def __init__(
        self,
        nodes: Iterable[Node],
        write: Callable[[SaveRecord | EraseRecord], None],
        deleted: Callable[[FileRecord], None],
    ) -> None:
        """`deleted` is called for each file that is removed, and must replace its record."""
        self.files: dict[str, FileRecord] = {}
        self.bytes = 0
        self._children: dict[str, dict[str, Node]] = {ROOT: {}}
        self._write = write
        self._deleted = deleted
        for node in nodes:
            self._link(node)

    def find(self, path: StorePath) -> Node | None:
        node: Node | None = _TOP
        for name in path:
            node = self._children[node.id].get(name) if isinstance(node, DirectoryRecord) else None
        return node

    def children(self, node: Node | None) -> list[Node]:
        found = self._children[node.id] if isinstance(node, DirectoryRecord) else {}
        return [found[name] for name in sorted(found)]

    def walk(self, top: Node | None) -> Iterator[tuple[StorePath, Node]]:
        """All that lies below `top`, in order of path."""
        stack: list[tuple[StorePath, Node]] = [((c.name,), c) for c in reversed(self.children(top))]
        while stack:
            path, node = stack.pop()
            yield path, node
            stack += [((*path, child.name), child) for child in reversed(self.children(node))]

    def make_directories(self, path: StorePath, token: str) -> DirectoryRecord:
        """New directories take their ids from the token."""
        self._check_directories(path, may_make=True)
        directory = _TOP
        for depth, name in enumerate(path):
            child = self._children[directory.id].get(name)
            if not isinstance(child, DirectoryRecord):
                child = DirectoryRecord(f"{token}/{depth}", directory.id, name)
                self._save(child)
            directory = child
        return directory

    def check(self, destination: Destination) -> None:
        path = destination.path
        paths.check(path)
        if not path:
            raise path_error(errno.EEXIST, path, "The top of the store cannot be replaced")
        if path == (paths.TEMPORARY,):
            raise path_error(errno.EPERM, path, "That name is kept for temporary files")
        self._check_directories(path[:-1], destination.parents)
        if old := self.find(path):
            if not destination.replace:
                raise path_error(errno.EEXIST, path)
            if isinstance(old, DirectoryRecord) != destination.is_directory:
                raise path_error(errno.ENOTDIR if destination.is_directory else errno.EISDIR, path)

    def add(self, commit: Commit) -> list[FileRecord]:
        top = commit.destination.path
        self.check(commit.destination)
        _check_items(commit)
        self.remove(top)
        parents = {top[:-1]: self.make_directories(top[:-1], commit.token).id}
        files = []
        for number, item in enumerate(commit.items):
            path = top + item.path
            parent, name = parents[path[:-1]], path[-1]
            if item.file:
                files.append(
                    FileRecord(item.file, parent, name, item.size, commit.chunk_size, commit.written)
                )
                self._save(files[-1])
            else:
                parents[path] = f"{commit.token}+{number}"
                self._save(DirectoryRecord(parents[path], parent, name))
        return files

    def rename(
        self, source: StorePath, target: StorePath, may_replace: bool, parents: bool, token: str
    ) -> None:
        node = self.find(source)
        if node is None:
            raise path_error(errno.ENOENT, source)
        if source == target:
            return
        if target[: len(source)] == source:
            raise path_error(errno.EINVAL, source, "It would lie inside itself")
        if paths.in_temporary(source) != paths.in_temporary(target) or source == (paths.TEMPORARY,):
            raise path_error(errno.EXDEV, source, f"Nothing can be moved into or out of {paths.TEMPORARY}")
        self.check(Destination(target, isinstance(node, DirectoryRecord), parents, may_replace))
        if (old := self.find(target)) and self._children.get(old.id):
            raise path_error(errno.ENOTEMPTY, target)
        self.remove(target)
        parent = self.make_directories(target[:-1], token)
        del self._children[node.parent][node.name]
        self._save(replace(node, parent=parent.id, name=target[-1]))

    def remove(self, path: StorePath) -> None:
        """Remove a file or a whole tree, if it is there."""
        if not path:
            raise path_error(errno.EPERM, path, "The top of the store cannot be removed")
        if top := self.find(path):
            del self._children[top.parent][top.name]
            deleted = [top]
            for node in deleted:
                if isinstance(node, FileRecord):
                    self.bytes -= self.files.pop(node.id).size
                    self._deleted(node)
                else:
                    deleted += self._children.pop(node.id).values()
                    self._write(EraseRecord(node.id))

    def _check_directories(self, path: StorePath, may_make: bool) -> None:
        paths.check(path)
        directory = ROOT
        for depth, name in enumerate(path, 1):
            node = self._children[directory].get(name)
            if isinstance(node, FileRecord):
                raise path_error(errno.ENOTDIR, path[:depth])
            if node is None:
                if may_make:
                    return
                raise path_error(errno.ENOENT, path[:depth])
            directory = node.id

    def _save(self, node: Node) -> None:
        self._link(node)
        self._write(SaveRecord(node))

    def _link(self, node: Node) -> None:
        self._children.setdefault(node.parent, {})[node.name] = node
        if isinstance(node, DirectoryRecord):
            self._children.setdefault(node.id, {})
        else:
            self.bytes += 0 if node.id in self.files else node.size
            self.files[node.id] = node


def _check_items(commit: Commit) -> None:
    """The items must make one tree, whose top is what the destination says."""
    top = commit.destination.path
    is_directory: dict[StorePath, bool] = {}
    files = [item.file for item in commit.items if item.file]
    for item in commit.items:
        paths.check(top + item.path)
        if item.path in is_directory or (item.path and not is_directory.get(item.path[:-1])):
            raise path_error(errno.EINVAL, top + item.path, "It is named twice, or before its directory")
        is_directory[item.path] = item.file is None
    if is_directory.get(()) != commit.destination.is_directory or len(set(files)) != len(files):
        raise path_error(errno.EINVAL, top, "The upload is not one tree of distinct files")
