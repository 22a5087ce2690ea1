"""Running a job on a sample in one way, in this process, through the engine's own shuffle."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

from aiomr.checker.configurations import Combiner, Configuration
from aiomr.checker.sample import Sample, SampleRecord
from aiomr.errors import DataError
from aiomr.folds import Fold
from aiomr.job import Job, Pair, Task
from aiomr.runs import Collector, Groups, Partitioning, decode_value, encode_value, locate, route
from aiomr.runs.combiner import pairs_of
from aiomr.submit.temp_dirs import LocalTempDir
from aiomr.tasks.base_task import BaseTask, brief
from aiomr.tasks.calls import Calls
from aiomr.tasks.failures import describe
from aiomr.tasks.sample_task import choose_cuts
from aiomr.units import MiB

_BUDGET = 256 * MiB  # enough that no spill runs the combiner more often than a way asks for


@dataclass
class RunResult:
    """What came of one run: its encoded pairs, part after part, or its failure."""

    configuration: Configuration
    pairs: list[bytes] = field(default_factory=list)
    failure: str | None = None
    counters: Counter[str] = field(default_factory=Counter)
    stats: Counter[str] = field(default_factory=Counter)
    keys: list[Any] = field(default_factory=list)  # those that reduce was called with
    dropped: list[Any] = field(default_factory=list)  # keys for which the combiner yielded nothing
    hooks_that_yield: set[str] = field(default_factory=set)


class _Failed(Exception):
    pass


@dataclass(frozen=True)
class SampleRunner:
    job: Job
    sample: Sample
    skips_bad_records: bool = False

    def run(self, configuration: Configuration) -> RunResult:
        outcome = RunResult(
            configuration, stats=Counter(map_tasks=configuration.splits, reduce_tasks=configuration.reducers)
        )
        try:
            with closing(LocalTempDir()) as scratch:
                self._run(outcome, str(scratch.path))
        except _Failed as failed:
            outcome.failure = str(failed)
        return outcome

    def pairs(self, outcome: RunResult) -> Iterator[Pair]:
        return (decode_value(pair, self.sample.classes) for pair in outcome.pairs)

    def changing(self, **settings: Any) -> "SampleRunner":
        """Trials of a job that has these settings in place of its own."""
        job = deepcopy(self.job)
        vars(job).update(settings)
        return replace(self, job=job)

    def shuffled(self, configuration: Configuration) -> dict[Any, list[Any]]:
        """Each key's values, as they leave the map side. Empty if the run fails."""
        runner = self.changing(
            reduce=lambda key, values: [(key, list(values))],
            reduce_setup=list,
            reduce_cleanup=list,
            group_by=None,
            partition=None,
        )
        outcome = runner.run(configuration)
        return {} if outcome.failure else dict(runner.pairs(outcome))

    def _run(self, outcome: RunResult, scratch: str) -> None:
        configuration, job = outcome.configuration, self.job
        keep = partial(self._keep, outcome.pairs)
        if not configuration.reducers:
            for index, split in enumerate(configuration.cut(self.sample.records)):
                self._map_stream(index, split).run(keep, outcome)
            return
        shuffle = Partitioning(configuration.reducers, job.partition_by, job.group_by, job.sort_values)
        if job.total_order and configuration.reducers > 1:
            shuffle = replace(shuffle, cuts=self._cuts(shuffle))
        paths = [os.path.join(scratch, f"runs-{index}") for index in range(configuration.splits)]
        for index, split in enumerate(configuration.cut(self.sample.records)):
            self._map_stream(index, split).collect(paths[index], shuffle, scratch, outcome)
        for index in range(configuration.reducers):
            runs = [locate(path, index) for path in paths]
            with closing(Groups(runs, shuffle, _BUDGET, scratch)) as groups:
                _Reduce(self._copy("reduce", index), groups, outcome.keys).run(keep, outcome)

    def _cuts(self, shuffle: Partitioning) -> list[bytes]:
        routes: list[tuple[bytes, float]] = []
        self._map_stream(0, self.sample.records).run(
            lambda pairs: routes.extend((route(key, shuffle), 1.0) for key, _ in pairs),
            RunResult(Configuration()),
        )
        return choose_cuts(routes, shuffle.reducers)

    def _map_stream(self, index: int, split: list[SampleRecord]) -> "_Map":
        return _Map(self._copy("map", index), self.sample, split, self.skips_bad_records)

    def _copy(self, kind: str, index: int) -> Job:
        job = deepcopy(self.job)
        job.task = Task(kind, index, 0, "inline")
        return job

    def _keep(self, kept: list[bytes], pairs: Iterator[Pair]) -> None:
        kept.extend(encode_value(pair, self.sample.classes) for pair in pairs)


