"""A reduce task: merges its runs, calls `reduce`, and writes a part file."""

from collections.abc import Iterable, Iterator
from itertools import islice
from numbers import Number

from msgspec.structs import replace

from aiomr.folds import Fold
from aiomr.job import Pair
from aiomr.protocol.model import Report
from aiomr.runs import CorruptRun, Groups, Partitioning, Run, claims_in, locate, refuse_split_keys
from aiomr.tasks.assignment import RunLocation
from aiomr.tasks.base_task import BaseTask, brief
from aiomr.tasks.context import TaskContext
from aiomr.tasks.page_cache import is_crowded_by, read_runs_ahead, release
from aiomr.tasks.spec import Program

_SAMPLED_PAIRS = 100
_MAX_FIELDS = 8  # more numbers than this make a list, not a total


class ReduceTask(BaseTask):
    def __init__(self, context: TaskContext, program: Program) -> None:
        super().__init__(context, program)
        spec, sources = self._spec, context._assignment.sources
        self.runs = [_find(source, position, context.index) for position, source in enumerate(sources)]
        read_runs_ahead(self.runs)
        self.size = sum(run.records for run in self.runs)
        partitioning = spec.partitioning(self.job)
        self.groups = Groups(self.runs, partitioning, spec.budget, context._scratch)
        claims = claims_in(self.runs) if partitioning.needs_claims else []
        self._claims = Groups(claims, Partitioning(1), spec.budget, context._scratch)
        self.makes_numbers = True  # whether the output's values are numbers, judged by the first pairs

    def progress(self) -> tuple[int, int, int]:
        return self.groups.records_read, self.size, self.pairs + self.groups.work + self._claims.work

    def close(self) -> None:
        self.groups.close()
        self._claims.close()

    def _run(self) -> Report:
        report = self._write_output(self._output_format)
        if is_crowded_by(sum(run.length for run in self.runs) * self._spec.reducers, self._spec.slots):
            for run in self.runs:
                release(run.path, run.offset, run.offset + run.length)
        stats = {
            "reduce_input_records": self.size,
            "reduce_input_groups": self.groups.groups,
            "reduce_output_records": self.pairs,
        }
        return replace(report, stats=report.stats | stats)

    def where(self) -> str:
        calls = self.calls
        if not calls.in_record:
            return "reduce failed"
        return (
            f"reduce failed on the key {brief(calls.key)}"
            if calls.hook == "reduce"
            else f"{calls.hook} failed"
        )

    def _record_segments(self) -> Iterator[Iterable[Pair]]:
        refuse_split_keys(self._claims)
        if isinstance(self.job.reduce, Fold):
            pairs = iter(self._begin("reduce", None, self.groups.pairs(self.job.reduce)))
        else:
            pairs = iter(self._begin("reduce", self.job.reduce, self.groups))
        yield self._sampled(pairs)
        yield pairs

    def _sampled(self, pairs: Iterator[Pair]) -> Iterator[Pair]:
        for key, value in islice(pairs, _SAMPLED_PAIRS):
            fields = value if isinstance(value, tuple) and len(value) <= _MAX_FIELDS else [value]
            self.makes_numbers &= all(isinstance(field, Number) for field in fields)
            yield key, value


def _find(source: RunLocation, position: int, partition: int) -> Run:
    if source.extent:
        return Run(source.path, *source.extent)
    try:
        return locate(source.path, partition)
    except CorruptRun as error:
        error.position = position
        raise
