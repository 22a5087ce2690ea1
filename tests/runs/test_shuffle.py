"""Pairs through collectors and out of the merge: grouping, order and partitions."""

import random
from bisect import bisect_right
from collections import Counter
from math import nan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiomr.errors import DataError
from aiomr.folds import Sum
from aiomr.job import Desc
from aiomr.runs import Partitioning
from tests.runs import strategies
from tests.runs.harness import LARGE, Harness, examples, implementation, same
from tests.runs.strategies import comes_back_as, expected_groups, rank

few_keys = st.sampled_from([1, 1.0, True, 0, -0.0, nan, "a", None, ("a", 1), ("a", 1.0)]) | strategies.keys
budgets = st.sampled_from([1, 7000, LARGE])


def splits_of(pair):
    return st.lists(st.lists(pair, max_size=12), min_size=1, max_size=6)


@examples(50)
@given(splits_of(st.tuples(few_keys, strategies.values)), budgets, st.sampled_from([1, 3]))
def test_groups_are_those_of_a_dict(engine, splits, budget, reducers):
    parts = engine.partitions(splits, Partitioning(reducers), budget=budget)
    for part in parts:
        assert [rank(key) for key, _ in part] == sorted(rank(key) for key, _ in part)
    groups = sorted((group for part in parts for group in part), key=lambda group: rank(group[0]))
    same(groups, expected_groups(pair for split in splits for pair in split))
    assert not list(engine.scratch.iterdir())


@examples(40)
@given(splits_of(st.tuples(few_keys, few_keys)), budgets)
def test_sort_values_keeps_each_values_type_and_the_first_keys(engine, splits, budget):
    expected = expected_groups(pair for split in splits for pair in split)
    expected = [(key, sorted(map(comes_back_as, values), key=rank)) for key, values in expected]
    same(engine.grouped(*splits, budget=budget, sort_values=True), expected)


@examples(40)
@given(splits_of(st.tuples(st.lists(few_keys, min_size=1, max_size=3).map(tuple), st.integers())), budgets)
def test_group_by_sorts_on_the_whole_key(engine, splits, budget):
    expected = expected_groups((key[:1], (key, value)) for split in splits for key, value in split)
    expected = [(key, [v for _, v in sorted(pairs, key=lambda p: rank(p[0]))]) for key, pairs in expected]
    same(engine.grouped(*splits, budget=budget, group_by=1), expected)


PARTITIONINGS = [
    Partitioning(5),
    Partitioning(5, partition_by=1),
    Partitioning(3, group_by=2, partition_by=1),
    Partitioning(3, sort_values=True),
    Partitioning(3, sort_values=True, group_by=1),
    Partitioning(3, cuts=[b"\x1d\x0d\x02", b"\x1d\x1c"], partition_by=1),
    Partitioning(3, partition=lambda key, n: len(repr(key)) % n),
]


@examples(80)
@given(
    st.lists(st.tuples(st.tuples(few_keys | few_keys.map(Desc), few_keys), few_keys), max_size=20),
    st.sampled_from(PARTITIONINGS),
    budgets,
    budgets,
)
def test_with_no_combiner_the_file_is_the_same_whoever_writes_it_and_wherever_it_spills(
    tmp_path, pairs, partitioning, budget, other_budget
):
    twin, compiled = (Harness(implementation(kind), tmp_path) for kind in ("python", "compiled"))
    twin.collect(pairs, partitioning, budget=budget)
    compiled.collect(pairs, partitioning, budget=other_budget)
    assert twin.path.read_bytes() == compiled.path.read_bytes()
    assert twin.collected.digest == compiled.collected.digest


@pytest.mark.parametrize("budget", [300_000, LARGE])
def test_many_keys_with_long_shared_starts_and_values_of_every_size(engine, budget):
    rng = random.Random(1)
    keys = [
        ("p" * rng.choice([0, 9, 10, 11, 50]) + f"{rng.getrandbits(12):b}", rng.randrange(3))
        for _ in range(6000)
    ]
    keys += [("a" * n, 0) for n in range(400)]
    sizes = [70_000 if i % 997 == 0 else rng.choice([0, 5, 124, 125, 126, 700]) for i in range(len(keys))]
    pairs = [(key, (i, "v" * size)) for i, (key, size) in enumerate(zip(keys, sizes, strict=True))]
    assert engine.grouped(pairs[:3000], pairs[3000:], budget=budget) == expected_groups(pairs)
    assert (engine.collected.spills > 1) == (budget < LARGE)


@pytest.mark.parametrize("reducers", [1, 7])
@pytest.mark.parametrize("combine", [None, Sum, lambda key, values: [(key, sum(values))]])
def test_keys_that_are_equal_in_python_are_one_key(engine, combine, reducers):
    splits = [1.0, -0.0, 2**53], [1, 0.0, 2**53 + 1], [True, 0, float(2**53)]
    groups = engine.grouped(
        *([(key, 1) for key in keys] * 2 for keys in splits), combine=combine, reducers=reducers
    )
    same(sorted((key, sum(ns)) for key, ns in groups), [(-0.0, 6), (1.0, 6), (2**53, 4), (2**53 + 1, 2)])


def test_all_nans_are_one_key_after_the_other_numbers(engine):
    groups = engine.grouped([(key, 1) for key in (3.0, nan, 4.0, -float("nan"), 3.0)], combine=Sum)
    same(groups, [(3.0, [2]), (4.0, [1]), (nan, [2])])


