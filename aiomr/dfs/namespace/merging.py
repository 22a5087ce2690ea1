"""Merges the small extents that appends leave, in the background. No byte changes its offset.

One worker joins a run of them into a new chunk, which is then replicated like any other. It takes their place
once it has enough replicas, one of which has just been verified.

Nothing is journalled until then, since a merged chunk's id says what it holds. A restarted coordinator finds
it among the workers' chunks. So does one that was restored from a backup whose extents are gone by now.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby

from aiomr.dfs import limits
from aiomr.dfs.namespace.chunk_map import ChunkServerState
from aiomr.dfs.namespace.records import ExtentRecord, SaveRecord
from aiomr.dfs.namespace.state import NamespaceState
from aiomr.dfs.paths import MergedRange, chunk_id, extent_of
from aiomr.dfs.protocol import Verify


def tick(state: NamespaceState) -> None:
    if state.time < state.next_merge:
        return
    state.next_merge = state.time + limits.MERGE_INTERVAL
    under_way = {MergedRange.of(extent).file for extent in list(state.merges) if _advance(state, extent)}
    for file in [] if state.away else [file for file in state.fragmented if file not in under_way]:
        if not state.replicator.has_free_worker():
            break
        del state.fragmented[file]
        _start(state, file)


def found(state: NamespaceState, chunk: str) -> None:
    """A worker has reported a merged chunk, good or damaged, that has no tombstone."""
    if not state.chunk_map.has_extent(extent := extent_of(chunk)):
        state.merges[extent] = None


def confirmed(state: NamespaceState, worker: ChunkServerState, chunk: str) -> None:
    """The worker has just verified its replica."""
    if (extent := extent_of(chunk)) not in state.merges or worker.leaving:
        return
    merged = MergedRange.of(extent)
    if (parts := _parts(state, merged)) and _is_ready(state, chunk, parts):
        appended, first, last = state.appended[merged.file], parts[0], parts[-1]
        size, stored = last.end - first.offset, merged.end - merged.start
        record = ExtentRecord(extent, first.file, first.offset, size, stored, last.written, first.generation)
        position = _position(appended, first.offset)
        appended[position : position + len(parts)] = [record]
        del state.merges[extent]
        state.emit(SaveRecord(record))
        state.list_extent(record)
        for part in parts:
            state.remove_extent(part)
        state.fragmented[merged.file] = None


def runs_to_merge(extents: Sequence[ExtentRecord], limit: int) -> Iterator[list[ExtentRecord]]:
    """A merge at least doubles the size of each byte's chunk, so a byte is rewritten only a few times."""

    def generation_if_small(extent: ExtentRecord) -> str | None:
        is_small = 2 * extent.size < limit and extent.chunk_count == 1 and extent.size == len(extent.stored)
        return extent.generation if is_small else None

    fewest, most = limits.MERGED_EXTENTS
    runs: list[list[ExtentRecord]] = []
    for generation, neighbours in groupby(extents, generation_if_small):
        run: list[ExtentRecord] = []
        for extent in () if generation is None else neighbours:
            if not run or len(run) == most or extent.end - run[0].offset > limit:
                runs.append(run := [])
            run.append(extent)
    for run in runs:  # which grows
        if len(run) >= fewest:
            largest = max(range(len(run)), key=lambda index: run[index].size)
            if 2 * run[largest].size <= run[-1].end - run[0].offset:
                yield run
            else:
                runs += run[:largest], run[largest + 1 :]


def _start(state: NamespaceState, file: str) -> None:
    for run in runs_to_merge(state.appended[file], min(state.chunk_size, limits.MAX_MERGED)):
        state.fragmented[file] = None  # at the back of the queue
        merged = MergedRange(file, run[0].generation, run[0].offset, run[-1].end)
        parts = {chunk_id(extent.id, 0): extent.size for extent in run}
        if state.replicator.merge(chunk_id(merged.id, 0), parts, state.time):
            state.merges[merged.id] = None
            return


def _advance(state: NamespaceState, extent: str) -> bool:
    """Take a merge a step further, or drop it. True while it is under way."""
    merged, chunk = MergedRange.of(extent), chunk_id(extent, 0)
    if not (parts := _parts(state, merged)):
        del state.merges[extent]
        if _is_useless(state, merged):
            state.tombstone(extent)
        state.replicator.review(chunk)
        return False
    holders = state.chunk_map.replicas_of(chunk)
    if chunk in state.replicator.pending:
        return True
    if _is_ready(state, chunk, parts):
        state.send(min((w for w in holders if not w.leaving), key=lambda w: w.load), Verify(chunk))
    else:
        state.replicator.review_soon([chunk])
    return bool(holders)


def _parts(state: NamespaceState, merged: MergedRange) -> list[ExtentRecord]:
    """The extents that it can replace: those of which it holds every stored byte."""
    appended, parts = state.appended.get(merged.file, []), list[ExtentRecord]()
    for index in range(_position(appended, merged.start), len(appended)):
        extent = appended[index]
        if extent.generation != merged.generation or extent.stored.stop > merged.end:
            break
        if extent.stored.start >= merged.start:
            parts.append(extent)
        elif parts:
            break
    return parts


def _is_ready(state: NamespaceState, chunk: str, parts: list[ExtentRecord]) -> bool:
    chunk_map = state.chunk_map
    replicas = sum(not worker.leaving for worker in chunk_map.replicas_of(chunk))
    if state.away or not replicas:
        return False
    return replicas >= chunk_map.wanted or any(0 in chunk_map.counts(part) for part in parts)


def _is_useless(state: NamespaceState, merged: MergedRange) -> bool:
    """For one that can replace nothing. It stays, as unknown, if it has bytes that a backup never saw."""
    if merged.file in state.upload_tracker.tombstones:
        return True
    appended = state.appended.get(merged.file, [])
    position = _position(appended, merged.end)
    last = appended[position - 1] if position else None
    return last is not None and last.generation == merged.generation and last.end >= merged.end


def _position(extents: list[ExtentRecord], offset: int) -> int:
    """That of the first extent that starts at or after the offset."""
    return bisect_left(extents, offset, key=lambda extent: extent.offset)
