import enum
from collections import namedtuple
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiomr.errors import DataError
from aiomr.job import Desc
from aiomr.runs import MAX_KEY_DEPTH, MAX_KEY_SIZE, Corrupt, Partitioning
from tests.runs import strategies
from tests.runs.harness import examples, implementation, same
from tests.runs.strategies import comes_back_as, keys, rank


def order(a, b):
    return (a > b) - (a < b)


@examples(150)
@given(st.lists(keys, min_size=2, max_size=8) | st.lists(strategies.ints | strategies.floats, max_size=12))
def test_bytes_sort_as_keys_do_and_desc_reverses_them(impl, sample):
    rows = [(rank(k), impl.encode_key(k)[0], impl.encode_key((Desc(k), 0))[0]) for k in sample]
    for a in rows:
        for b in rows:
            assert order(a[0], b[0]) == order(a[1], b[1]) == order(b[2], a[2])


@examples(200)
@given(keys)
def test_a_key_comes_back_with_its_types(impl, key):
    for wrapped in key, Desc(key), Desc(Desc(key)):
        same(impl.decode_key(*impl.encode_key(wrapped)), comes_back_as(key))


@examples(300)
@given(
    st.recursive(strategies.atoms, lambda k: st.lists(k, max_size=4).map(tuple) | k.map(Desc), max_leaves=8)
)
def test_compiled_and_twin_write_the_same_bytes(key):
    assert implementation("compiled").encode_key(key) == implementation("python").encode_key(key)


class Colour(enum.IntEnum):
    RED = 1


class Loud(str):
    def __str__(self):
        return "LOUD"


class Moment(datetime):
    pass


@pytest.mark.parametrize(
    ("key", "plain"),
    [
        (Colour.RED, 1),
        (Loud("a"), "a"),
        (namedtuple("P", "x y")(1, Loud("b")), (1, "b")),
        (Moment(2020, 1, 2, 3), datetime(2020, 1, 2, 3)),
        (datetime(2020, 1, 2, 1, tzinfo=timezone(timedelta(hours=2))), datetime(2020, 1, 1, 23, tzinfo=UTC)),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.float32(0.5), 0.5),
        (np.float64(2), 2.0),
        (np.longdouble(3), 3.0),
        (np.bool_(True), True),
        (np.str_("a"), "a"),
        (np.bytes_(b"a"), b"a"),
        (np.datetime64("2020-01-02"), date(2020, 1, 2)),
        (np.datetime64("2020-01-02T03:04:05", "ns"), datetime(2020, 1, 2, 3, 4, 5)),
    ],
)
def test_subclasses_and_numpy_scalars_are_their_plain_value(impl, key, plain):
    assert impl.encode_key(key) == impl.encode_key(plain)
    same(impl.decode_key(*impl.encode_key(key)), plain)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ([1], r"(?s)A list cannot be a key.*Use tuple\(x\)"),
        (("a", {1: 2}), r"(?s)A dict cannot be a key.*x.items"),
        ({1}, r"(?s)A set cannot be a key.*sorted"),
        (Decimal(1), "A Decimal cannot be a key"),
        (np.array([1]), "tolist"),
        (np.timedelta64(1, "ns"), "A timedelta64 cannot be a key"),
        (np.datetime64("2020-01-01T00:00:00.000000001"), "no datetime holds it"),
        (np.datetime64("NaT", "s"), "no datetime holds it"),
        (datetime.min.replace(tzinfo=timezone(timedelta(hours=1))), "no datetime holds it"),
    ],
)
def test_other_keys_are_refused_with_a_remedy(impl, key, message):
    with pytest.raises(DataError, match=message):
        impl.encode_key(key)


def test_limits_on_size_and_depth(impl):
    assert len(impl.encode_key("x" * (MAX_KEY_SIZE - 2))[0]) == MAX_KEY_SIZE
    doubling = ("x" * 1000,)
    for _ in range(30):
        doubling = (doubling, doubling)
    for large in "x" * (MAX_KEY_SIZE - 1), b"\0" * (MAX_KEY_SIZE // 2), 1 << 8 * MAX_KEY_SIZE, doubling:
        with pytest.raises(DataError, match="larger than the limit"):
            impl.encode_key(large)
    deep = 1
    for _ in range(MAX_KEY_DEPTH):
        deep = (deep,)
    assert impl.decode_key(*impl.encode_key(deep)) == deep
    loop = Desc(None)
    loop.value = loop
    for too_deep in (deep,), loop:
        with pytest.raises(DataError, match="nested more than"):
            impl.encode_key(too_deep)


def test_a_route_is_the_leading_fields_only(impl):
    by_two = Partitioning(4, partition_by=2)
    assert impl.route(("a", (1, 2), "x"), by_two) == impl.route(("a", (1.0, 2)), by_two)
    assert impl.route(("a", (1, 2), "x"), by_two) < impl.route(("a", (1, 2, 0)), by_two)
    for key in "ab", ("a",), (), None, Desc(("a",)):
        with pytest.raises(DataError, match="partition_by = 2 needs keys that are tuples of 2"):
            impl.route(key, by_two)


@examples(100)
@given(keys)
def test_a_key_that_is_cut_short_or_runs_on_is_corrupt(impl, key):
    data, marks = impl.encode_key(key)
    for damaged in [data[:n] for n in range(len(data))] + [data + b"\1"]:
        with pytest.raises(Corrupt):
            impl.decode_key(damaged, marks)
