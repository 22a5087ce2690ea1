from collections import Counter, OrderedDict, defaultdict, namedtuple
from decimal import Decimal
from math import nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiomr.errors import DataError
from aiomr.folds import Identity, Max, Min, Sum
from aiomr.job import Desc
from aiomr.runs import Partitioning
from tests.runs import strategies
from tests.runs.harness import LARGE, Harness, examples, implementation, same
from tests.runs.strategies import expected_groups

Pair = namedtuple("Pair", "total count")
exact = st.booleans() | strategies.ints.filter(lambda n: abs(n) < 2**100)
numbers = exact | st.floats() | st.sampled_from([0.1, -0.0, 1.0])


def summable(number):
    """Pairs whose key says what shape its values have."""
    small = st.integers(-5, 500) | number
    flat = st.dictionaries(st.sampled_from(["a", "b", b"a", 1, 300, None]), small, max_size=3)
    odd = st.dictionaries(st.sampled_from(["a", 1.0, True, (1, 2)]), small, max_size=2)
    kinds = [
        flat,
        flat,
        flat,
        flat.map(Counter),
        flat.map(lambda d: defaultdict(int, d)),
        odd,
        odd.map(OrderedDict),
    ]
    shapes = {
        "number": number,
        "tuple": st.tuples(small, small) | st.builds(Pair, small, small),
        "flat": flat,
        "dict": st.sampled_from(kinds).flatmap(lambda kind: kind),
        "nested": st.tuples(small, st.dictionaries(st.just("a"), flat)),
    }
    ones = st.sampled_from([1, 1.0])
    pairs = {name: st.tuples(st.tuples(st.just(name), ones), shape) for name, shape in shapes.items()}
    chosen = st.lists(st.sampled_from(list(pairs)), min_size=1, max_size=3)
    return chosen.flatmap(lambda names: st.lists(st.one_of([pairs[name] for name in names]), max_size=15))


def folded(fold, pairs):
    return [pair for key, values in expected_groups(pairs) for pair in fold(key, values)]


def both_write(tmp_path, pairs, combine):
    twin, compiled = (Harness(implementation(kind), tmp_path) for kind in ("python", "compiled"))
    twin.collect(pairs, combine=combine)
    runs = compiled.collect(pairs, combine=combine)
    same(list(compiled.groups(runs).pairs(Identity)), folded(combine, pairs))
    return twin.path.read_bytes(), compiled.path.read_bytes()


@examples(200)
@given(summable(numbers.filter(lambda n: n == n)))
def test_sum_in_place_is_sum_to_the_bit(tmp_path, pairs):
    twin, compiled = both_write(tmp_path, pairs, Sum)
    assert twin == compiled


@examples(100)
@given(st.lists(st.tuples(st.integers(0, 1), numbers | st.just(nan))), st.sampled_from([Min, Max]))
def test_min_and_max_in_place_pick_the_same_value(tmp_path, pairs, fold):
    twin, compiled = both_write(tmp_path, pairs, fold)
    assert twin == compiled


@examples(60)
@given(summable(exact), st.sampled_from([None, Sum]), st.sampled_from([1, 6600, LARGE]), st.integers(0, 15))
def test_a_sum_does_not_depend_on_the_combiner_or_on_spills(engine, pairs, combine, budget, cut):
    runs = [engine.collect(split, combine=combine, budget=budget)[0] for split in (pairs[:cut], pairs[cut:])]
    same(list(engine.groups(runs).pairs(Sum)), folded(Sum, pairs))


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([2**62, 2**62, 2**62, -1], 3 * 2**62 - 1),
        ([(1, -(2**63)), (1, -1), (1, 1)], (3, -(2**63))),
        ([{"a": 2**62}] * 5, {"a": 5 * 2**62}),
        ([2**53 + 1, 1, 0.5, 1], 2**53 + 1 + 1 + 0.5 + 1),
        ([True], 1),
        ([1, Decimal("0.5"), 2], Decimal("3.5")),
        ([np.array([1, 2])] * 3, np.array([3, 6])),
        ([{"a": 2**63 - 2}, {"a": 1}, {"a": 1}, {"a": 1}], {"a": 2**63 + 1}),
        ([{"é": 1}, {"b": 2, "é": True}, {"é": 0.5}, {"b": 2**30}], {"é": 2.5, "b": 2**30 + 2}),
        ([{"a" * 70_000: 1}, {"b": 1}] * 2, {"a" * 70_000: 2, "b": 2}),
        ([dict.fromkeys(range(1000), 1)] * 2, dict.fromkeys(range(1000), 2)),
    ],
)
def test_sums_are_exact(engine, values, total):
    same(engine.grouped([("k", value) for value in values], combine=Sum), [("k", [total])])


def test_numbers_at_the_edges_of_their_encodings_pass_unchanged(engine):
    edges = [sign * (2**bits + step) for bits in (0, 7, 30, 31, 63) for step in (-1, 0) for sign in (1, -1)]
    values = [*edges, tuple(edges), (), (1, -0.0), (1, True), (1, "a"), (1,) * 127, (1,) * 128]
    same(engine.grouped([("k", value) for value in values]), [("k", values)])


