"""The compiled loop and its twin behave alike."""

import sys

import pytest

from aiomr import DataError
from aiomr.tasks import base_task, calls


@pytest.fixture(params=[calls.Calls, base_task.Calls], ids=["twin", "selected"])
def Calls(request):
    return request.param


def test_a_hook_may_yield_or_return_pairs_or_none(Calls):
    def generator(key):
        yield key, "yielded"

    returns = {1: generator(1), 2: [[2, "listed"]], 3: iter([(3, "iterated")]), 4: None, 5: {5: "x"}.items()}
    loop = Calls("map", lambda key, _: returns[key], [(key, None) for key in returns])
    assert list(loop) == [(1, "yielded"), (2, "listed"), (3, "iterated"), (5, "x")]
    assert (loop.records, loop.pairs, loop.in_record) == (5, 4, False)


@pytest.mark.parametrize("returned", [("ab", "cd"), {"ab": 1}, "ab", b"ab", {("a", 1)}, 5])
def test_a_forgotten_yield_is_an_error(Calls, returned):
    with pytest.raises(DataError, match=f"map returned the {type(returned).__name__}"):
        list(Calls("map", lambda *_: returned, [(0, 0)]))


@pytest.mark.parametrize("item", ["ab", (1, 2, 3), (1,), None, {1: 1, 2: 2}])
def test_only_pairs_may_be_yielded(Calls, item):
    with pytest.raises(DataError, match="which is not a pair"):
        list(Calls("map", lambda *_: [item], [(0, 0)]))


def test_stop_iteration_does_not_pass_for_the_end(Calls):
    loop = Calls("map", lambda *_: next(iter(())), [(7, "x")])
    with pytest.raises(RuntimeError, match="map raised StopIteration"):
        list(loop)
    assert (loop.in_record, loop.key, loop.value) == (True, 7, "x")


def test_no_reference_is_kept_or_lost(Calls):
    pair = (object(), object())
    before = [sys.getrefcount(item) for item in (pair, *pair)]
    for function in None, lambda *_: [pair], lambda *_: (p for p in [pair]):
        assert sum(1 for _ in Calls("map", function, [pair] * 1000)) == 1000
    assert [sys.getrefcount(item) for item in (pair, *pair)] == before


def test_a_loop_takes_the_place_of_the_calls(Calls):
    def loop(records):
        for key, value in records:
            yield [key, 1 / value]

    calls = Calls("map", lambda *_: [], [(1, 2), [3, 4], (5, 0), (6, 1)], loop)
    pairs = iter(calls)
    assert [next(pairs), next(pairs)] == [(1, 0.5), (3, 0.25)]
    with pytest.raises(ZeroDivisionError):
        next(pairs)
    assert (calls.records, calls.pairs, calls.in_record, calls.key, calls.value) == (3, 2, True, 5, 0)
