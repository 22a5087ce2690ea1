"""Divide the input files among map tasks, and choose how many reducers follow."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple, Protocol

from aiomr.errors import UsageError
from aiomr.formats.base import InputFormat
from aiomr.formats.compression import compression
from aiomr.formats.record_reader import can_split
from aiomr.units import KiB, MiB

MAX_SPLITS = 1_000_000

# Work is weighed in bytes of plain input.
_SMALLEST_SPLIT = MiB
_LARGEST_SPLIT = 128 * MiB
_LARGEST_IN_LITTLE_MEMORY = 32 * MiB
_FINE_SPLIT, _FINE_WAVES = 24 * MiB, 8
_OPENING_WEIGHT = 4 * KiB
_COMPRESSED_WEIGHT = 4
_MAX_PIECES = 1000
_HALVINGS = 3
_SMALLEST_HALF = 2 * MiB

_ONE_REDUCER_BELOW = 4 * MiB
_SMALLEST_PARTITION = 256 * KiB
_LARGEST_PARTITION = 256 * MiB


# "coarse" asks for few and equal tasks, for a job whose cost lies in each task's keys and not its records.
# "fine" asks for more waves, for a job that holds all its pairs: each task reuses the last one's memory.
Grain = Literal["coarse", "usual", "fine"]


class SplittableFile(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def size(self) -> int: ...
    @property
    def format(self) -> InputFormat: ...
    @property
    def boundaries(self) -> Sequence[int]:
        """The offsets of its chunks or blocks, which no piece will span."""


class Piece(NamedTuple):
    """Bytes `start` to `end` of the input file at index `file`."""

    file: int
    start: int
    end: int


class _Span(NamedTuple):
    piece: Piece
    weight: int
    splittable: bool


def plan_splits(
    files: Sequence[SplittableFile],
    slots: int,
    split_size: int | None = None,
    memory: int = 2 * _LARGEST_SPLIT,
    grain: Grain = "usual",
) -> list[list[Piece]]:
    """The pieces of each map task, in input order. Every file has a piece, even an empty file."""
    segments = list(_segments(files))
    if split_size is not None:
        _check_split_size(segments, split_size)
        return [split for spans in segments for split in _fill(spans, split_size)]
    total = sum(map(_weight, segments))
    count = max(_task_count(total, max(slots, 1), memory, grain), -(-len(files) // _MAX_PIECES))
    if count == 1:
        return [[Piece(index, 0, file.size) for index, file in enumerate(files)]] if files else []
    equal = [
        split for spans in segments for split in _share(spans, max(1, round(count * _weight(spans) / total)))
    ]
    return [
        [span.piece for span in split[at : at + _MAX_PIECES]]
        for split in (equal if grain == "coarse" else _tapered(equal, slots))
        for at in range(0, len(split), _MAX_PIECES)
    ]


def cut_each_file(
    files: Sequence[SplittableFile], slots: int, split_size: int | None, memory: int, grain: Grain
) -> list[list[Piece]]:
    """Each file's pieces, for tasks of one piece each. It takes the same arguments as `plan_splits`."""
    segments = [spans for index, file in enumerate(files) for spans in _segments([file], index)]
    if split_size is not None:
        _check_split_size(segments, split_size)
        pieces = [piece for spans in segments for split in _fill(spans, split_size) for piece in split]
    else:
        total = sum(map(_weight, segments))
        count = _task_count(total, max(slots, 1), memory, grain)
        equal = [
            split
            for spans in segments
            for split in _share(spans, max(1, round(count * _weight(spans) / total)))
        ]
        pieces = [
            span.piece for split in (equal if grain == "coarse" else _tapered(equal, slots)) for span in split
        ]
    return [list(own) for _, own in groupby(pieces, lambda piece: piece.file)]


