"""What a finished job gives back."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from itertools import islice

from msgspec import Struct

from aiomr.client.scratch import Temporary
from aiomr.errors import UsageError
from aiomr.formats import CSV, InputFormat, OutputFormat
from aiomr.job import Pair
from aiomr.scheduler.model import Counters, Stats
from aiomr.storage import File, Output
from aiomr.tasks.inputs import read_files

_BATCH = 1000  # pairs between two turns of the event loop


class Stored(Struct):
    """Where a result is."""

    job_name: str
    output: Output
    parts: list[File]
    format: OutputFormat
    job_format: OutputFormat  # the one that the job asks for
    temporary: Temporary | None  # holds the output, unless the user named one
    headless: bool = False  # it is CSV with no header

    def files(self) -> list[File]:
        if self.temporary and not self.temporary.close.alive:
            raise UsageError(
                f"The result of {self.job_name} was temporary, and went when its client closed.",
                "Read it before the client closes, or keep it with output= or client.save().",
            )
        return self.parts

    def reader(self) -> InputFormat:
        if type(self.format) is CSV and not self.headless:
            return self.format._reading_back()
        if not isinstance(self.format, InputFormat):
            raise UsageError(
                f"The result of {self.job_name} cannot be read back, since {self.format!r} only writes.",
                "Run the job without output=, and write its result with client.save().",
            )
        if self.headless:
            raise UsageError(
                f"The result of {self.job_name} cannot be read back, since it is CSV with no header.",
                "Give its output format columns=[...], or run the job without output= and use client.save().",
            )
        return self.format


class Result:
    """Iterates as pairs, in part order, any number of times, and can be another job's input or side data.

    A job that ran with an `output` is read back in its output format; any other keeps its pairs' types.
    """

    def __init__(self, stored: Stored, counters: Counters, stats: Stats) -> None:
        self.counters: Counter[str] = Counter(counters)
        self.stats = stats
        self._stored = stored

    def __iter__(self) -> Iterator[Pair]:
        # A generator, so that an iterator keeps its result alive.
        yield from read_files(self._stored.files(), self._stored.reader())

    async def __aiter__(self) -> AsyncIterator[Pair]:
        pairs = iter(self)
        while batch := await asyncio.to_thread(list, islice(pairs, _BATCH)):
            for pair in batch:
                yield pair

    def __deepcopy__(self, memo: object) -> "Result":
        return self

    def __repr__(self) -> str:
        written = "reduce_output_records" if self.stats["reduce_tasks"] else "map_output_records"
        return f"<Result of {self._stored.job_name}: {self.stats[written]:,} pairs>"


def stored(result: Result) -> Stored:
    return result._stored
