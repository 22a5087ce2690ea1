"""`Result`: a finished job's output pairs, counters and stats."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from itertools import islice

from aiomr.job import Pair
from aiomr.protocol.model import Counters, Stats
from aiomr.submit.result_location import BaseResult, ResultLocation
from aiomr.tasks.inputs import read_files

_BATCH_SIZE = 1000  # pairs read in a thread at a time, when iterating asynchronously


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
        while batch := await asyncio.to_thread(list, islice(pairs, _BATCH_SIZE)):
            for pair in batch:
                yield pair

    def __deepcopy__(self, memo: object) -> "Result":
        return self

    def __repr__(self) -> str:
        written = "reduce_output_records" if self.stats["reduce_tasks"] else "map_output_records"
        return f"<Result of {self._location.job_name}: {self.stats[written]:,} pairs>"
