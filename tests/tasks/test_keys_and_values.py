"""Keys and values through whole jobs on real daemons."""

import math
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import date

import numpy
import pytest

import aiomr
from aiomr import Desc, Identity, Job, JobFailed, Max, Min, Sum
from aiomr.submit.result_location import location_of
from aiomr.tasks.file_records import read_files


def each_in_a_split(*pairs):
    return [aiomr.Input([pair]) for pair in pairs]


class Count(Job):
    reduce = Sum


class CountEarly(Count):
    combine = Sum


class Gather(Job):
    def reduce(self, key, values):
        yield key, list(values)


def parts_of(result):
    return [list(read_files([part], aiomr.Records())) for part in location_of(result).parts]


async def test_workers_with_different_hash_seeds_agree(cluster, tmp_path):
    class Emit(Job):
        reduce = Sum

        def map(self, offset, line):
            self.task.count(self.task.worker)
            yield from [("a", 1), (None, 1), (("x", None), 1)]

    cluster.start_coordinator()
    for seed in "1", "2":
        cluster.start_worker(f"w{seed}", prefix=["env", f"PYTHONHASHSEED={seed}"])
    (tmp_path / "in").write_text("x\n" * 4)
    async with aiomr.connect(cluster.address) as client:
        result = await client.run(Emit(), tmp_path / "in", split_size=2, reducers=5)
        assert len(list(result)) == 3
        assert dict(result) == {"a": 4, None: 4, ("x", None): 4}
    assert set(result.counters) == {"w1", "w2"}


@pytest.mark.parametrize("job", [Count(), CountEarly()], ids=["plain", "combined"])
@pytest.mark.parametrize("reducers", [1, 7])
async def test_keys_equal_in_python_are_one_key_of_the_first_type(client, job, reducers):
    keys = [1.0, 1, True, -0.0, 0.0, 2**53, 2**53 + 1]
    inputs = each_in_a_split(*((key, 1) for key in keys))
    result = await client.run(job, inputs, reducers=reducers, split_size=1000)
    assert repr(sorted(result)) == repr([(-0.0, 2), (1.0, 3), (2**53, 1), (2**53 + 1, 1)])
    result = await client.run(job, inputs, reducers=reducers, split_size=40)
    assert result.stats["map_tasks"] >= len(keys)
    assert repr(sorted(result)) == repr([(-0.0, 2), (1.0, 3), (2**53, 1), (2**53 + 1, 1)])


async def test_all_nans_are_one_key_and_come_last(client):
    result = await client.run(CountEarly(), [(key, 1) for key in (3.0, math.nan, 4.0, float("nan"), 3.0)])
    assert repr(list(result)) == "[(3.0, 2), (4.0, 1), (nan, 2)]"


async def test_keys_of_mixed_types_come_in_the_documented_order(client):
    ordered = [None, 3, date(2020, 1, 1), b"a", "a", "a\0", "\ud800", ("a",), ("a", None), ("a", 1)]
    result = await client.run(Count(), [(key, 1) for key in reversed(ordered)])
    assert list(result) == [(key, 1) for key in ordered]


@pytest.mark.parametrize(("kind", "remedy"), [(list, "tuple"), (dict, "tuple"), (set, "tuple")])
async def test_an_unusable_key_names_its_type_its_record_and_the_remedy(client, tmp_path, kind, remedy):
    class BadKey(Count):
        def map(self, offset, line):
            yield kind() if line == "bad" else line, 1

    (tmp_path / "in.txt").write_text("good\nbad\n")
    with pytest.raises(JobFailed) as caught:
        await client.run(BadKey(), tmp_path / "in.txt")
    for expected in kind.__name__, remedy, "in.txt at offset 5", "'bad'", "yield kind()":
        assert expected in str(caught.value)


@pytest.mark.parametrize("skip", [0, 1])
@pytest.mark.parametrize("reducer", [None, Identity])
async def test_a_value_is_captured_when_it_is_emitted(client, reducer, skip):
    class Reuse(Job):
        reduce = reducer

        def map(self, key, count):
            shared = []
            for n in range(count):
                shared.append(n)
                yield key, shared

    result = await client.run(Reuse(), [("k", 3)], skip_bad_records=skip)
    assert list(result) == [("k", [0]), ("k", [0, 1]), ("k", [0, 1, 2])]


async def test_sum_is_exact_and_adds_as_python_does(client):
    pairs = [("big", 2**62)] * 5 + [("mixed", 1), ("mixed", 0.5)] + [("rows", (1, {"a": 1}))] * 2
    result = await client.run(CountEarly(), pairs)
    assert dict(result) == {"big": 5 * 2**62, "mixed": 1.5, "rows": (2, {"a": 2})}
    with pytest.raises(JobFailed, match=r"Sum cannot add 'a'"):
        await client.run(CountEarly(), [("k", "a"), ("k", "b")])


@pytest.mark.parametrize(("fold", "expected"), [(Min, 1), (Max, 9)])
async def test_min_and_max(client, fold, expected):
    class Extreme(Job):
        combine = reduce = fold

    assert list(await client.run(Extreme(), [("k", n) for n in (4, 9, 1, 5)])) == [("k", expected)]


