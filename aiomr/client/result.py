"""`Result`: a finished job's output pairs, counters and stats."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from time import perf_counter

from aiomr.job import Pair
from aiomr.protocol.model import Counters, Stats
from aiomr.submit.result_location import BaseResult, ResultLocation
from aiomr.tasks.inputs import read_files

# `async for` reads ahead in a thread for this many seconds at a time. That bounds a batch's size in bytes
# whatever the format and however its values nest, since decoding fills only a few megabytes in that time.
_READ_AHEAD = 0.002


class Result(BaseResult):
    """Iterates as pairs, in part order, any number of times, and can be another job's input or side data.

    A job that ran with an `output` is read back in its output format; any other keeps its pairs' types.
    """

    def __init__(self, stored: ResultLocation, counters: Counters, stats: Stats) -> None:
        self.counters: Counter[str] = Counter(counters)
        self.stats = stats
        super().__init__(stored)

    def __iter__(self) -> Iterator[Pair]:
        location = self._location
        # A generator, so that an iterator keeps its result alive.
        yield from read_files(location.files(), location.reader(), location.output.storage)

    async def __aiter__(self) -> AsyncIterator[Pair]:
        pairs = iter(self)
        while batch := await asyncio.to_thread(_read_ahead, pairs):
            for pair in batch:
                yield pair

    def __deepcopy__(self, memo: object) -> "Result":
        return self

    def __repr__(self) -> str:
        written = "reduce_output_records" if self.stats["reduce_tasks"] else "map_output_records"
        return f"<Result of {self._location.job_name}: {self.stats[written]:,} pairs>"


def _read_ahead(pairs: Iterator[Pair]) -> list[Pair]:
    batch, deadline = [], perf_counter() + _READ_AHEAD
    for pair in pairs:
        batch.append(pair)
        if perf_counter() > deadline:
            break
    return batch
