"""Cuts a cached job's input file by file, so that a new or changed file moves no other file's boundaries."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from aiomr.formats import InputFormat, Piece, keys_are_offsets
from aiomr.formats.record_reader import can_split
from aiomr.formats.splits import cut_each_file
from aiomr.storage import File, StorageContext
from aiomr.submit.cache.history import Cut
from aiomr.submit.plan import Capacity, RunOptions, is_coarse, splittable
from aiomr.submit.sampling import count_records
from aiomr.tasks.hooks import hooks_of
from aiomr.tasks.spec import JobSpec, Program
from aiomr.units import MiB

MIN_BATCH_TASKS = 16  # since only whole tasks are kept, and each of their records may be costly
MAX_COUNTED = 64 * MiB  # the largest file whose records are counted, to cut it by records
MAX_NEW_TASKS = 1000  # with more new files than this, neighbours share a task
MAX_FILES_PER_TASK = 1000

Placed = tuple[int, Cut]  # after the index of its first file in the job


def matching(files: list[str], earlier: Mapping[str, Cut]) -> Iterator[Placed]:
    """Those of the earlier cuts, given by their first file, that still apply."""
    index = 0
    while index < len(files):
        cut = earlier.get(files[index])
        if cut and cut.files == files[index : index + len(cut.files)]:
            yield index, cut
            index += len(cut.files)
        else:
            index += 1


def cut_the_rest(
    kept: list[Placed],
    files: list[str],
    spec: JobSpec,
    program: Program,
    options: RunOptions,
    capacity: Capacity,
    storage: StorageContext,
) -> list[Placed]:
    """Cuts for all of the job's files, in order. The files that are not kept share the slots."""
    covered = {index + at for index, cut in kept for at in range(len(cut.files))}
    new = [index for index in range(len(files)) if index not in covered]
    formats = [program.input_formats[spec.files[index].format] for index in new]
    inputs = [splittable(spec.files[index].file, f, options) for index, f in zip(new, formats, strict=True)]
    pieces = cut_each_file(
        inputs, capacity.slots, options.split_bytes, capacity.memory, is_coarse(program.job)
    )
    hooks, total = hooks_of(program.job), sum(input.file.size for input in spec.files)
    least = MIN_BATCH_TASKS if (hooks.is_async or hooks.map == "map_batch") and not options.split_size else 0
    per_task = min(-(-len(new) // MAX_NEW_TASKS), MAX_FILES_PER_TASK)
    placed: list[Placed] = []
    for index, format, own in zip(new, formats, pieces, strict=True):
        file = spec.files[index].file
        cut = Cut([files[index]], [(piece.start, piece.end) for piece in own] if len(own) > 1 else [])
        if (wanted := -(-least * file.size // max(total, 1))) > len(own):
            cut = _finer(cut, file, format, wanted, storage)
        first, last = placed[-1] if placed else (index, None)
        if last and not (cut.ranges or last.ranges) and index - first == len(last.files) < per_task:
            last.files.append(files[index])
        else:
            placed.append((index, cut))
    return sorted(kept + placed, key=lambda item: item[0])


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


def _finer(cut: Cut, file: File, format: InputFormat, wanted: int, storage: StorageContext) -> Cut:
    """By bytes where a piece can start at any record, and otherwise by the records' numbers."""
    is_large = file.size > MAX_COUNTED
    by_bytes = keys_are_offsets(format, file.name) or (is_large and can_split(format, file.name))
    if is_large:
        records = wanted * by_bytes
    else:
        records = count_records(file, format, (0, file.size), wanted if by_bytes else None, storage)
    if (count := min(wanted, records, file.size)) <= max(len(cut.ranges), 1):
        return cut
    ranges = list(pairwise(file.size * at // count for at in range(count + 1)))
    return Cut(cut.files, ranges, [] if by_bytes else [records * at // count for at in range(count)])