def test_values_that_cannot_be_compared_keep_their_order_across_spills():
    class Arrays(Job):
        def map(self, key, count):
            for n in range(count):
                yield "k", {"n": n} if n % 2 else numpy.full(20, n)

        def reduce(self, key, values):
            yield key, [value["n"] if isinstance(value, dict) else int(value[0]) for value in values]

    result = aiomr.run(Arrays(), [(0, 3000)], memory="64KiB")
    assert result.stats["spills"] > 1
    assert list(result) == [("k", list(range(3000)))]


async def test_multiples_of_eight_spread_evenly_over_eight_reducers(client):
    result = await client.run(Count(), [(8 * n, 1) for n in range(1000)], reducers=8)
    assert all(90 <= len(part) <= 160 for part in parts_of(result))


def test_a_reducer_may_read_only_the_first_value_of_a_huge_key():
    class First(Job):
        def map(self, key, count):
            for n in range(count):
                yield "huge", f"{n:0100}"
            yield "next", "after"

        def reduce(self, key, values):
            yield key, next(values)

    result = aiomr.run(First(), [(0, 100_000)], memory="1MB")
    assert result.stats["spills"] >= 9
    assert list(result) == [("huge", "0" * 100), ("next", "after")]


@dataclass
class Reading:
    level: float


Point = namedtuple("Point", "x y")


async def test_objects_of_the_jobs_own_classes_come_back_as_those_classes(client):
    class Wrap(Job):
        def map(self, key, value):
            yield Point(key, 0), Reading(value)

        def reduce(self, key, readings):
            for reading in readings:
                yield key, (isinstance(reading, Reading), reading)

    [(key, value)] = await client.run(Wrap(), [(1, 2.5)])
    assert (type(key), key, value) == (tuple, (1, 0), (True, Reading(2.5)))


async def test_values_arrive_in_input_order(client, tmp_path):
    class ByFile(Gather):
        def map(self, offset, line):
            yield None, line

    (tmp_path / "dir").mkdir()
    for name in "dir/b", "dir/a", "first":
        (tmp_path / name).write_text("".join(f"{name}{n}\n" for n in range(20)))
    result = await client.run(ByFile(), [tmp_path / "first", tmp_path / "dir"], split_size=30)
    assert dict(result)[None] == [f"{name}{n}" for name in ("first", "dir/a", "dir/b") for n in range(20)]


async def test_secondary_sort_groups_on_a_prefix_and_sorts_on_the_whole_key(client):
    class Latest(Gather):
        group_by = 1

        def map(self, sensor, time):
            yield (sensor, Desc(time)), time

    pairs = [(sensor, time) for time in (2, 3, 1) for sensor in "abc"]
    result = await client.run(Latest(), pairs, reducers=3)
    assert sorted(result) == [((sensor,), [3, 2, 1]) for sensor in "abc"]


async def test_sort_values(client):
    class Sorted(Gather):
        sort_values = True

    result = await client.run(Sorted(), [("a", 3), ("b", "z"), ("a", 1.5), ("b", "y"), ("a", 3)])
    assert list(result) == [("a", [1.5, 3, 3]), ("b", ["y", "z"])]


async def test_a_custom_partitioner_picks_the_part(client):
    class ByTens(Count):
        reducers = 3

        def partition(self, key, reducers):
            return key // 10

    result = await client.run(ByTens(), [(n, 1) for n in (25, 3, 14, 21)])
    assert parts_of(result) == [[(3, 1)], [(14, 1)], [(21, 1), (25, 1)]]
    with pytest.raises(JobFailed, match="partition returned 4 for the key 40"):
        await client.run(ByTens(), [(40, 1)])


async def test_a_partitioner_that_splits_a_key_fails_the_job(client, tmp_path):
    class ByTask(Count):
        def map(self, offset, line):
            yield (line, None), 4

        def partition(self, key, reducers):
            return self.task.index

    (tmp_path / "in").write_text("uk\n" * 3)
    with pytest.raises(JobFailed, match=r"partition sent the key \('uk', None\) to more than one reducer"):
        await client.run(ByTask(), tmp_path / "in", split_size=3, reducers=3)


async def test_narrow_numpy_numbers_do_not_wrap(client):
    for job in Count(), CountEarly():
        assert list(await client.run(job, [("k", numpy.uint8(100))] * 6)) == [("k", 600)]


async def test_a_combiner_may_be_the_reducer_but_may_not_change_the_key(client):
    class Own(Job):
        def reduce(self, key, values):
            yield key, sum(values)

        combine = reduce

    class Renames(Own):
        def combine(self, key, values):
            yield key.upper(), sum(values)

    pairs = [(letter, 1) for letter in "abracadabra"]
    result = await client.run(Own(), pairs)
    assert (dict(result), result.stats["shuffle_records"]) == (Counter("abracadabra"), 5)
    with pytest.raises(JobFailed, match=r"(?s)combine.*'a'"):
        await client.run(Renames(), pairs)