def default_reducers(total_size: int, slots: int) -> int:
    """One for a small input, else whole waves of slots, unless that would leave each next to nothing."""
    if total_size < _ONE_REDUCER_BELOW:
        return 1
    return min(_whole_waves(total_size, max(slots, 1), _LARGEST_PARTITION), total_size // _SMALLEST_PARTITION)


def _task_count(weight: int, slots: int, memory: int, grain: Grain) -> int:
    """A map that passes its records on needs about twice its split in memory, or it spills and merges."""
    largest = min(_LARGEST_SPLIT, max(_LARGEST_IN_LITTLE_MEMORY, memory // 2)) * (
        2 if grain == "coarse" else 1
    )
    count = _whole_waves(weight, slots, largest)
    if grain == "fine":
        count = max(count, min(_whole_waves(weight, slots, _FINE_SPLIT), _FINE_WAVES * slots))
    return max(1, min(count, weight // _SMALLEST_SPLIT))


def _whole_waves(weight: int, slots: int, largest: int) -> int:
    return slots * -(-weight // (slots * largest))


def _weight(spans: list[_Span]) -> int:
    return sum(span.weight + _OPENING_WEIGHT for span in spans)


def _segments(files: Sequence[SplittableFile], first_index: int = 0) -> Iterator[list[_Span]]:
    """The whole input, in segments that end at each chunk or block boundary inside a splittable file."""
    spans: list[_Span] = []
    for index, file in enumerate(files, first_index):
        splittable = can_split(file.format, file.name)
        boundaries = file.boundaries if splittable else ()
        factor = _COMPRESSED_WEIGHT if compression(file.name) else 1
        for start, end in pairwise([0, *sorted({at for at in boundaries if 0 < at < file.size}), file.size]):
            if start > 0:
                yield spans
                spans = []
            spans.append(_Span(Piece(index, start, end), (end - start) * factor, splittable))
    if spans:
        yield spans


def _tapered(splits: list[list[_Span]], slots: int) -> list[list[_Span]]:
    """Halve the last wave, again and again, so that slots finish together though their speeds differ."""
    smallest = max(_SMALLEST_HALF, slots * _SMALLEST_PARTITION)
    for _ in range(_HALVINGS if slots > 1 else 0):
        splits[-slots:] = [
            half
            for split in splits[-slots:]
            for half in (_share(split, 2) if sum(span.weight for span in split) >= 2 * smallest else [split])
        ]
    return splits


def _share(spans: list[_Span], count: int) -> list[list[_Span]]:
    """Lay the spans end to end and cut them into at most `count` splits of equal weight."""
    total = _weight(spans)
    sliver = total // count // 50
    placed: list[tuple[int, _Span]] = []  # each part, after the split in which its middle lies
    position = 0
    for (file, start, end), weight, splittable in spans:
        position += _OPENING_WEIGHT
        cuts = []
        if splittable:
            crossed = range(position * count // total + 1, (position + weight) * count // total + 1)
            cuts = [cut for n in crossed if sliver < (cut := n * total // count - position) < weight - sliver]
        for left, right in pairwise([0, *cuts, weight]):
            split = min((position + (left + right) // 2) * count // total, count - 1)
            piece = Piece(file, start + left, start + right if right < weight else end)
            placed.append((split, _Span(piece, right - left, splittable)))
        position += weight
    return [[span for _, span in group] for _, group in groupby(placed, key=lambda entry: entry[0])]


def _fill(spans: list[_Span], split_size: int) -> list[list[Piece]]:
    """Cut every `split_size` bytes, and pack neighbours that fit in that size together."""
    splits: list[list[Piece]] = []
    room = -1
    for (file, start, end), weight, splittable in spans:
        cuts = range(start + split_size, end, split_size) if splittable else ()
        for left, right in pairwise([start, *cuts, end]):
            needed = right - left if splittable else weight
            if needed > room or len(splits[-1]) == _MAX_PIECES:
                splits.append([])
                room = split_size
            splits[-1].append(Piece(file, left, right))
            room -= needed
    return splits


def _check_split_size(segments: list[list[_Span]], split_size: int) -> None:
    count = sum(span.weight // split_size for spans in segments for span in spans if span.splittable)
    if count > MAX_SPLITS:
        raise UsageError(
            f"A split size of {split_size:,} makes {count:,} map tasks; the limit is {MAX_SPLITS:,}.",
            "Give a larger --split-size, or none.",
        )
