"""The jobs behind `aiomr streaming`. Their records are blocks of lines, and their keys and values bytes."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from aiomr.formats import Lines
from aiomr.job import Job, Pair, Pairs
from aiomr.runs import Collector, Groups, Partitioning, locate
from aiomr.streaming.environment import as_variables, piece_settings, task_settings
from aiomr.streaming.files import working_directory
from aiomr.streaming.keyfields import KeyFields
from aiomr.streaming.lines import BLOCK, LineBlocks, add_lines, rejoin_lines, split_lines
from aiomr.streaming.reporter import Reporter
from aiomr.streaming.script import Command, Script
from aiomr.tasks.context import TaskContext


class Cut(NamedTuple):
    """A line's key ends at the separator after so many fields."""

    separator: bytes
    fields: int


@dataclass(frozen=True)
class Stage:
    """With no command, pairs pass as they are."""

    command: Command | None
    joiner: bytes  # between key and value on the way in
    cut: Cut  # on the way out


@dataclass(frozen=True)
class StreamingPlan:
    mapper: Stage
    combiner: Stage
    reducer: Stage
    input_cut: Cut | None  # None where the input's lines have no key
    output_joiner: bytes
    partitioner: Callable[[bytes, int], int]
    comparator: KeyFields | None
    settings: dict[str, str]
    variables: dict[str, str]  # from -cmdenv
    home: str
    reporter_prefix: bytes
    timeout: float
    exit_matters: bool


