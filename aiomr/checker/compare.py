"""Compares two runs, to find the first key whose result differs. The order of pairs and parts is ignored."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from statistics import median
from typing import Any, NamedTuple

from aiomr.checker.approximate import Flat, approximately_equal, flatten
from aiomr.checker.run import RunResult, SampleRunner
from aiomr.job import Pair
from aiomr.tasks.failures import brief

_MAX_VALUES_SHOWN = 4  # of one key's values
_MAX_VALUE_LENGTH = 100  # characters; of a longer value, only the part that differs is shown


class Difference(NamedTuple):
    key: Any
    expected: str
    found: str
    only_order: bool  # whether the two values are the same items in another order


class Comparer:
    """Compares runs with each other. The baseline run sets the scale for float tolerances."""

    def __init__(self, runner: SampleRunner, baseline: RunResult) -> None:
        self._runner = runner
        self._baseline = baseline

    def agree(self, a: RunResult, b: RunResult) -> bool:
        if a.failure or b.failure:
            return bool(a.failure and b.failure)
        return self.difference(a, b) is None

    def difference(self, a: RunResult, b: RunResult) -> Difference | None:
        left, right = self._only_in(a, b), self._only_in(b, a)
        unmatched = self._unmatched(left, right) or self._unmatched(right, left)
        if unmatched is None:
            return None
        key = flatten(unmatched[0])

        def under_key(pairs: Iterator[Pair] | list[Pair]) -> list[Pair]:
            return [pair for pair in pairs if approximately_equal(flatten(pair[0]), key)]

        expected, found = under_key(self._runner.pairs(a)), under_key(self._runner.pairs(b))
        if max(len(expected), len(found)) <= _MAX_VALUES_SHOWN and (len(expected), len(found)) != (1, 1):
            return Difference(unmatched[0], _describe_all(expected), _describe_all(found), False)
        left, right = under_key(left), under_key(right)
        one, other = self._unmatched(left, right), self._unmatched(right, left)
        if len(expected) == len(found) == 1 and one and other:
            return Difference(unmatched[0], *_contrast(one[1], other[1]), _is_reordered(one[1], other[1]))
        return Difference(unmatched[0], _describe_one(expected, one), _describe_one(found, other), False)

    def _only_in(self, a: RunResult, b: RunResult) -> list[Pair]:
        """The pairs of `a` that `b` does not have byte for byte."""
        unpaired, rest = Counter(b.pairs), []
        for pair in a.pairs:
            unpaired[pair] -= 1
            if unpaired[pair] < 0:
                rest.append(pair)
        return list(self._runner.pairs(replace(a, pairs=rest)))

    def _unmatched(self, pairs: list[Pair], others: list[Pair]) -> Pair | None:
        """The first of `pairs` that has no approximately equal partner left among `others`."""
        by_shape = defaultdict(list)
        for flat in sorted(map(flatten, others)):
            by_shape[flat.shape].append(flat)
        for pair in pairs:
            flat = flatten(pair)
            candidates = by_shape[flat.shape]
            for index in _outwards(bisect_left(candidates, flat), len(candidates)):
                if approximately_equal(flat, candidates[index]) or approximately_equal(
                    flat, candidates[index], self._scale(pair[0])
                ):
                    del candidates[index]
                    break
            else:
                return pair
        return None

    def _scale(self, key: Any) -> float:
        """The magnitude of the floats that map gave for this key, or the median if reduce made the key."""
        return self._scales.get(flatten(key), self._typical_scale)

    @cached_property
    def _scales(self) -> dict[Flat, float]:
        shuffled = (
            self._runner.shuffled(self._baseline.configuration)
            if self._baseline.configuration.reducers
            else {}
        )
        return {
            flatten(key): sum(abs(n.value) for n in flatten(values).numbers if n.tolerance)
            for key, values in shuffled.items()
        }

    @cached_property
    def _typical_scale(self) -> float:
        return median(self._scales.values() or [0.0])


def _outwards(middle: int, count: int) -> Iterator[int]:
    for distance in range(count + 1):
        yield from (index for index in (middle + distance, middle - distance - 1) if 0 <= index < count)


def _describe_all(pairs: list[Pair]) -> str:
    values = ", ".join(brief(value) for _, value in pairs)
    return f"{len(pairs)} values: {values}" if len(pairs) > 1 else values or "nothing"


def _describe_one(pairs: list[Pair], unmatched: Pair | None) -> str:
    if len(pairs) <= 1:
        return _describe_all(pairs)
    return f"{len(pairs):,} values" + (f", among them {brief(unmatched[1])}" if unmatched else "")


def _contrast(a: Any, b: Any, path: str = "") -> tuple[str, str]:
    """Both values or, where they are long, the first items in which they differ."""
    if max(len(brief(a)), len(brief(b))) > _MAX_VALUE_LENGTH or "..." in brief(a):
        items, others = _items(a), _items(b)
        for name in [*items, *others] if items and others else []:
            inner = f"{path}[{brief(name)}]"
            if name not in items or name not in others:
                one, other = (brief(side[name]) if name in side else "nothing" for side in (items, others))
                return f"{one} at {inner}", f"{other} at {inner}"
            if not approximately_equal(flatten(items[name]), flatten(others[name])):
                return _contrast(items[name], others[name], inner)
    place = f" at {path}" if path else ""
    return brief(a) + place, brief(b) + place


def _items(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else {}


def _is_reordered(a: Any, b: Any) -> bool:
    return isinstance(a, list) and isinstance(b, list) and sorted(map(flatten, a)) == sorted(map(flatten, b))
