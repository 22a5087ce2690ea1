"""Runs a job on a sample in one configuration, with the engine's own tasks, and records what its hooks do."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO

from aiomr.checker.configurations import Combiner, Configuration
from aiomr.checker.sample import Sample
from aiomr.folds import Fold
from aiomr.formats import OutputFormat, Piece, Records
from aiomr.job import Job, Pair
from aiomr.protocol.model import Report
from aiomr.runners.pipeline import JobPipeline
from aiomr.runs import ROWS, Collector, NamedRows, Partitioning, decode_value, encode_value, route
from aiomr.runs.combiner import pairs_of
from aiomr.runs.definition_pickler import deep_copy
from aiomr.storage import File, Output, StorageContext
from aiomr.submit.plan import new_job_id
from aiomr.submit.temp_dirs import LocalTempDir
from aiomr.submit.validate import side_formats
from aiomr.tasks.base_task import BaseTask
from aiomr.tasks.batches import Source
from aiomr.tasks.context import TaskContext
from aiomr.tasks.failures import AttemptFailed
from aiomr.tasks.map_task import MapTask
from aiomr.tasks.reduce_task import ReduceTask
from aiomr.tasks.sample_task import choose_cuts
from aiomr.tasks.spec import InputFile, JobSpec, Program
from aiomr.units import MiB

_BUDGET = 256 * MiB  # enough that no spill runs the combiner more often than the configuration says


@dataclass
class RunResult:
    """The result of one run: its encoded pairs in part order, or its failure."""

    configuration: Configuration
    pairs: list[bytes] = field(default_factory=list)
    sides: dict[str, list[bytes]] = field(default_factory=dict)  # the same, for each side output
    failure: str | None = None
    counters: Counter[str] = field(default_factory=Counter)
    stats: Counter[str] = field(default_factory=Counter)
    keys: list[Any] = field(default_factory=list)  # those that reduce was called with
    dropped: list[Any] = field(default_factory=list)  # keys for which the combiner yielded nothing
    hooks_that_yield: set[str] = field(default_factory=set)
    yields_rows: bool = False


@dataclass(frozen=True)
class SampleRunner:
    job: Job
    sample: Sample
    skips_bad_records: bool = False

    def run(self, configuration: Configuration) -> RunResult:
        result = RunResult(configuration)
        try:
            cuts = self._cuts(configuration.reducers)
            self._run(result, lambda pair: result.pairs.append(encode_value(pair, self.sample.classes)), cuts)
        except AttemptFailed as failed:
            result.failure = failed.failure.message
        return result

    def pairs(self, result: RunResult) -> Iterator[Pair]:
        return (decode_value(pair, self.sample.classes) for pair in result.pairs)

    def pairs_and_rows(self, result: RunResult) -> Iterable[Pair]:
        """Its pairs as a later job would get them, with the names and types of their columns."""
        if not result.yields_rows:
            return self.pairs(result)
        items: list[Pair] = []

        def keep(pair: Pair) -> None:
            items.append((ROWS, deep_copy(pair[1])) if pair[0] is ROWS else deep_copy(pair))

        cuts = self._cuts(result.configuration.reducers)
        with silenced():
            self._run(RunResult(result.configuration), keep, cuts, takes_rows=True)
        return items

    def side_pairs(self, result: RunResult, name: str) -> Iterator[Pair]:
        return (decode_value(pair, self.sample.classes) for pair in result.sides.get(name, ()))

    def with_settings(self, **settings: Any) -> "SampleRunner":
        """A runner of a job that has these settings in place of its own."""
        job = deep_copy(self.job)
        vars(job).update(settings)
        return replace(self, job=job)

    def shuffled(self, configuration: Configuration) -> dict[Any, list[Any]]:
        """Each key's values, as they leave the map side. Empty if the run fails."""
        runner = self.with_settings(
            reduce=lambda key, values: [(key, list(values))],
            reduce_table=None,
            reduce_setup=list,
            reduce_cleanup=list,
            group_by=None,
            partition=None,
        )
        result = runner.run(configuration)
        return {} if result.failure else dict(runner.pairs(result))

    def _side_recorder(self, result: RunResult, name: str) -> Callable[[Pair], None]:
        pairs = result.sides[name] = []
        return lambda pair: pairs.append(encode_value(pair, self.sample.classes))

    def _cuts(self, reducers: int) -> list[bytes] | None:
        """The ranges of `total_order`, chosen from every key that `map` yields for the sample."""
        if not self.job.total_order or reducers < 2:
            return None
        partitioning = Partitioning(reducers, self.job.partition_by, self.job.group_by, self.job.sort_values)
        routes: list[tuple[bytes, float]] = []
        map_only = RunResult(Configuration(reducers=0))
        self._run(map_only, lambda pair: routes.append((route(pair[0], partitioning), 1.0)), None)
        return choose_cuts(routes, reducers)

    def _run(
        self,
        result: RunResult,
        emit: Callable[[Pair], None],
        cuts: list[bytes] | None,
        takes_rows: bool = False,
    ) -> None:
        """Each split is a range of the sample's records, and each pair of the output goes to `emit`."""
        configuration, count = result.configuration, len(self.sample.records)
        with closing(LocalTempDir()) as scratch:
            output = Output(scratch.path / "output", new_job_id())
            output.prepare()
            sides = {
                name: _CallbackFormat(self._side_recorder(result, name)) for name in side_formats(self.job)
            }
            spec = JobSpec(
                output.job_id,
                type(self.job).__name__,
                [InputFile(File("", "the sample", count, ""), 0, None)],
                [[Piece(0, start, end)] for start, end in configuration.split_ranges(count)],
                configuration.reducers,
                _BUDGET,
                output.url,
                skip_bad_records=sys.maxsize if self.skips_bad_records else 0,
                cuts=cuts,
                loop_fusion=False,
                input_types=self.sample.input_types,
                has_side_outputs=bool(sides),
            )
            program = Program(self.job, [Records()], _CallbackFormat(emit, takes_rows), sides)
            status = _ObservedPipeline(spec, program, scratch.path, self.sample, result).run()
        result.counters.update(status.counters)
        result.stats.update(status.stats | {"input_bytes": 0})


