"""The namespace said another way: a flat map from each path to its file's id, or to None for a directory."""

from aiomr.dfs import protocol as m


def below(tree, top):
    return [path for path in tree if path[: len(top)] == top]


def _with_directories(tree, path):
    above = [path[:depth] for depth in range(1, len(path) + 1)]
    return None if any(map(tree.get, above)) else tree | dict.fromkeys(above)


def _without(tree, top):
    return {path: file for path, file in tree.items() if path[: len(top)] != top}


def _with(tree, top, new, replace):
    if top in tree and (not replace or (tree[top] is None) != (new[()] is None)):
        return None
    tree = _with_directories(_without(tree, top), top[:-1])
    return None if tree is None else tree | {top + path: file for path, file in new.items()}


def apply(tree, request):
    """The tree after a change that makes missing parents, or None if it must be refused."""
    match request:
        case m.MakeDirectories(_, path):
            return _with_directories(tree, path)
        case m.Remove(_, path):
            return _without(tree, path)
        case m.Commit(_, destination, items):
            return _with(tree, destination.path, {i.path: i.file for i in items}, destination.replace)
        case m.Rename(_, source, target) if source in tree and source == target:
            return tree
        case m.Rename(_, source, target, replace):
            if source not in tree or target[: len(source)] == source or len(below(tree, target)) > 1:
                return None
            moved = {path[len(source) :]: tree[path] for path in below(tree, source)}
            return _with(_without(tree, source), target, moved, replace)


def tree_of(manager):
    entries = manager.answer(m.List((), recursive=True), 0, manager._now or 0)[0].entries
    return {entry.path: None if entry.is_directory else entry.id for entry in entries}
