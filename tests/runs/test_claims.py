"""A job's own partitioner cannot send one key to two reducers unnoticed."""

import itertools

import pytest

from aiomr import DataError, Desc, Sum
from aiomr.runs import CorruptRun, Partitioning, claims_in, refuse_split_keys
from aiomr.streaming.job import StreamingOffsets
from tests.runs.harness import LARGE


def verify(engine, maps, budget=LARGE):
    for runs in zip(*maps, strict=True):
        refuse_split_keys(engine.groups(claims_in(runs), budget=budget))


@pytest.mark.parametrize(
    ("settings", "keys", "shown"),
    [
        ({}, [("uk", None), ("uk", None)], r"\('uk', None\)"),
        ({}, [1.0, True], "1"),
        ({"sort_values": True}, [Desc("a"), Desc("a")], "'a'"),
        ({"group_by": 1}, [("a", 1), ("a", 2)], r"\('a',\)"),
    ],
)
def test_two_maps_that_disagree_are_caught_though_each_is_consistent(engine, settings, keys, shown):
    maps = [
        engine.collect([(key, 1)], Partitioning(7, partition=lambda *_, answer=answer: answer, **settings))
        for key, answer in zip(keys, (2, 5), strict=True)
    ]
    with pytest.raises(DataError, match=rf"partition sent the key {shown} to more than one .*2 and 5"):
        verify(engine, maps)


def test_one_map_that_changes_its_mind_between_spills_is_caught(engine):
    turns = itertools.count()
    partitioning = Partitioning(2, partition=lambda key, _: min(next(turns), 1) if key == "k" else 0)
    runs = engine.collect([("k", 1), *((n, n) for n in range(3000)), ("k", 1)], partitioning, Sum, 50_000)
    with pytest.raises(DataError, match="key 'k'"):
        verify(engine, [runs], budget=1)


def test_a_partitioner_may_deal_out_keys_that_never_repeat(engine):
    turns = itertools.count()
    partitioning = Partitioning(3, partition=lambda _, reducers: next(turns) % reducers)
    maps = [engine.collect([(n, 1) for n in range(start, start + 9000)], partitioning) for start in (0, 9000)]
    verify(engine, maps)
    parts = [[key for key, _ in engine.groups(runs)] for runs in zip(*maps, strict=True)]
    assert parts == [list(range(start, 18_000, 3)) for start in range(3)]
    assert not list(engine.scratch.iterdir())


@pytest.mark.parametrize("partition", [None, StreamingOffsets.by_offset])
def test_the_engines_own_partitioners_make_no_claims(engine, partition):
    runs = engine.collect([(n, n) for n in range(20)], Partitioning(2, partition=partition))
    assert [run.length for run in claims_in(runs)] == [0, 0]


def test_damage_to_claims_is_blamed_on_their_run(engine):
    partitioning = Partitioning(2, partition=lambda *_: 0)
    runs = [engine.collect([(n, n) for n in range(20)], partitioning)[1] for _ in range(2)]
    data = runs[1].path.read_bytes()
    for at in range(runs[1].offset, runs[1].offset + runs[1].length):
        runs[1].path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with pytest.raises(CorruptRun) as caught:
            refuse_split_keys(engine.groups(claims_in(runs)))
        assert caught.value.position == 1