class StreamingMap(Job):
    """Map-only. As in Hadoop, each piece of a file gets a mapper of its own."""

    plan: StreamingPlan
    shipped: Path
    input_format = output_format = LineBlocks()

    def map_setup(self) -> None:
        self._begin("map_input_records", "map_output_records")
        self._pieces = iter(self._context._spec.splits[self.task.index])

    def map(self, _: None, block: bytes) -> Pairs:
        plan = self.plan
        self._count("map_input_records", block)
        if plan.mapper.command is None:
            return self._mapped([block])
        if not block:
            return self._mapped(self._next_mapper(plan.mapper.command))
        assert self._script
        if plan.input_cut:
            block = rejoin_lines(block, *plan.input_cut, plan.mapper.joiner)
        return self._mapped(self._script.feed(block))

    def map_cleanup(self) -> Pairs:
        return self._mapped(self._finish())

    def _mapped(self, blocks: Iterable[bytes]) -> Iterable[Pair]:
        return self._written(self._counted("map_output_records", blocks), self.plan.mapper.cut)

    def _written(self, blocks: Iterable[bytes], cut: Cut) -> Iterator[Pair]:
        return ((None, rejoin_lines(block, *cut, self.plan.output_joiner)) for block in blocks)

    def _next_mapper(self, command: Command) -> Iterator[bytes]:
        yield from self._finish()
        piece = piece_settings(self._context, next(self._pieces), self.plan.home)
        self._start(command, f"on {self.task.input_file}", piece)

    def _begin(self, *stats: str) -> None:
        assert isinstance(self.task, TaskContext)
        self._context = self.task
        self._context._stats.update(dict.fromkeys(stats, 0))
        self._context._closing.callback(self._stop)
        self._script: Script | None = None
        self._directory = working_directory(Path(self._context._scratch), self.shipped)

    def _start(self, command: Command, place: str, settings: dict[str, object]) -> Script:
        plan, directory = self.plan, self._directory
        settings = {**plan.settings, **task_settings(self._context, directory), **settings}
        own = {"PWD": str(directory), "TMPDIR": str(directory.parent)}
        environment = os.environ | as_variables(settings) | own | plan.variables
        reporter = Reporter(self._context, plan.reporter_prefix, place)
        self._script = Script(command, directory, environment, reporter, plan.timeout, plan.exit_matters)
        return self._script

    def _finish(self) -> Iterable[bytes]:
        return self._script.finish() if self._script else ()

    def _stop(self) -> None:
        if self._script:
            self._script.close()

    def _count(self, stat: str, block: bytes) -> None:
        self._context._stats[stat] += block.count(b"\n")

    def _counted(self, stat: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._count(stat, block)
            yield block


class Streaming(StreamingMap):
    """With a comparator, the engine's key is a tuple whose last field is the script's key."""

    def partition(self, key: Any, reducers: int) -> int:
        return self.plan.partitioner(key[-1] if self.plan.comparator else key, reducers)

    def reduce_setup(self) -> None:
        self._begin("reduce_output_records")
        self._pending = bytearray()
        self._joiner = self.plan.output_joiner
        self._has_input = False
        if command := self.plan.reducer.command:
            self._joiner = self.plan.reducer.joiner
            self._start(command, f"on partition {self.task.index}", {})

    def reduce(self, key: Any, values: Iterator[bytes]) -> Pairs:
        if type(key) is tuple:
            key = key[-1]
        return (
            self._overflow(key, values)
            if add_lines(self._pending, key, self._joiner, values, BLOCK)
            else None
        )

    def reduce_cleanup(self) -> Iterator[Pair]:
        yield from self._flush()
        for pair in self._reduced(self._finish()):
            if self._has_input:  # Hadoop drops what the reducer of an empty partition writes
                yield pair

    def _mapped(self, blocks: Iterable[bytes]) -> Iterable[Pair]:
        return self._pairs(self._counted("map_output_records", blocks), self.plan.mapper.cut)

    def _pairs(self, blocks: Iterable[bytes], cut: Cut) -> Iterator[Pair]:
        pairs = chain.from_iterable(split_lines(block, *cut) for block in blocks)
        comparator = self.plan.comparator
        return ((comparator.sort_key(key), value) for key, value in pairs) if comparator else pairs

    def _overflow(self, key: bytes, values: Iterator[bytes]) -> Iterator[Pair]:
        yield from self._flush()
        while add_lines(self._pending, key, self._joiner, values, BLOCK):
            yield from self._flush()

    def _flush(self) -> Iterable[Pair]:
        block = bytes(self._pending)
        self._pending.clear()
        self._has_input |= bool(block)
        if self._script:
            return self._reduced(self._script.feed(block))
        self._count("reduce_output_records", block)
        return [(None, block)]

    def _reduced(self, blocks: Iterable[bytes]) -> Iterator[Pair]:
        return self._written(self._counted("reduce_output_records", blocks), self.plan.reducer.cut)


class StreamingCombined(Streaming):
    """Sorts all of a map's output first, so that one run of the combiner serves every key."""

    def map_setup(self) -> None:
        super().map_setup()
        context = self._context
        self._sorted = os.path.join(context._scratch, "uncombined")
        self._collector = Collector(
            self._sorted, Partitioning(1), None, context._spec.budget, context._scratch
        )
        context._closing.callback(self._collector.close)

    def map_cleanup(self) -> Pairs:
        super().map_cleanup()
        if not self._collector.finish().records_out:
            return None
        return self._pairs(self._combined(), self.plan.combiner.cut)

    def _mapped(self, blocks: Iterable[bytes]) -> Iterable[Pair]:
        self._collector.extend(super()._mapped(blocks))
        return []

    def _combined(self) -> Iterator[bytes]:
        context, combiner, pending = self._context, self.plan.combiner, bytearray()
        assert combiner.command
        script = self._start(combiner.command, f"in map {self.task.index}", {})
        groups = Groups([locate(self._sorted, 0)], Partitioning(1), context._spec.budget, context._scratch)
        with closing(groups):
            for key, values in groups:
                while add_lines(
                    pending, key[-1] if type(key) is tuple else key, combiner.joiner, values, BLOCK
                ):
                    yield from script.feed(bytes(pending))
                    pending.clear()
        yield from script.feed(bytes(pending))
        yield from script.finish()


class StreamingOffsets(Job):
    """Hadoop's job with no mapper and no reducer, whose keys are the lines' offsets."""

    joiner: str
    input_format = output_format = Lines(errors="surrogateescape")

    def map(self, offset: int, line: str) -> Iterator[Pair]:
        yield offset, f"{offset}{self.joiner}{line}"

    @staticmethod
    def by_offset(offset: int, reducers: int) -> int:
        return offset % 2**31 % reducers
