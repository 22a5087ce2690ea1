"""A reduce task: merges its runs, calls its hook, and writes a part file."""

from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from numbers import Number
from typing import Any

from msgspec.structs import replace

from aiomr.folds import Fold
from aiomr.job import Pair
from aiomr.protocol.model import Report
from aiomr.runs import (
    CorruptRun,
    Groups,
    NamedRows,
    Partitioning,
    Run,
    claims_in,
    locate,
    refuse_split_keys,
    schemas_in,
)
from aiomr.tasks.assignment import RunLocation
from aiomr.tasks.base_task import BaseTask
from aiomr.tasks.batches import first_row
from aiomr.tasks.context import TaskContext
from aiomr.tasks.failures import brief
from aiomr.tasks.hooks import batch_size
from aiomr.tasks.page_cache import is_crowded_by, read_runs_ahead, release
from aiomr.tasks.spec import Program

_SAMPLED_PAIRS = 100
_MAX_FIELDS = 8  # more numbers than this make a list, not a total


class ReduceTask(BaseTask):
    def __init__(self, context: TaskContext, program: Program) -> None:
        super().__init__(context, program)
        spec, sources = self._spec, context._assignment.sources
        self.runs = [_find(source, position, context._index) for position, source in enumerate(sources)]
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
        if not calls.in_record or isinstance(calls.value, NamedRows):
            return f"{self.hooks.reduce} failed"
        if calls.hook == "reduce_table":
            first, last = (brief(first_row(rows)) for rows in (calls.value, calls.value[-1:]))
            return f"reduce_table failed on the {len(calls.value):,} rows from {first} to {last}"
        return (
            f"reduce failed on the key {brief(calls.key)}"
            if calls.hook == "reduce"
            else f"{calls.hook} failed"
        )

    def _record_segments(self) -> Iterator[Iterable[Pair]]:
        refuse_split_keys(self._claims)
        pairs = iter(self._begin_reduce())
        yield self._sampled(pairs)
        yield pairs

    def _begin_reduce(self) -> Iterable[Pair]:
        job: Any = self.job
        if self.hooks.reduce == "reduce_table":
            from aiomr.tasks.reduce_tables import tables_of_groups

            self.makes_numbers = False
            size = batch_size(job, "reduce_table")
            tables = tables_of_groups(self.groups, schemas_in(self.runs), self._spec, size)
            return self._begin("reduce_table", lambda _, t: job.reduce_table(t), zip(repeat(None), tables))
        if not isinstance(job.reduce, Fold):
            return self._begin("reduce", job.reduce, self.groups)
        if not (self._rows_limit and (schemas := schemas_in(self.runs))):
            return self._begin("reduce", None, self.groups.pairs(job.reduce))
        from aiomr.tasks.reduce_tables import folded_parts

        parts = folded_parts(self.groups, schemas, job.reduce, job.group_by)
        return self._begin("reduce", lambda _, part: part, zip(repeat(None), parts))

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