class _Attempt(BaseTask):
    def __init__(self, job: Job, phase: str) -> None:
        super().__init__(job, phase)
        self._hooks_that_yield: set[str] = set()

    def run(self, consume: Callable[[Iterator[Pair]], None], outcome: RunResult) -> None:
        with self._explained():
            self.drain(consume)
        self._report(outcome)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            raise _Failed(describe(error, self.where(), self.calls.results).message) from error

    def _report(self, outcome: RunResult) -> None:
        self._note_hook()
        outcome.hooks_that_yield |= self._hooks_that_yield
        outcome.counters.update(self.job.task._counters)
        phase = self.job.task.kind
        outcome.stats["map_input_records" if phase == "map" else "reduce_input_groups"] += self.records
        outcome.stats[f"{phase}_output_records"] += self.pairs

    def _begin(
        self, hook: str, function: Callable[[Any, Any], Any] | None, records: Iterable[Pair]
    ) -> Iterable[Pair]:
        self._note_hook()
        return super()._begin(hook, function, records)

    def _note_hook(self) -> None:
        if self.calls.pairs:
            self._hooks_that_yield.add(self.calls.hook)


class _Map(_Attempt):
    def __init__(self, job: Job, sample: Sample, split: list[SampleRecord], skips_bad_records: bool) -> None:
        super().__init__(job, "map")
        self._sample = sample
        self._split = split
        self._function = self._map_or_skip if skips_bad_records else job.map
        self._collector: Collector | None = None

    def collect(self, path: str, shuffle: Partitioning, scratch: str, outcome: RunResult) -> None:
        shuffle = replace(shuffle, partition=self.job.partition)
        combiner = outcome.configuration.combiner(_watched(self.job.combine, outcome.dropped))
        self._collector = Collector(path, shuffle, combiner, _BUDGET, scratch, always_combine=True)
        with closing(self._collector) as collector, self._explained():
            self.drain(collector.extend)
            made = collector.finish()
        outcome.stats.update(shuffle_records=made.records_out, shuffle_bytes=made.bytes_out)
        self._report(outcome)

    def where(self) -> str:
        calls, collector = self.calls, self._collector
        if collector and collector.failed and collector.combining is not None:
            return f"combine failed on the key {brief(collector.combining)}"
        if not calls.in_record:
            return "Writing the map's output failed"
        if calls.hook != "map":
            return f"{calls.hook} failed"
        record = f"the key {brief(calls.key)} and the value {brief(calls.value)}"
        return f"map failed on {self.job.task.input_file}, with {record}"

    def _record_stretches(self) -> Iterator[Iterable[Pair]]:
        task = self.job.task
        for origin, records in groupby(self._split, lambda record: (record.input_file, record.input_name)):
            task.input_file, task.input_name = origin
            yield self._begin("map", self._function, self._sample.pairs(records))

    def _map_or_skip(self, key: Any, value: Any) -> list[Pair]:
        try:
            return [deepcopy(pair) for pair in Calls("map", self.job.map, [(key, value)])]
        except DataError:
            raise
        except Exception:
            return []


def _watched(combine: Combiner | None, dropped: list[Any]) -> Combiner | None:
    if combine is None or isinstance(combine, Fold):
        return combine

    def watched(key: Any, values: Iterator[Any]) -> Iterator[Pair]:
        is_empty = True
        for pair in pairs_of(combine(key, values)):
            is_empty = False
            yield pair
        if is_empty:
            dropped.append(key)

    return watched


class _Reduce(_Attempt):
    def __init__(self, job: Job, groups: Groups, keys: list[Any]) -> None:
        super().__init__(job, "reduce")
        self._groups = groups
        self._keys = keys

    def where(self) -> str:
        if self.calls.hook == "reduce" and self.calls.in_record:
            return f"reduce failed on the key {brief(self.calls.key)}"
        return f"{self.calls.hook} failed"

    def _record_stretches(self) -> Iterator[Iterable[Pair]]:
        yield self._begin("reduce", self._reduce, self._groups)

    def _reduce(self, key: Any, values: Iterator[Any]) -> Any:
        self._keys.append(key)
        return self.job.reduce(key, values)


@contextmanager
def silenced() -> Iterator[None]:
    """What a job prints is worth reading once, not once for each run."""
    with ExitStack() as stack:
        nowhere = stack.enter_context(open(os.devnull, "w", errors="replace"))
        stack.enter_context(redirect_stdout(nowhere))
        stack.enter_context(redirect_stderr(nowhere))
        yield