@pytest.mark.parametrize(
    "values", [["a"], [None], [1, (1,)], [1, {"a": 1}], [{"a": 1}, 1], [(1,), (1, 2)], [("a",)]]
)
def test_what_sum_cannot_add_is_an_error_with_or_without_a_combiner(engine, values):
    pairs = [("k", value) for value in values]
    with pytest.raises(DataError, match=r"Sum cannot add .* under the key 'k'"):
        engine.collect(pairs, combine=Sum)
    with pytest.raises(DataError, match=r"Sum cannot add .* under the key 'k'"):
        list(engine.groups(engine.collect(pairs)).pairs(Sum))


@pytest.mark.parametrize("item", [1, (1, 1)])
def test_a_dict_that_keeps_growing_is_summed_in_pieces(engine, item):
    names = [f"{i:0100}" for i in range(3000)]
    [(_, pieces)] = engine.grouped([("k", {name: item}) for name in names], combine=Sum, budget=4 << 20)
    assert 2 < len(pieces) < 10
    assert [name for piece in pieces for name in piece] == names


def test_a_combiner_sees_plain_whole_keys_and_desc_survives_it(engine):
    def combine(key, values):
        yield (key[0], float(key[1])), (key, *values)

    pairs = [(("a", Desc(n)), i) for i, n in enumerate([1, 2, 1, 2])]
    assert engine.grouped(pairs, combine=combine, group_by=1) == [
        (("a",), [(("a", 2), 1, 3), (("a", 1), 0, 2)])
    ]


@pytest.mark.parametrize("group_by", [None, 1])
def test_a_combiner_may_return_nothing_a_list_or_an_iterator(engine, group_by):
    def combine(key, values):
        return {"a": None, "b": [(key, 0), (key, 1)], "c": ((key, -v) for v in values), "d": []}[key[0]]

    pairs = [((key,), n) for key in "abcd" for n in (5, 6)]
    assert engine.grouped(pairs, combine=combine, group_by=group_by) == [(("b",), [0, 1]), (("c",), [-5, -6])]


def test_a_lone_value_is_combined_only_on_request(engine):
    for always, value in (False, 1), (True, 0):
        assert engine.grouped([("k", 1)], combine=lambda k, _: [(k, 0)], always_combine=always) == [
            ("k", [value])
        ]


def raises_stop_iteration(key, values):
    return [(key, next(values) + next(values) + next(values))]


@pytest.mark.parametrize(
    ("combine", "error", "message"),
    [
        (lambda key, values: (key, 1), DataError, "combine returned the tuple"),
        (lambda key, values: {key: 1}, DataError, "combine returned the dict"),
        (lambda key, values: 2, DataError, "combine returned the int"),
        (lambda key, values: ["ab"], DataError, "not a pair"),
        (lambda key, values: [("other", 1)], DataError, "given the key 'k' but yielded the key 'other'"),
        (lambda key, values: 1 / 0, ZeroDivisionError, "division"),
        (raises_stop_iteration, StopIteration, None),
    ],
)
def test_a_combiners_fault_comes_out_with_its_key_and_leaves_no_file(engine, combine, error, message):
    collector = engine.collector(combine=combine)
    collector.extend([("k", 1), ("k", 2)])
    for call in collector.finish, collector.finish, lambda: collector.extend([]):
        with pytest.raises(error, match=message):
            call()
    assert collector.combining == "k"
    assert not engine.path.exists()


def test_a_fault_in_a_spill_cannot_be_skipped(engine):
    collector = engine.collector(combine=lambda key, values: 1 / 0, budget=20_000)
    with pytest.raises(ZeroDivisionError):
        collector.extend(("k", "v" * 100) for _ in range(1000))
    with pytest.raises(ZeroDivisionError):
        collector.finish()


def test_values_that_a_combiner_keeps_cannot_be_read_later(engine):
    kept = []
    collector = engine.collector(Partitioning(1), lambda key, values: kept.append(values))
    collector.extend([("k", 1), ("k", 2)])
    collector.finish()
    assert collector.combining is None
    with pytest.raises(DataError, match="use list"):
        next(kept[0])


small_keys = st.sampled_from(["a", "é", 1, 1.0, None, Desc("a"), ("a", 1)])
one_item = st.dictionaries(st.sampled_from(["a", "é", 1]), numbers | st.just("text"), min_size=1, max_size=1)


@examples(150)
@given(
    st.lists(st.tuples(small_keys | st.tuples(small_keys, small_keys), one_item | numbers), max_size=8),
    st.sampled_from([None, Sum]),
    st.sampled_from([Partitioning(2), Partitioning(2, partition_by=1), Partitioning(2, partition_by=3)]),
    st.sampled_from([LARGE, 1]),
)
def test_pairs_that_a_fused_loop_adds_are_as_if_it_had_yielded_them(
    engine, pairs, combine, partitioning, budget
):
    def added(buffer):
        for key, value in pairs:
            if type(value) is dict:
                buffer.add_item(key, *next(iter(value.items())))
            elif type(key) is tuple:
                buffer.add_fields(*key, value)
            else:
                buffer.add(key, value)
        yield from ()

    def outcome(source):
        collector = engine.collector(partitioning, combine, budget)
        try:
            collector.extend(source(collector.buffer))
            return collector.finish().records_in, engine.path.read_bytes()
        except DataError as error:
            return str(error)
        finally:
            collector.close()

    assert outcome(added) == outcome(lambda _: iter(pairs))