def test_the_order_across_types(engine):
    keys = ["a", None, 3, b"a", ("a", None), ("a", 1), "a\0", ("a",), "\ud800"]
    ordered = [None, 3, b"a", "a", "a\0", "\ud800", ("a",), ("a", None), ("a", 1)]
    assert [key for key, _ in engine.grouped([(key, 0) for key in keys])] == ordered


def test_partitions_are_fixed_numbers_that_no_process_can_change(engine):
    parts = engine.partitions([[("a", 0), (None, 0), (("x", None), 0)]], Partitioning(1000))
    assert {part[0][0]: i for i, part in enumerate(parts) if part} == {"a": 109, None: 665, ("x", None): 22}


def test_multiples_of_eight_spread_evenly(engine):
    runs = engine.collect([(8 * i, 0) for i in range(1000)], Partitioning(8))
    assert all(95 < run.records < 155 for run in runs)


def test_a_value_is_captured_before_the_next_is_pulled(engine):
    def reusing():
        row, counts = [], {}
        for i in range(3):
            row.append(i)
            counts["n"] = i
            yield "list", row
            yield "dict", counts

    assert engine.grouped(reusing()) == [
        ("dict", [{"n": 0}, {"n": 1}, {"n": 2}]),
        ("list", [[0], [0, 1], [0, 1, 2]]),
    ]


def test_a_bad_pair_fails_in_its_own_turn_and_the_collector_carries_on(engine):
    partitioning = Partitioning(2, partition_by=1)
    collector = engine.collector(partitioning)
    pairs = iter([(("a",), 1), (("a", []), 2), ("a", 3), (("a",), (i for i in ())), (("a",), 5)])
    for left, message in (3, "A list cannot"), (2, "needs keys that are tuples"), (1, "cannot be pickled"):
        with pytest.raises(DataError, match=message):
            collector.extend(pairs)
        assert pairs.__length_hint__() == left
    collector.extend(pairs)
    assert collector.finish()[1:3] == (2, 2)


def test_a_partitioner_sees_one_plain_form_of_equal_keys(engine):
    seen = set()

    def partition(key, reducers):
        seen.add(repr(key))
        return key[0] % reducers

    splits = [((Desc(one), i), i) for i, one in enumerate([1.0, True, 1])], [((Desc(2), 0), 9)]
    parts = engine.partitions(splits, Partitioning(2, group_by=1, partition=partition))
    same(parts, [[((2,), [9])], [((1.0,), [0, 1, 2])]])
    assert seen == {"(1,)", "(2,)"}


@pytest.mark.parametrize("answer", [-1, 2, 1.0, None, "0"])
def test_a_partitioners_answer_is_checked_at_once(engine, answer):
    collector = engine.collector(Partitioning(2, partition=lambda key, n: answer if key == "bad" else 0))
    with pytest.raises(DataError, match=r"partition returned .* for the key 'bad'"):
        collector.extend([("good", 1), ("bad", 1)])
    assert collector.finish()[1:3] == (1, 1)


def test_cuts_make_ranges_that_keep_a_prefix_whole(engine):
    cuts = [engine.impl.route((Desc(n), "x"), Partitioning(3, partition_by=1)) for n in (7, 3)]
    pairs = [((Desc(n), letter), 0) for n in range(10) for letter in "az"]
    parts = engine.partitions([pairs], Partitioning(3, partition_by=1, cuts=cuts))
    assert [Counter(key[0] for key, _ in part) for part in parts] == [
        dict.fromkeys(ns, 2) for ns in ([9, 8], [7, 6, 5, 4], [3, 2, 1, 0])
    ]


@pytest.mark.parametrize("count", [0, 1, 2, 5, 16, 61])
def test_cuts_part_keys_that_are_short_or_start_alike(engine, count):
    rng = random.Random(count)
    starts = ["", "a", "shared", "a long shared start"]
    keys = sorted({rng.choice(starts) + "".join(rng.choices("\0ab", k=rng.randrange(4))) for _ in range(300)})
    edges = sorted(rng.choices(keys, k=count))
    cuts = [engine.impl.route(edge, Partitioning(1)) for edge in edges]
    parts = engine.partitions([[(key, 0) for key in keys]], Partitioning(count + 1, cuts=cuts))
    found = {key: number for number, part in enumerate(parts) for key, _ in part}
    assert found == {key: bisect_right(edges, key) for key in keys}


def test_none_may_stand_beside_desc(engine):
    groups = engine.grouped([(("a", Desc(1)), 0), (("a", Desc(200)), 0), (("a", None), 0), (("b", 5), 0)])
    assert [key for key, _ in groups] == [("a", None), ("a", 200), ("a", 1), ("b", 5)]


@pytest.mark.parametrize("ranges", [False, True])
@pytest.mark.parametrize("reducers", [2, 7])
def test_a_field_both_with_and_without_desc_is_an_error(engine, reducers, ranges):
    cuts = [engine.impl.route(("a", Desc(1)), Partitioning(1))] if ranges else None
    with pytest.raises(DataError, match="Use Desc for that field in every yield"):
        engine.grouped([(("a", 1), 0)], [(("a", Desc(1)), 0)], reducers=reducers, cuts=cuts)


def test_the_digest_follows_the_content(engine):
    digests = set()
    for pairs in (
        [],
        [("a", 1)],
        [("a", 2)],
        [("b", 1)],
        [("a", 1), ("a", 2)],
        [("a", 2), ("a", 1)],
        [("a", 1)],
    ):
        engine.collect(pairs, Partitioning(2))
        digests.add(engine.collected.digest)
    assert len(digests) == 6
