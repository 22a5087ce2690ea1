"""Decides whether a user may make a request, by the rules of HDFS. docs/store.md has them as a table.

A request for something that does not exist passes, since the tree refuses it with a better reason.
"""

import errno

from msgspec.structs import replace

from aiomr.dfs import protocol as m
from aiomr.dfs.access import EXECUTE, READ, STICKY, WRITE, Access
from aiomr.dfs.namespace.directory_tree import DirectoryTree, Node, path_error
from aiomr.dfs.namespace.records import DirectoryRecord
from aiomr.dfs.paths import StorePath, in_temporary, url_of
from aiomr.protocol.users import User

_NAMES = {READ: "read", WRITE: "write", EXECUTE: "execute"}


class PermissionChecker:
    """For one request. A refusal is a `PermissionError` that names the user, the path and the right."""

    def __init__(self, tree: DirectoryTree, user: User, superuser: str) -> None:
        self.user = user
        self._tree = tree
        self._superuser = superuser

    def access_of(self, node: Node) -> Access:
        return node.access if node.access.owner else replace(node.access, owner=self._superuser)

    def check(self, request: m.NamespaceRequest) -> None:
        if self.user.name == self._superuser:
            return
        match request:
            case m.Stat(path):
                self._reach(path)
            case m.List(path):
                if isinstance(directory := self._reach(path), DirectoryRecord):
                    self._require(READ | EXECUTE, path, directory)
            case m.Locate(files):
                for file in filter(None, map(self._tree.files.get, files)):
                    self._reach(path := self._tree.path_of(file))
                    self._require(READ, path, file)
            case m.MakeDirectories(_, path):
                if not self._reach(path):
                    self._add(path)
            case m.Begin(destination=destination) | m.Commit(destination=destination):
                self._write(destination.path, destination.replace, destination.append)
            case m.Rename(_, source, target, may_replace):
                if node := self._reach(source):
                    self._unlink(source, node)
                    self._write(target, may_replace, append=False)
            case m.Remove(_, path) | m.CheckRemoval(path, False):
                self._remove(path)
            case m.CheckRemoval(path, True):
                self._write(path, may_replace=True, append=False)
            case m.SetAccess():
                self._set_access(request)
            case m.InheritAccess(token, path) if self._reach(path):
                self._set_access(m.SetAccess(token, path, recursive=True))
            case m.Fsck(delete_unknown=True):
                self._require(WRITE, (), self._tree.along(())[0])
            case m.Backup():  # which shows every name
                for path, node in self._tree.tree(()):
                    if isinstance(node, DirectoryRecord):
                        self._require(READ | EXECUTE, path, node)

    def listing_refusal(self, path: StorePath, directory: DirectoryRecord) -> OSError | None:
        """For a directory that a listing has reached."""
        return self._refusal(READ | EXECUTE, path, directory)

    def may_see(self, node: Node) -> bool:
        """Whether the user could come upon its name by listing directories."""
        above = self._tree.along(self._tree.path_of(node))[:-1]
        return not any(self._refusal(READ | EXECUTE, (), directory) for directory in above)

    def _reach(self, path: StorePath) -> Node | None:
        """What lies at the path, once the user has passed through every directory above it."""
        along = self._tree.along(path)
        for depth, node in enumerate(() if in_temporary(path) else along[: len(path)]):
            if isinstance(node, DirectoryRecord):
                self._require(EXECUTE, path[:depth], node, path)
        return along[-1] if len(along) > len(path) else None

    def _add(self, path: StorePath) -> None:
        """The nearest directory above it gains an entry."""
        along = self._tree.along(path[:-1])
        if isinstance(along[-1], DirectoryRecord) and not in_temporary(path):
            self._require(WRITE, path[: len(along) - 1], along[-1], path)

    def _write(self, path: StorePath, may_replace: bool, append: bool) -> None:
        if (old := self._reach(path)) is None:
            self._add(path)
        elif append or may_replace:
            self._require(WRITE, path, old)
            if may_replace:
                self._remove(path)
                for rest, node in self._tree.walk(old):
                    self._require(WRITE, path + rest, node, path)

    def _unlink(self, path: StorePath, node: Node) -> None:
        if path:
            self._add(path)
            self._pass_sticky_bit(path, node, self._tree.along(path[:-1])[-1])

    def _remove(self, top: StorePath) -> None:
        if not (node := self._reach(top)):
            return
        self._unlink(top, node)
        for rest, directory in self._tree.tree(top):
            if not self._tree.is_empty(directory):
                self._require(READ | WRITE | EXECUTE, top + rest, directory, top)
                for child in self._tree.children(directory) if directory.access.mode & STICKY else ():
                    self._pass_sticky_bit((*top, *rest, child.name), child, directory)

    def _pass_sticky_bit(self, path: StorePath, node: Node, directory: Node) -> None:
        if directory.access.mode & STICKY and self.user.name not in (
            node.access.owner,
            directory.access.owner,
        ):
            raise self._denied(
                path,
                f"does not own {self._shown(path, node)}, "
                f"and {self._shown(path[:-1], directory)} has the sticky bit",
            )

    def _set_access(self, request: m.SetAccess) -> None:
        self._reach(request.path)
        for path, node in self._tree.affected(request):
            if node.access.owner != self.user.name:
                raise self._denied(request.path, f"does not own {self._shown(path, node)}")
            if request.owner not in ("", self.user.name):
                problem = f"is not the coordinator's user, {self._superuser}, who alone may change an owner"
                raise self._denied(request.path, problem)
            if request.group not in ("", node.access.group, *self.user.groups):
                raise self._denied(request.path, f"is not in the group {request.group}")

    def _require(self, rights: int, path: StorePath, node: Node, requested: StorePath | None = None) -> None:
        if refusal := self._refusal(rights, path, node):
            refusal.filename = url_of(requested or path)
            raise refusal

    def _refusal(self, rights: int, path: StorePath, node: Node) -> OSError | None:
        if self.user.name == self._superuser or not (missing := rights & ~node.access.rights_of(self.user)):
            return None
        names = " or ".join(name for right, name in _NAMES.items() if right & missing)
        return self._denied(path, f"has no {names} permission on {self._shown(path, node)}")

    def _denied(self, path: StorePath, problem: str) -> OSError:
        return path_error(errno.EACCES, path, f"The user {self.user.name} {problem}")

    def _shown(self, path: StorePath, node: Node) -> str:
        access = self.access_of(node)
        owner = ":".join(filter(None, [access.owner, access.group]))
        return f"{url_of(path)} ({access.mode_text(isinstance(node, DirectoryRecord))} {owner})"
