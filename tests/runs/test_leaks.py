"""Ten million records through the compiled modules leave no object and no reference behind."""

import gc
import sys
from collections import Counter, deque, namedtuple
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import cycle, islice

import pytest

from aiomr.errors import DataError
from aiomr.folds import Identity, Max, Sum
from aiomr.job import Desc
from aiomr.runs import Partitioning
from tests.runs.harness import Harness, implementation

Point = namedtuple("Point", "x y")


@dataclass
class Reading:
    at: float


KEYS = [
    "word",
    "é😀",
    b"\0b",
    10**6,
    0.5,
    3.0,
    None,
    True,
    date.max,
    datetime.max,
    ("a", 1, ("b", Desc(1000))),
]
RARE_KEYS = [2**70, 1e300, datetime.now(UTC), Point("x", 1000)]
VALUES = [*KEYS[:-1], (1000, "a"), [[1.5], {"a"}], {"k": frozenset([1000])}, Point(1000, 2.5), Reading(1.5)]
RARE_VALUES = [2**70, Decimal(1), [[i] for i in range(20)]]
SUMS = [("n", 1000), ("t", (1000, 0.5)), ("p", Point(1, 2)), ("d", {"a": 1000}), ("c", Counter(b=1))]


def mixed(keys, values, rare_values):
    common = [(key, value) for key in keys for value in values]
    return 5 * common + [(key, value) for key in RARE_KEYS for value in rare_values]


def keep_two(key, values):
    yield (key[0],), next(values)
    yield key, max(values, default=0)


WORKLOADS = {
    "no combiner": (3_000_000, mixed(KEYS, VALUES, RARE_VALUES), None, Partitioning(3), Identity),
    "sort_values": (
        500_000,
        mixed(KEYS, KEYS[:-1], RARE_KEYS),
        None,
        Partitioning(2, sort_values=True),
        Identity,
    ),
    "Sum": (4_000_000, 20 * SUMS + [("big", 2**70)], Sum, Partitioning(2), Sum),
    "Max": (500_000, [("n", 1000), ("x", 0.5), ("s", "text")], Max, Partitioning(2, cuts=[b"\x1c"]), Max),
    "own combiner": (
        2_000_000,
        [((f"k{i % 5000}",), 1000 + i) for i in range(20_000)],
        keep_two,
        Partitioning(2, group_by=1, partition=lambda key, n: len(key[0]) % n),
        Max,
    ),
}


def traces_left_by(work, watched):
    """How far the number of objects, and the reference count of any watched one, move on a second call."""

    def census():
        gc.collect()
        return [sys.getallocatedblocks(), *map(sys.getrefcount, watched)]

    work(20_000)
    before = census()
    work(None)
    return max(abs(a - b) for a, b in zip(before, census(), strict=True))


@pytest.mark.parametrize("name", WORKLOADS)
def test_records_leak_nothing(tmp_path, name):
    engine = Harness(implementation("compiled"), tmp_path)
    records, pairs, combine, partitioning, reduce = WORKLOADS[name]

    def work(count):
        for run in engine.collect(islice(cycle(pairs), count or records), partitioning, combine, 4 << 20):
            deque(engine.groups([run], partitioning).pairs(reduce), 0)

    watched = [
        None,
        True,
        1,
        UTC,
        Point,
        Reading,
        *(part for pair in pairs[:200] + pairs[-20:] for part in pair),
    ]
    assert traces_left_by(work, watched) < 1000
    assert engine.collected.records_in == records


def test_errors_leak_nothing(tmp_path):
    engine = Harness(implementation("compiled"), tmp_path)
    bad_key = ("a", 1.0, [])

    def work(_):
        collector = engine.collector(combine=Sum)
        for pair in [(bad_key, 1), ("k", "text")] * 3000:
            with suppress(DataError):
                collector.extend([pair])
        assert collector.finish().records_in == 0

    assert traces_left_by(work, [bad_key, bad_key[2], None]) < 1000
