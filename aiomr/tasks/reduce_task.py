"""A reduce attempt's stream: its merged runs, through the job's `reduce`."""

from collections.abc import Iterable, Iterator
from itertools import islice
from numbers import Number

from aiomr.folds import Fold
from aiomr.job import Job, Pair
from aiomr.runs import CorruptRun, Groups, Run, locate
from aiomr.tasks.assignment import Assignment, RunLocation
from aiomr.tasks.base_task import BaseTask, brief
from aiomr.tasks.page_cache import read_runs_ahead, release
from aiomr.tasks.spec import JobSpec

_SAMPLED_PAIRS = 100
_MAX_FIELDS = 8  # more numbers than this make a list, not a total


class ReduceTask(BaseTask):
    def __init__(self, spec: JobSpec, job: Job, assignment: Assignment) -> None:
        super().__init__(job, "reduce", may_loop=not spec.profile)
        partition = assignment.attempt.index
        self.runs = [_find(source, position, partition) for position, source in enumerate(assignment.sources)]
        read_runs_ahead(self.runs)
        self.size = sum(run.records for run in self.runs)
        self.groups = Groups(self.runs, spec.shuffle(job), spec.budget, assignment.scratch)
        self.makes_numbers = True  # going by its first pairs

    def release_input(self) -> None:
        for run in self.runs:
            release(run.path, run.offset, run.offset + run.length)

    def where(self) -> str:
        calls = self.calls
        if not calls.in_record:
            return "reduce failed"
        return (
            f"reduce failed on the key {brief(calls.key)}"
            if calls.hook == "reduce"
            else f"{calls.hook} failed"
        )

    def _record_stretches(self) -> Iterator[Iterable[Pair]]:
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
