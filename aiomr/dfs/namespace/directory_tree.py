"""The tree of directories and files. Each change is checked first, and then applied in full."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from aiomr.dfs import paths
from aiomr.dfs.access import OPEN_DIRECTORY, Access
from aiomr.dfs.namespace.inheritance import Inheritance
from aiomr.dfs.namespace.records import ROOT, DirectoryRecord, EraseRecord, FileRecord, SaveRecord
from aiomr.dfs.paths import StorePath
from aiomr.dfs.protocol import Commit, Destination, InheritAccess, Rename, SetAccess
from aiomr.protocol.users import User

Node = DirectoryRecord | FileRecord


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
        self._directories = {ROOT: DirectoryRecord(ROOT, ROOT, "")}
        self._children: dict[str, dict[str, Node]] = {ROOT: {}}
        self._write = write
        self._deleted = deleted
        for node in nodes:
            self._link(node)

    def find(self, path: StorePath) -> Node | None:
        along = self.along(path)
        return along[-1] if len(along) > len(path) else None

    def along(self, path: StorePath) -> list[Node]:
        """The top directory, and what each name of the path stands for, as far as that exists."""
        nodes: list[Node] = [self._directories[ROOT]]
        for name in path:
            if not (child := self._children.get(nodes[-1].id, {}).get(name)):
                break
            nodes.append(child)
        return nodes

    def path_of(self, node: Node) -> StorePath:
        return (*self.path_of(self._directories[node.parent]), node.name) if node.id != ROOT else ()

    def children(self, node: Node | None) -> list[Node]:
        found = self._children[node.id] if isinstance(node, DirectoryRecord) else {}
        return [found[name] for name in sorted(found)]

    def is_empty(self, node: Node) -> bool:
        return not self._children.get(node.id)

    def walk(
        self, top: Node | None, enters: Callable[[StorePath, DirectoryRecord], bool] = lambda *_: True
    ) -> Iterator[tuple[StorePath, Node]]:
        """All that lies below `top`, in order of path."""
        stack: list[tuple[StorePath, Node]] = [((c.name,), c) for c in reversed(self.children(top))]
        while stack:
            path, node = stack.pop()
            yield path, node
            if isinstance(node, DirectoryRecord) and enters(path, node):
                stack += [((*path, child.name), child) for child in reversed(self.children(node))]

    def tree(self, path: StorePath) -> list[tuple[StorePath, Node]]:
        """What lies at the path, as `()`, and all below it."""
        return [((), top), *self.walk(top)] if (top := self.find(path)) else []

    def make_directories(
        self, path: StorePath, token: str, user: User, like: StorePath | None = None
    ) -> DirectoryRecord:
        """New directories take their ids from the token."""
        self._check_directories(path, may_make=True)
        directory, model = self._directories[ROOT], like and self.find(like)
        for depth, name in enumerate(path):
            child = self._children[directory.id].get(name)
            if not isinstance(child, DirectoryRecord):
                access = _model(path, model or directory).passed_on(user, is_directory=True)
                self._save(child := DirectoryRecord(f"{token}/{depth}", directory.id, name, access))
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
            if not destination.replace and not destination.append:
                raise path_error(errno.EEXIST, path)
            if isinstance(old, DirectoryRecord) != destination.is_directory:
                raise path_error(errno.ENOTDIR if destination.is_directory else errno.EISDIR, path)

    def add(self, commit: Commit, user: User) -> list[FileRecord]:
        top = commit.destination.path
        self.check(commit.destination)
        check_items(commit)
        directory = self.make_directories(top[:-1], commit.token, user)
        inheritance = Inheritance(self.tree(top), _model(top, directory), user)
        self.remove(top)
        parents, files = {top[:-1]: directory.id}, []
        for number, item in enumerate(commit.items):
            path = top + item.path
            parent, name = parents[path[:-1]], path[-1]
            access = inheritance.access(item.path, is_directory=not item.file)
            if item.file:
                files.append(
                    FileRecord(item.file, parent, name, item.size, commit.chunk_size, commit.written, access)
                )
                self._save(files[-1])
            else:
                parents[path] = f"{commit.token}+{number}"
                self._save(DirectoryRecord(parents[path], parent, name, access))
        return files

    def affected(self, request: SetAccess) -> list[tuple[StorePath, Node]]:
        top, path = self.find(request.path), request.path
        if top is None:
            raise path_error(errno.ENOENT, path)
        if paths.in_temporary(path):
            raise path_error(errno.EPERM, path, "Temporary files are open to all")
        below = ((path + rest, node) for rest, node in self.walk(top if request.recursive else None))
        return [(path, top), *(entry for entry in below if not paths.in_temporary(entry[0]))]

    def set_access(self, request: SetAccess) -> None:
        for _, node in self.affected(request):
            mode, owner, group = node.access.mode, node.access.owner, node.access.group
            if request.mode:
                mode = request.mode.applied(mode, isinstance(node, DirectoryRecord))
            if (access := Access(mode, request.owner or owner, request.group or group)) != node.access:
                self._save(replace(node, access=access))

    def inherit_access(self, request: InheritAccess, user: User) -> None:
        if replaced := self.tree(request.replaced):
            inheritance = Inheritance(replaced, replaced[0][1].access, user)
            for path, node in self.tree(request.path):
                if (access := inheritance.access(path, isinstance(node, DirectoryRecord))) != node.access:
                    self._save(replace(node, access=access))

    def rename(self, request: Rename, user: User) -> None:
        source, target = request.source, request.target
        node = self.find(source)
        if node is None:
            raise path_error(errno.ENOENT, source)
        if source == target:
            return
        if target[: len(source)] == source:
            raise path_error(errno.EINVAL, source, "It would lie inside itself")
        if paths.in_temporary(source) != paths.in_temporary(target) or source == (paths.TEMPORARY,):
            raise path_error(errno.EXDEV, source, f"Nothing can be moved into or out of {paths.TEMPORARY}")
        self.check(Destination(target, isinstance(node, DirectoryRecord), request.parents, request.replace))
        if (old := self.find(target)) and not self.is_empty(old):
            raise path_error(errno.ENOTEMPTY, target)
        self.remove(target)
        parent = self.make_directories(target[:-1], request.token, user)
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
                    self._deleted(self.files.pop(node.id))
                else:
                    del self._directories[node.id]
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
        if node.id != ROOT:
            self._children.setdefault(node.parent, {})[node.name] = node
        if isinstance(node, DirectoryRecord):
            self._children.setdefault(node.id, {})
            self._directories[node.id] = node
        else:
            self.files[node.id] = node


def _model(path: StorePath, directory: Node) -> Access:
    return OPEN_DIRECTORY if paths.in_temporary(path) else directory.access


def check_items(commit: Commit) -> None:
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
