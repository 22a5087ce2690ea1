"""Read-only queries of the namespace: the status of a file, listings, and the locations of chunks."""

import errno
from bisect import bisect_right
from collections.abc import Iterator

from aiomr.dfs import protocol as m
from aiomr.dfs.namespace.directory_tree import Node
from aiomr.dfs.namespace.permissions import PermissionChecker
from aiomr.dfs.namespace.records import DirectoryRecord, ExtentRecord, FileRecord
from aiomr.dfs.namespace.state import NamespaceState
from aiomr.dfs.paths import StorePath, chunk_id


def as_reply(error: OSError) -> m.Error:
    return m.Error(errno.errorcode[error.errno or errno.EIO], error.strerror or "", error.filename or "")


def status(state: NamespaceState, request: m.Stat, checker: PermissionChecker) -> m.Listing:
    node = state.namespace.find(request.path)
    return m.Listing([_file_status(state, checker, (), node)] if node else [])


def listing(state: NamespaceState, request: m.List, checker: PermissionChecker) -> m.Listing:
    refusals: list[m.Error] = []

    def enters(path: StorePath, directory: DirectoryRecord) -> bool:
        if request.recursive and (refusal := checker.listing_refusal(request.path + path, directory)):
            refusals.append(as_reply(refusal))
            return False
        return request.recursive

    below = state.namespace.walk(state.namespace.find(request.path), enters)
    return m.Listing([_file_status(state, checker, path, node) for path, node in below], refusals)


def locate(state: NamespaceState, request: m.Locate) -> m.Located:
    positions = {worker: position for position, worker in enumerate(state.chunk_map.workers.values())}

    def layout(file: FileRecord) -> Iterator[m.Extent]:
        wanted = request.count
        for extent in _extents_from(state, file, request.offset):
            if not wanted:
                return
            stored = extent.stored
            first = max(request.offset - stored.start, 0) // extent.chunk_size
            indexes = range(first, min(first + wanted, extent.chunk_count))
            chunks = (state.chunk_map.replicas_of(chunk_id(extent.id, index)) for index in indexes)
            holders = [[positions[worker] for worker in holders] for holders in chunks]
            yield m.Extent(
                extent.id, stored.start, stored.stop, extent.end, extent.chunk_size, first, holders
            )
            wanted -= len(indexes)

    layouts = [list(layout(file)) if file else None for file in map(state.namespace.files.get, request.files)]
    peers = [worker.peer for worker in positions]
    return m.Located(peers, layouts, state.chunk_size, state.generation, bool(state.away))


def _extents_from(state: NamespaceState, file: FileRecord, offset: int) -> Iterator[ExtentRecord]:
    if offset < file.size:
        yield file.first_extent
    appended = state.appended.get(file.id, [])
    for index in range(bisect_right(appended, offset, key=lambda extent: extent.end), len(appended)):
        yield appended[index]


def _file_status(
    state: NamespaceState, checker: PermissionChecker, path: StorePath, node: Node
) -> m.FileStatus:
    if isinstance(node, DirectoryRecord):
        return m.FileStatus(path, node.id, True, checker.access_of(node))
    last = state.last_extent(node)
    return m.FileStatus(path, node.id, False, checker.access_of(node), last.end, last.written)