class _CallbackFormat(OutputFormat):
    """Passes each pair to a function instead of writing it. Copies of this format share the function."""

    def __init__(self, emit: Callable[[Pair], None], takes_rows: bool = False) -> None:
        self._emit = emit
        self._takes_rows = takes_rows

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        for pair in pairs:
            self._emit(pair)


class _ObservedPipeline(JobPipeline):
    def __init__(
        self, spec: JobSpec, program: Program, scratch: Path, sample: Sample, result: RunResult
    ) -> None:
        super().__init__(spec, program, scratch, StorageContext())
        self._sample = sample
        self._result = result

    def _new_task(self, context: TaskContext, program: Program) -> MapTask | ReduceTask:
        task = (_ObservedMap if context.kind == "map" else _ObservedReduce)(context, program)
        task.sample, task.result = self._sample, self._result
        return task


class _ObservedTask(BaseTask):
    """A task that records which of the job's hooks yield pairs."""

    sample: Sample
    result: RunResult
    _noted_pairs = 0

    def run(self) -> Report:
        report = super().run()
        self._note_hook()
        return report

    def _begin(
        self, hook: str, function: Callable[[Any, Any], Any] | None, records: Iterable[Pair]
    ) -> Iterable[Pair]:
        self._note_hook()
        return super()._begin(hook, function, records)

    def _expand(self, rows: NamedRows) -> Iterator[Pair]:
        self.result.yields_rows = True
        return super()._expand(rows)

    def _note_hook(self) -> None:
        if self.pairs > self._noted_pairs:
            self.result.hooks_that_yield.add(self.calls.hook)
        self._noted_pairs = self.pairs


class _ObservedMap(_ObservedTask, MapTask):
    """Reads from the sample, and applies the combiner as the configuration says."""

    def _new_collector(self, path: str) -> Collector:
        combiner = self.result.configuration.combiner(_recording_drops(self._combiner(), self.result.dropped))
        partitioning = self._spec.partitioning(self.job)
        return Collector(path, partitioning, combiner, _BUDGET, self._context._scratch, always_combine=True)

    def _sources(self) -> Generator[Source, None, None]:
        [piece], task = self._pieces, self._context
        for origin, records in groupby(self.sample.records[piece.start : piece.end], attrgetter("origin")):
            task.input_file, task.input_name = origin.file, origin.input_name
            yield Source(origin.file, origin.input_name, origin.format(), self.sample.pairs(records))


class _ObservedReduce(_ObservedTask, ReduceTask):
    """Records each key that `reduce` is called with."""

    def _record_segments(self) -> Iterator[Iterable[Pair]]:
        is_plain = self.hooks.reduce == "reduce" and not self._rows_limit
        yield self._begin("reduce", self._reduce, self.groups) if is_plain else self._begin_reduce()

    def _reduce(self, key: Any, values: Iterator[Any]) -> Any:
        self.result.keys.append(key)
        return self.job.reduce(key, values)


def _recording_drops(combine: Combiner | None, dropped: list[Any]) -> Combiner | None:
    if combine is None or isinstance(combine, Fold):
        return combine

    def recording(key: Any, values: Iterator[Any]) -> Iterator[Pair]:
        is_empty = True
        for pair in pairs_of(combine(key, values)):
            is_empty = False
            yield pair
        if is_empty:
            dropped.append(key)

    return recording


@contextmanager
def silenced() -> Iterator[None]:
    """Discard what the job prints, so that it is shown for the baseline run only."""
    with ExitStack() as stack:
        devnull = stack.enter_context(open(os.devnull, "w", errors="replace"))
        stack.enter_context(redirect_stdout(devnull))
        stack.enter_context(redirect_stderr(devnull))
        yield
