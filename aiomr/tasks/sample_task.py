"""The sample task of `total_order`, and the cutting of its sample into key ranges of equal weight."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from aiomr.formats import InputFormat, OutputFormat, Piece, Records, keys_are_offsets
from aiomr.formats.base import in_pieces
from aiomr.job import Pair
from aiomr.protocol.model import Report
from aiomr.runs import MAX_KEY_SIZE, ROWS, route
from aiomr.storage import File
from aiomr.tasks.context import TaskContext
from aiomr.tasks.map_task import MapTask
from aiomr.tasks.spec import Program, SampleStage
from aiomr.units import MiB

KEYS_PER_REDUCER = 4000
MAX_KEYS = 2_000_000
MAX_BYTES = 32 * MiB  # of all the sampled keys, so there are fewer when they are long
RECORDS_PER_WINDOW = 25  # few, since neighbours in a sorted input have nearly the same keys

_PROBE = 16 * 1024


def sample_size(reducers: int) -> int:
    return min(KEYS_PER_REDUCER * reducers, MAX_KEYS)


class Sample:
    """Keys' routes (see `Partitioning`) with their weights. When too many are held, about half go."""

    def __init__(self, max_keys: int, max_bytes: int, draw: Callable[[], float]) -> None:
        self._max_keys, self._max_bytes, self._draw = max_keys, max_bytes, draw
        self._kept: list[tuple[bytes, float]] = []
        self._size = 0
        self._chance = 1.0

    def drawn(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Those of these that are to be added, each before the next is drawn."""
        draw = self._draw
        for pair in pairs:
            if pair[0] is ROWS:
                yield from self._drawn_rows(pair[1])
            elif draw() < self._chance:
                yield pair

    def _drawn_rows(self, part: Any) -> Iterator[Pair]:
        """Only the keys of the rows that are drawn become objects."""
        for piece in in_pieces(part, MiB):
            draw, chance = self._draw, self._chance
            keys = piece.keys_at([row for row in range(len(piece)) if draw() < chance])
            yield from ((key, None) for key in keys if draw() * chance < self._chance)

    def add(self, route: bytes, weight: float) -> None:
        self._kept.append((route, weight))
        self._size += len(route)
        while len(self._kept) > self._max_keys or self._size > self._max_bytes:
            self._kept = [entry for entry in self._kept if self._draw() < 0.5]
            self._size = sum(len(route) for route, _ in self._kept)
            self._chance /= 2

    def __iter__(self) -> Iterator[tuple[bytes, float]]:
        return ((route, weight / self._chance) for route, weight in self._kept)


class SampleTask(MapTask):
    """Maps small windows spread over the split, or all of a file in which it cannot seek to a record."""

    def __init__(self, context: TaskContext, program: Program, stage: SampleStage) -> None:
        super().__init__(context, program)
        spec = self._spec
        self._partitioning = spec.partitioning(program.job)
        total = max(1, sum(file.file.size for file in spec.files))
        self._records_per_byte = stage.keys / total
        self._max_keys = max(100, int(4 * self._records_per_byte * self.size))
        self._max_bytes = max(4 * MAX_KEY_SIZE, MAX_BYTES * self.size // total)
        self._random = random.Random(context._index)
        self._scale = 1.0  # how many records the current one stands for

    def drain(self, consume: Callable[[Iterator[Pair]], None]) -> None:
        super().drain(lambda pairs: consume(iter(self._sample(pairs))))

    def _write_output(self, format: OutputFormat) -> Report:
        return super()._write_output(Records())

    def _sample(self, pairs: Iterable[Pair]) -> Sample:
        sample = Sample(self._max_keys, self._max_bytes, self._random.random)
        for key, _ in sample.drawn(pairs):
            sample.add(route(key, self._partitioning), self._scale)
        return sample

    def _read(self, format: InputFormat, raw: BinaryIO, file: File, piece: Piece) -> Iterator[Pair]:
        def read(start: int, end: int) -> Iterator[Pair]:
            return self._read_range(format, raw, file, start, end)

        size = piece.end - piece.start
        wanted = self._records_per_byte * size
        if not keys_are_offsets(format, file.name) or size <= 4 * _PROBE or self._spec.record_limits:
            self._scale = 1.0
            yield from super()._read(format, raw, file, piece)
            return
        middle = piece.start + size // 2
        record_size = _PROBE / max(0.01, sum(1 for _ in read(middle, middle + _PROBE)))
        stride = size // max(1, round(wanted / RECORDS_PER_WINDOW)) + 1
        width = min(stride, max(1, round(RECORDS_PER_WINDOW * record_size)))
        self._scale = stride / width
        for start in range(piece.start, piece.end, stride):
            start += self._random.randint(0, stride - width)  # out of step with any period in the data
            if start < piece.end:
                yield from read(start, min(start + width, piece.end))


def choose_cuts(routes: Iterable[tuple[bytes, float]], reducers: int) -> list[bytes]:
    """The first route of each range after the first. A key too heavy for any range gets one to itself."""
    sample = Sample(MAX_KEYS, MAX_BYTES, random.Random(0).random)
    for key, weight in sample.drawn(routes):
        sample.add(key, weight)
    weights: dict[bytes, float] = defaultdict(float)
    for key, weight in sample:
        weights[key] += weight
    ordered = sorted(weights.items())

    def cuts_for(capacity: float) -> list[bytes]:
        cuts, load = [], 0.0
        for key, weight in ordered:
            if load and load + weight > capacity:
                cuts.append(key)
                load = 0.0
            load += weight
        return cuts

    too_small, enough = 0.0, sum(weights.values()) * 1.001
    while enough - too_small > 0.002 * enough and len(ordered) > reducers:
        capacity = (too_small + enough) / 2
        if len(cuts_for(capacity)) < reducers:
            enough = capacity
        else:
            too_small = capacity
    return cuts_for(enough if len(ordered) > reducers else 0)
