"""The configurations of combiner, splits and reducers to try. None should change a job's result."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from enum import Enum
from itertools import cycle, islice, pairwise
from typing import Any

from aiomr.job import Job, Pair
from aiomr.runs.combiner import as_pair, pairs_of
from aiomr.tasks.hooks import hooks_of
from aiomr.units import plural

Combiner = Callable[[Any, Iterator[Any]], Any]

_MANY_SPLITS = 16
_BATCH_SIZES = (2, 1, 3, 1, 8, 50)


class CombinerMode(Enum):
    NEVER = "no combiner"
    ONCE = "the combiner applied once"
    TWICE = "the combiner applied again to its own output"
    TO_SOME = "the combiner applied to some values and not to others"
    IN_STAGES = "the combiner applied to a few values at a time, then to what that leaves"


@dataclass(frozen=True)
class Configuration:
    combiner_mode: CombinerMode = CombinerMode.NEVER
    splits: int = 1
    reducers: int = 1  # 0 for a map-only job
    on_cluster: bool = False  # which chooses the splits, and when to combine

    def describe(self, job: Job) -> str:
        if self.on_cluster:
            return "a real task process"
        parts = [self.combiner_mode.value] if job.combine is not None else []
        parts.append(plural(self.splits, "split"))
        if self.reducers:
            parts.append(plural(self.reducers, "reducer"))
        return ", ".join(parts)

    def split_ranges(self, records: int) -> list[tuple[int, int]]:
        """The splits are of unequal size, since over equal ones a mean of means would be right."""
        spare = records - self.splits
        return list(pairwise(n + spare * n * n // self.splits**2 for n in range(self.splits + 1)))

    def combiner(self, combine: Combiner | None) -> Combiner | None:
        """What the engine is to call once for each key. Values always stay in input order."""
        if combine is None or self.combiner_mode is CombinerMode.NEVER:
            return None
        if self.combiner_mode is CombinerMode.ONCE:
            return combine

        def repeated(key: Any, values: Iterator[Any]) -> Iterable[Pair]:
            if self.combiner_mode is CombinerMode.TWICE:
                pairs = _apply(combine, key, list(values))
            else:
                pairs = _apply_to_some(combine, key, values)
            if self.combiner_mode is not CombinerMode.TO_SOME and pairs:
                pairs = _apply(combine, key, [value for _, value in pairs])
            return pairs

        return repeated


def baseline_configuration(job: Job, pinned_reducers: int | None) -> Configuration:
    return Configuration(reducers=0 if hooks_of(job).reduce is None else pinned_reducers or 1)


def other_configurations(job: Job, records: int, pinned_reducers: int | None) -> list[Configuration]:
    """Each adds one change to those before it, so the first that disagrees points at the cause."""
    baseline = baseline_configuration(job, pinned_reducers)
    few, many = min(records, 2), min(records, _MANY_SPLITS)
    reducers = [baseline.reducers] if pinned_reducers or not baseline.reducers else [2, 13]
    configurations = [replace(baseline, splits=splits) for splits in (few, many)]
    configurations += [replace(baseline, reducers=count) for count in reducers]
    configurations.append(Configuration(CombinerMode.NEVER, many, reducers[-1]))
    if job.combine is not None:
        configurations += [
            replace(baseline, combiner_mode=CombinerMode.ONCE, splits=splits) for splits in (1, few, many)
        ]
        configurations += [
            replace(baseline, combiner_mode=mode) for mode in (CombinerMode.TWICE, CombinerMode.TO_SOME)
        ]
        configurations.append(Configuration(CombinerMode.IN_STAGES, few, reducers[0]))
    return [configuration for configuration in dict.fromkeys(configurations) if configuration != baseline]


def _apply(combine: Combiner, key: Any, values: list[Any]) -> list[Pair]:
    pairs = map(as_pair, pairs_of(combine(key, iter(values))))
    return [(other, deepcopy(value)) for other, value in pairs]  # a value is captured when it is emitted


def _apply_to_some(combine: Combiner, key: Any, values: Iterator[Any]) -> list[Pair]:
    """Mimics the engine over several spills: combine small batches, and pass a lone value on unchanged."""
    pairs: list[Pair] = []
    for size in cycle(_BATCH_SIZES):
        if not (batch := list(islice(values, size))):
            break
        pairs += _apply(combine, key, batch) if len(batch) > 1 else [(key, batch[0])]
    return pairs
