import copy
import pickle
from collections import Counter, namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from math import nan
from zoneinfo import ZoneInfo

import cloudpickle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiomr import Fields, UsageError
from aiomr.errors import DataError
from aiomr.folds import Identity, Max, Min, Sum

Mean = namedtuple("Mean", "total count")


def result(fold, values):
    [(key, value)] = fold("k", iter(values))
    assert key == "k"
    return value


def test_folds_work_as_class_attributes_and_pickle_by_reference():
    for fold in Sum, Min, Max, Identity:

        class Job:
            reduce = fold

        assert list(Job().reduce("k", [1])) == [("k", 1)]
        assert list(fold("k", [])) == []
        assert pickle.loads(cloudpickle.dumps(Job())).reduce is copy.deepcopy(fold) is fold


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([True], 1),
        ([2**63, 2**63, True], 2**64 + 1),
        ([0.1, 0.2, 0.3], 0.1 + 0.2 + 0.3),
        ([1e16, 1, -1e16], 0.0),
        ([-0.0], -0.0),
        ([Decimal("0.1"), 1], Decimal("1.1")),
        ([Fraction(1, 3)] * 3, Fraction(1)),
        ([timedelta(1), timedelta(2)], timedelta(3)),
        ([np.array([1, 2]), np.array([3, 4])], np.array([4, 6])),
        ([np.array([True, False])] * 2, np.array([2, 0])),
        ([np.uint8(100)] * 6, np.int64(600)),
        ([np.int8(-100), 1000, np.uint16(65535)], np.int64(66435)),
        ([np.True_] * 3, np.int64(3)),
        ([np.int64(2**62)] * 4, 2**64),
        ([np.uint64(2**63 + 1), np.int64(2)], np.uint64(2**63 + 3)),
        ([np.uint64(1), -3], -2),
        ([2**70, np.int32(1)], 2**70 + 1),
        ([np.float16(2048), np.float16(1), np.float16(1)], np.float64(2050)),
        ([np.float32(2**24), 1, 0.5], np.float64(2**24 + 1.5)),
        ([np.complex64(2**24), np.complex64(1)], np.complex128(2**24 + 1)),
        ([np.array([200, 1], "uint8")] * 3, np.array([600, 3])),
        ([np.array([2**24], "float32"), np.array([1], "float32")], np.array([2.0**24 + 1])),
        ([np.array([2**62, -1])] * 2, np.array([2**63, -2], object)),
        ([np.array([2**63 + 1], "uint64"), np.array([-2])], np.array([2**63 - 1], object)),
        ([np.timedelta64(1, "D"), np.timedelta64(1, "h")], np.timedelta64(25, "h")),
        ([{"a": (np.uint8(200), 1)}] * 2, {"a": (np.int64(400), 2)}),
        ([Mean(1, True), (2, 1)], Mean(3, 2)),
        ([(2, 1), Mean(1, 1)], (3, 2)),
        ([Counter(a=1), {"b": -1, "a": -1}], Counter(a=0, b=-1)),
        (
            [{"b": {"x": (1, 2)}}, {"a": {}, "b": {"x": (1, 2), "y": 1}}],
            {"b": {"x": (2, 4), "y": 1}, "a": {}},
        ),
        ([{}, {"a": {"x": 1}}, {"a": {"x": 1}}], {"a": {"x": 2}}),
    ],
)
def test_sum_adds_without_changing_its_input(values, total):
    before = repr(values)
    assert repr(result(Sum, values)) == repr(total)
    for cut in range(1, len(values)):
        assert repr(result(Sum, [result(Sum, values[:cut]), *values[cut:]])) == repr(total)
    assert repr(values) == before


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (["a"], "str is not a number"),
        ([b"a"], "bytes is not a number"),
        ([[1]], "list is not a number"),
        ([{1}], "set is not a number"),
        ([None], "NoneType is not a number"),
        ([{"a": (1, "b")}], "str is not a number"),
        ([np.array([1]), [1]], "list is not a number"),
        ([(1, 2), (1, 2, 3)], "one tuple has 2 fields and another has 3"),
        ([1, (1,)], "tuple does not go with the int"),
        ([date.min, date.min], "unsupported operand"),
    ],
)
def test_sum_says_what_it_cannot_add(values, reason):
    with pytest.raises(DataError, match=f"under the key 'k': {reason}"):
        result(Sum, values)


