"""Cuts a cached job's input file by file, so that a new or changed file moves no other file's boundaries."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise, takewhile

from msgspec.structs import replace

from aiomr.errors import DataError
from aiomr.formats import InputFormat, Piece, keys_are_offsets
from aiomr.formats.growth import keeps_records, unchanged_until
from aiomr.formats.record_reader import can_split
from aiomr.formats.splits import cut_each_file
from aiomr.storage import File, StorageContext, open_file
from aiomr.submit.cache.history import Cut, file_fingerprint
from aiomr.submit.plan import Capacity, RunOptions, grain_of, splittable
from aiomr.submit.sampling import count_records
from aiomr.tasks.hooks import hooks_of
from aiomr.tasks.spec import JobSpec, Program
from aiomr.units import MiB

MIN_BATCH_TASKS = 16  # since only whole tasks are kept, and each of their records may be costly
MAX_COUNTED = 64 * MiB  # the largest file whose records are counted, to cut it by records
MAX_NEW_TASKS = 1000  # with more new files than this, neighbours share a task
MAX_FILES_PER_TASK = 1000
# Each run adds a task for what has been appended. After this many small ones in a row, they are cut afresh.
MAX_SMALL_GROWTHS, SMALL_GROWTH = 100, 16 * MiB

Placed = tuple[int, Cut]  # after the index of its first file in the job


def matching(files: list[str], stems: list[str], earlier: Mapping[str, Cut]) -> Iterator[Placed]:
    """Those of the earlier cuts, given by their stem or else their first file, that may still apply."""
    index = 0
    while index < len(files):
        cut = earlier.get(stems[index]) or earlier.get(files[index])
        if cut and (cut.stem or cut.files == files[index : index + len(cut.files)]):
            yield index, cut
            index += len(cut.files)
        else:
            index += 1


def after_appends(
    matched: Iterable[Placed], spec: JobSpec, program: Program, storage: StorageContext
) -> Iterator[Placed]:
    """The cut of a file that has grown keeps its first ranges, as far as their records are the same."""
    for index, cut in matched:
        file, format = spec.files[index].file, program.input_formats[spec.files[index].format]
        if cut.stem and cut.sizes[-1] != file.size:
            count = _lasting_ranges(cut, file, format, storage) if cut.sizes[-1] < file.size else 0
            if not count:
                continue
            cut = replace(cut, ranges=cut.ranges[:count], sizes=cut.sizes[:count])
        yield index, cut


def cut_the_rest(
    kept: list[Placed],
    stems: list[str],
    spec: JobSpec,
    program: Program,
    options: RunOptions,
    capacity: Capacity,
    storage: StorageContext,
) -> list[Placed]:
    """Cuts for all of the job's files, in order. The bytes that no kept cut covers share the slots."""
    files = [input.file for input in spec.files]
    grown = {index: cut for index, cut in kept if cut.stem and cut.ranges[-1][1] < files[index].size}
    kept = [(index, cut) for index, cut in kept if index not in grown]
    covered = {index + at for index, cut in kept for at in range(len(cut.files))}
    starts = {i: grown[i].ranges[-1][1] if i in grown else 0 for i in range(len(files)) if i not in covered}
    formats = {index: program.input_formats[spec.files[index].format] for index in starts}
    rests = [splittable(_rest(files[i], start), formats[i], options) for i, start in starts.items()]
    pieces = cut_each_file(rests, capacity.slots, options.split_bytes, capacity.memory, grain_of(program.job))
    hooks, total = hooks_of(program.job), sum(file.size for file in files)
    least = MIN_BATCH_TASKS if (hooks.is_async or hooks.map == "map_batch") and not options.split_size else 0
    per_task = min(-(-len(starts) // MAX_NEW_TASKS), MAX_FILES_PER_TASK)
    placed: list[Placed] = []
    for (index, start), own in zip(starts.items(), pieces, strict=True):
        file, format = files[index], formats[index]
        ranges = [(start + piece.start, start + piece.end) for piece in own]
        cut = Cut([file_fingerprint(stems[index], file.size)], ranges if len(own) > 1 or start else [])
        if (wanted := -(-least * (file.size - start) // max(total, 1))) > len(own):
            cut = _finer(cut, file, start, format, wanted, storage)
        if _may_grow(file, format) and not cut.first_records and (cut.ranges or per_task == 1):
            old, new = grown.get(index, Cut([])), cut.ranges or ranges
            cut = Cut(
                cut.files, old.ranges + new, stem=stems[index], sizes=old.sizes + [file.size] * len(new)
            )
        first, last = placed[-1] if placed else (index, None)
        if last and not (cut.ranges or last.ranges) and index - first == len(last.files) < per_task:
            last.files.extend(cut.files)
        else:
            placed.append((index, cut))
    return sorted(kept + placed, key=lambda item: item[0])


def sizes_when_cut(cuts: list[Placed]) -> dict[Piece, int]:
    return {
        Piece(index, *bounds): size
        for index, cut in cuts
        for bounds, size in zip(cut.ranges, cut.sizes, strict=False)
    }


def splits_of(placed: Placed, spec: JobSpec) -> list[list[Piece]]:
    index, cut = placed
    if cut.ranges:
        return [[Piece(index, start, end)] for start, end in cut.ranges]
    return [[Piece(at, 0, spec.files[at].file.size) for at in range(index, index + len(cut.files))]]


def record_ranges(cuts: list[Placed]) -> dict[Piece, tuple[int, int | None]]:
    return {
        Piece(index, *bounds): (first, stop)
        for index, cut in cuts
        for bounds, first, stop in zip(
            cut.ranges, cut.first_records, [*cut.first_records[1:], None], strict=False
        )
    }


def _may_grow(file: File, format: InputFormat) -> bool:
    return bool(file.generation and file.size) and keeps_records(format, file.name)


def _rest(file: File, start: int) -> File:
    """As if the file began at that offset."""
    blocks = tuple(replace(block, offset=block.offset - start) for block in file.blocks)
    return replace(file, size=file.size - start, blocks=blocks)


def _lasting_ranges(cut: Cut, file: File, format: InputFormat, storage: StorageContext) -> int:
    """How many of the ranges to keep, now that the file has grown."""
    sizes = sorted(set(cut.sizes))
    growths = [after - before for before, after in pairwise([0, *sizes])]
    small = len(list(takewhile(lambda growth: growth < SMALL_GROWTH, reversed(growths))))
    count = 0
    with suppress(OSError, DataError), open_file(file, storage) as after:
        for size in sizes[:-small] if small >= MAX_SMALL_GROWTHS else sizes:
            with open_file(replace(file, size=size), storage) as before:
                unchanged = unchanged_until(format, before, size, after)
            while count < len(cut.ranges) and cut.sizes[count] == size:
                if cut.ranges[count][1] > unchanged:
                    return count
                count += 1
    return count


def _finer(
    cut: Cut, file: File, start: int, format: InputFormat, wanted: int, storage: StorageContext
) -> Cut:
    """By bytes where a piece can start at any record, and otherwise by the records' numbers."""
    size = file.size - start
    is_large = size > MAX_COUNTED
    by_bytes = keys_are_offsets(format, file.name) or (
        can_split(format, file.name) and (is_large or start > 0)
    )
    if is_large:
        records = wanted * by_bytes
    else:
        records = count_records(file, format, (start, file.size), wanted if by_bytes else None, storage)
    if (count := min(wanted, records, size)) <= max(len(cut.ranges), 1):
        return cut
    ranges = list(pairwise(start + size * at // count for at in range(count + 1)))
    return Cut(cut.files, ranges, [] if by_bytes else [records * at // count for at in range(count)])
