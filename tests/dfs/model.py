"""The namespace said another way: a flat map from each path to a Node, which every change copies.

A file's content is the list of the chunks that writers uploaded to it. The model knows nothing of merges.
"""

from functools import reduce
from operator import and_
from typing import NamedTuple

from aiomr.dfs import protocol as m
from aiomr.protocol.users import User

SUPERUSER = User("root")


class Node(NamedTuple):
    file: str | None  # None for a directory
    owner: str
    group: str
    mode: int
    content: tuple = ()  # of (chunk, size)


EMPTY = {(): Node(None, SUPERUSER.name, "", 0o777)}


def below(tree, top):
    return [path for path in tree if path[: len(top)] == top]


def uploaded(item, chunk_size):
    offsets = range(0, item.size, chunk_size)
    return tuple((f"{item.file}-{n}", min(chunk_size, item.size - at)) for n, at in enumerate(offsets))


def _new(model, user, file=None, content=()):
    mode = model.mode & 0o666 | 0o600 if file else model.mode % 0o1000 | 0o700
    return Node(file, user.name, model.group or (user.groups[0] if user.groups else ""), mode, content)


def _with_directories(tree, path, user):
    for above in (path[:depth] for depth in range(1, len(path) + 1)):
        if above not in tree:
            tree = tree | {above: _new(tree[above[:-1]], user)}
        elif tree[above].file:
            return None
    return tree


def _without(tree, top):
    return {path: node for path, node in tree.items() if path[: len(top)] != top}


def _with(tree, top, make, is_file, replace, user):
    """`make` gives the new nodes, by their paths below `top`, from the node that they inherit from."""
    old = tree.get(top)
    if not top or (old and (not replace or bool(old.file) != is_file)):
        return None
    tree = _with_directories(_without(tree, top), top[:-1], user)
    return tree and tree | {top + path: node for path, node in make(old or tree[top[:-1]]).items()}


def apply(tree, request, user):
    """The tree after a change that makes missing parents, or None if it must be refused."""
    match request:
        case m.MakeDirectories(_, path):
            return _with_directories(tree, path, user)
        case m.Remove(_, path):
            return _without(tree, path) if path else None
        case m.Commit(_, m.Destination(path, append=True), [item], size) if path in tree and tree[path].file:
            return tree | {path: tree[path]._replace(content=tree[path].content + uploaded(item, size))}
        case m.Commit(_, destination, items, size):

            def make(top):
                old = sorted(p for p in tree if p[:-1] == destination.path and p and tree[p].file)
                shared = reduce(and_, (tree[path].mode for path in old), 0o777)

                def model(item):
                    if (path := destination.path + item.path) in old:
                        return tree[path]
                    return tree[old[0]]._replace(mode=shared) if old and item.file else top

                return {item.path: _new(model(item), user, item.file, uploaded(item, size)) for item in items}

            return _with(
                tree, destination.path, make, not destination.is_directory, destination.replace, user
            )
        case m.Rename(_, source, target) if source in tree and source == target:
            return tree
        case m.Rename(_, source, target, replace):
            if source not in tree or target[: len(source)] == source or len(below(tree, target)) > 1:
                return None
            moved = {path[len(source) :]: tree[path] for path in below(tree, source)}
            return _with(
                _without(tree, source), target, lambda _: moved, bool(tree[source].file), replace, user
            )
        case m.SetAccess(_, top, recursive, mode, owner, group) if top in tree:
            return tree | {
                path: Node(
                    n.file, owner or n.owner, group or n.group, mode.on_files if mode else n.mode, n.content
                )
                for path, n in tree.items()
                if path in (below(tree, top) if recursive else [top])
            }


def permits(tree, request, user):
    """HDFS's rules."""

    def can(letters, path):
        node = tree[path]
        bits = f"{node.mode & 0o777:09b}"
        mine = bits[:3] if node.owner == user.name else bits[3:6] if node.group in user.groups else bits[6:]
        return all(mine["rwx".index(letter)] == "1" for letter in letters)

    def directories_above(path):
        return [path[:n] for n in range(len(path)) if path[:n] in tree and not tree[path[:n]].file]

    def reaches(path):
        return all(can("x", above) for above in directories_above(path))

    def adds(path):
        is_below_a_file = any(tree[path[:n]].file for n in range(len(path)) if path[:n] in tree)
        return is_below_a_file or can("w", directories_above(path)[-1])

    def unlinks(path):
        owners = tree[path].owner, tree[path[:-1]].owner
        return not path or (can("w", path[:-1]) and (tree[path[:-1]].mode < 0o1000 or user.name in owners))

    def removes(top):
        inner = [path for path in below(tree, top) if path != top]
        return unlinks(top) and all(unlinks(path) and can("rwx", path[:-1]) for path in inner)

    def writes(path, replace, append):
        if path not in tree:
            return adds(path)
        if append:
            return can("w", path)
        return not replace or (removes(path) and all(can("w", old) for old in below(tree, path)))

    if user == SUPERUSER:
        return True
    match request:
        case m.Stat(path):
            return reaches(path)
        case m.List(path):
            return reaches(path) and (path not in tree or bool(tree[path].file) or can("rx", path))
        case m.Locate([file]):
            return all(reaches(path) and can("r", path) for path in tree if tree[path].file == file)
        case m.MakeDirectories(_, path):
            return reaches(path) and (path in tree or adds(path))
        case m.Begin(destination=to) | m.Commit(destination=to):
            return reaches(to.path) and writes(to.path, to.replace, to.append)
        case m.Remove(_, path):
            return reaches(path) and (path not in tree or removes(path))
        case m.Rename(_, source, target, replace):
            if not reaches(source) or source not in tree:
                return reaches(source)
            return unlinks(source) and reaches(target) and writes(target, replace, False)
        case m.SetAccess(_, top, recursive, _, owner, group):
            nodes = [tree[path] for path in below(tree, top) if recursive or path == top]
            return reaches(top) and all(
                node.owner == user.name
                and owner in ("", user.name)
                and group in ("", node.group, *user.groups)
                for node in nodes
            )
    return True


def as_listed(tree):
    return {path: (*node[:4], sum(size for _, size in node.content)) for path, node in tree.items()}


def listed_by(ask):
    """The same, from the replies of a namespace manager."""
    entries = ask(m.Stat(())).entries + ask(m.List((), recursive=True)).entries
    return {
        e.path: (None if e.is_directory else e.id, e.access.owner, e.access.group, e.access.mode, e.size)
        for e in entries
    }
