from itertools import groupby, pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiomr.errors import UsageError
from aiomr.formats import InputFormat, Lines, Piece, WholeFiles, default_reducers, plan_splits
from aiomr.units import GiB, MiB


def file(size, name="a.txt", format=None, boundaries=()):
    return SimpleNamespace(name=name, size=size, format=format or Lines(), boundaries=boundaries)


def sizes(splits):
    return [sum(piece.end - piece.start for piece in split) for split in splits]


def test_a_small_input_is_one_task():
    assert plan_splits([file(500_000), file(0)], 64) == [[Piece(0, 0, 500_000), Piece(1, 0, 0)]]
    assert plan_splits([], 4) == []


@pytest.mark.parametrize("slots", [1, 2, 16, 500])
@pytest.mark.parametrize("size", [0, 100, 2000])
def test_many_small_files_make_tens_of_tasks(slots, size):
    assert 20 <= len(plan_splits([file(size)] * 20_000, slots)) < 120


@pytest.mark.parametrize(
    ("size", "slots", "expected"),
    [
        (500, 1, [125] * 4),
        (5, 64, [1] * 4),
        (64, 2, [16, 16, 8, 8, 4, 4, 4, 4]),
        (12, 2, [3, 3, 3, 3]),
        (768, 3, [128] * 3 + [64] * 3 + [32] * 3 + [16] * 6),
        (200 * 128, 200, [64] * 400),
    ],
)
def test_a_large_file_makes_whole_waves_that_end_small(size, slots, expected):
    assert [round(work / MiB) for work in sizes(plan_splits([file(size * MiB - 9999)], slots))] == expected


@pytest.mark.parametrize(("memory", "largest"), [(1024, 128), (256, 128), (128, 64), (64, 32), (1, 32)])
def test_less_memory_makes_smaller_splits(memory, largest):
    splits = plan_splits([file(GiB - 9999)], 2, memory=memory * MiB)
    assert round(max(sizes(splits)) / MiB) == largest
    assert sum(sizes(splits)) == GiB - 9999


def test_compressed_files_are_whole_and_weigh_more():
    first, *others = plan_splits([file(10 * MiB, "a.gz"), file(40 * MiB)], 2)
    assert first == [Piece(0, 0, 10 * MiB)]
    assert sum(sizes(others)) == 40 * MiB


def test_splits_follow_chunks():
    chunked = file(256 * MiB, boundaries=range(0, 256 * MiB, 64 * MiB))
    assert sizes(plan_splits([chunked], 1)) == [64 * MiB] * 4
    splits = plan_splits([chunked], 8)
    assert len(splits) == 32
    assert all(piece.start // (64 * MiB) == (piece.end - 1) // (64 * MiB) for [piece] in splits)


def test_an_explicit_size_cuts_and_packs():
    assert sizes(plan_splits([file(25), file(3), file(3), file(30, format=WholeFiles())], 2, 10)) == [
        10,
        10,
        8,
        3,
        30,
    ]


def test_an_absurd_size_is_refused():
    with pytest.raises(UsageError):
        plan_splits([file(GiB)], 2, 1)


files = st.builds(
    file,
    st.integers(0, 20) | st.integers(0, GiB),
    st.sampled_from(["a.txt", "a.gz"]),
    boundaries=st.lists(st.integers(0, GiB), max_size=3),
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(files, max_size=8), st.integers(1, 50), st.none() | st.integers(10 * MiB, GiB))
def test_pieces_cover_every_file_once_and_in_order(files, slots, split_size):
    splits = plan_splits(files, slots, split_size)
    assert all(splits)
    by_file = [(at, list(group)) for at, group in groupby((p for s in splits for p in s), lambda p: p.file)]
    assert [at for at, _ in by_file] == list(range(len(files)))
    for at, pieces in by_file:
        assert (pieces[0].start, pieces[-1].end) == (0, files[at].size)
        assert all(left.start < left.end == right.start < right.end for left, right in pairwise(pieces))
        assert len(pieces) == 1 or files[at].name == "a.txt"


@pytest.mark.parametrize(
    ("size", "slots", "count"),
    [(0, 8, 1), (3 * MiB, 8, 1), (70 * MiB, 2, 2), (5 * GiB, 8, 24), (5 * MiB, 500, 20)],
)
def test_default_reducers(size, slots, count):
    assert default_reducers(size, slots) == count


def test_an_instance_may_say_that_it_is_splittable():
    format = InputFormat()
    format.splittable = True
    assert sizes(plan_splits([file(20, format=format), file(20, format=InputFormat())], 1, 10)) == [
        10,
        10,
        20,
    ]