def test_nan_is_greatest_and_the_first_of_equals_wins():
    assert (
        repr([result(Min, [nan, 1.0, 1, 2]), result(Max, [1, nan, 2]), result(Max, [1, True])])
        == "[1.0, nan, 1]"
    )
    assert result(Min, [(1, None, 3), (1, None, 2)]) == (1, None, 2)
    assert result(Min, [Decimal("NaN"), Decimal(1)]) == 1


def test_narrow_numpy_numbers_are_compared_exactly():
    assert result(Max, [np.float16(2048), 2049]) == 2049
    assert result(Min, [(np.float32(0.1), "a"), (0.1, "b")])[1] == "b"
    assert type(result(Max, [2.0**53, np.int64(2**53 + 1)])) is np.int64


numbers = st.sampled_from([0, 0.0, -0.0, 1, 1.0, True, 2]) | st.builds(float, st.just("nan"))


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(numbers, min_size=2) | st.lists(st.tuples(numbers, numbers), min_size=2))
def test_min_and_max_do_not_depend_on_grouping(values):
    for fold in Min, Max:
        for cut in range(1, len(values)):
            assert result(fold, [result(fold, values[:cut]), result(fold, values[cut:])]) is result(
                fold, values
            )


@pytest.mark.parametrize("values", [[1, "a"], [None, 1], [{1}, {2}], [np.array([1, 2]), np.array([2, 1])]])
def test_values_with_no_order_are_an_error(values):
    with pytest.raises(DataError, match="Max cannot compare"):
        result(Max, values)


def test_fields_fold_each_field_in_its_own_way():
    rows = [{"n": 1, "most": "b", "range": (3, 3)}, {"range": (1, 1), "most": "a", "n": 2.5}]
    fold = Fields(n=Sum, most=Max, range=Fields(Min, Max))
    assert fold("k", rows) == [("k", {"n": 3.5, "most": "b", "range": (1, 3)})]
    assert rows[0] == {"n": 1, "most": "b", "range": (3, 3)}


@pytest.mark.parametrize("value", [{"n": 1}, {"n": 1, "most": 1, "extra": 1}, (1, 1), {"n": None, "most": 1}])
def test_fields_refuse_a_value_of_another_form(value):
    with pytest.raises(DataError, match="under the key 'k'"):
        Fields(n=Sum, most=Max)("k", [value])


@pytest.mark.parametrize("make", [Fields, lambda: Fields(Sum, most=Max), lambda: Fields(n=sum)])
def test_fields_take_only_folds_and_in_one_way(make):
    with pytest.raises(UsageError, match="Fields takes"):
        make()


@pytest.mark.parametrize("wrapped", [lambda time: time, lambda time: (time, 1)])
def test_times_are_compared_as_instants_when_the_clocks_go_back(wrapped):
    instants = [datetime(2024, 10, 27, *clock, tzinfo=UTC) for clock in [(0, 45), (1, 15)]]
    earlier, later = (wrapped(instant.astimezone(ZoneInfo("Europe/Berlin"))) for instant in instants)
    for values in [earlier, later], [later, earlier]:
        assert (Min("k", values), Max("k", values)) == ([("k", earlier)], [("k", later)])


def test_a_sum_of_decimals_keeps_all_the_digits_that_arrow_holds():
    [(_, total)] = Sum("k", [Decimal("1" * 58), Decimal("1e-18")])
    assert str(total) == "1" * 58 + ".000000000000000001"
