"""The merge: many runs, half-read values, and damage."""

import io
import os
import random
import resource
import tracemalloc
from collections import namedtuple

import pytest

from aiomr.errors import DataError
from aiomr.folds import Identity, Max
from aiomr.runs import BlockWriter, Corrupt, CorruptRun, Partitioning, Run, locate, read_block, read_index


def run_bytes(run):
    return run.path.read_bytes()[run.offset : run.offset + run.length]


def spool(path, runs):
    """Copy runs into one file, as a daemon does."""
    with open(path, "wb") as file:
        file.write(b"padding")
        return [Run(path, file.tell(), file.write(run_bytes(run)), run.records) for run in runs]


@pytest.mark.parametrize("budget", [1, 2 << 20, 128 << 20])
def test_500_runs_keep_map_order_with_few_descriptors(engine, tmp_path, budget):
    runs = [engine.collect([("all", i), (i % 7, i)] if i % 50 else [])[0] for i in range(500)]
    runs[100:400] = spool(tmp_path / "spool", runs[100:400])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        groups = engine.groups(runs, budget=budget)
        result = {key: list(values) for key, values in groups}
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    emitted = [i for i in range(500) if i % 50]
    assert result == {"all": emitted} | {r: [i for i in emitted if i % 7 == r] for r in range(7)}
    assert (groups.groups, groups.records_read, groups.largest) == (8, 980, ("all", 490))
    assert groups.work >= 980
    assert not list(engine.scratch.iterdir())


def test_long_keys_narrow_the_merge_to_fit_the_budget(engine):
    budget, padding = 16 << 20, "x" * 600_000
    runs = [engine.collect([(f"{n * 7 % 60:02}{padding}", n)])[0] for n in range(60)]
    tracemalloc.start()
    try:
        merged = [(int(key[:2]), *values) for key, values in engine.groups(runs, budget=budget)]
        assert tracemalloc.get_traced_memory()[1] < 1.5 * budget
    finally:
        tracemalloc.stop()
    assert merged == sorted((n * 7 % 60, n) for n in range(60))


def test_large_values_do_not_narrow_it(engine):
    groups = engine.groups([engine.collect([("k", bytes(600_000))])[0] for _ in range(60)], budget=16 << 20)
    _, values = next(groups)
    assert not list(engine.scratch.iterdir())
    assert sum(1 for _ in values) == 60


def test_classes_travel_through_spills_and_merge_passes(engine):
    Point = namedtuple("Point", "x")
    runs = [engine.collect([("k", Point(i)), ("k", i)], budget=1)[0] for i in range(9)]
    values = [value for _, value in engine.groups(runs, budget=1).pairs(Identity)]
    assert [point.x for point in values[::2]] == values[1::2] == list(range(9))


def test_no_runs_make_no_groups(engine):
    groups = engine.groups([])
    assert (list(groups), list(groups), groups.largest) == ([], [], None)


def test_half_read_values_are_skipped_and_stale_ones_never_give_anothers(engine):
    groups = engine.groups(engine.collect([("a", 1), ("a", "x" * 100_000), ("a", 3), ("b", 4), ("c", 5)]))
    _, half_read = next(groups)
    assert next(half_read) == 1
    key, fully_read = next(groups)
    assert (key, next(fully_read)) == ("b", 4)
    _, unread = next(groups)
    assert list(fully_read) == list(groups) == []
    for stale in half_read, unread:
        with pytest.raises(DataError, match="use list"):
            next(stale)
    assert groups.records_read == 5


def test_pairs_applies_any_fold(engine):
    assert list(engine.groups(engine.collect([("a", 1), ("a", 3), ("b", 2)])).pairs(Max)) == [
        ("a", 3),
        ("b", 2),
    ]


def blocks_of(data):
    file, seed, blocks = io.BytesIO(data), 0, []
    while (start := file.tell()) < len(data):
        seed = read_block(file.read, len(data) - start, seed).checksum
        blocks.append(data[start : file.tell()])
    return blocks


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "first header": lambda b: [flip(b[0], 2), *b[1:]],
    "kind": lambda b: [b[0], flip(b[1], 0), *b[2:]],
    "last byte": lambda b: [*b[:-1], flip(b[-1], len(b[-1]) - 1)],
    "cut at a boundary": lambda b: b[:-1],
    "cut in a block": lambda b: [*b[:-1], b[-1][:-1]],
    "swapped": lambda b: [b[0], b[2], b[1], *b[3:]],
    "repeated": lambda b: [b[0], *b],
    "emptied": lambda b: [],
}


@pytest.mark.parametrize("budget", [1, 64 << 20])
@pytest.mark.parametrize("length_agrees", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_blamed_on_its_run_before_use_and_cannot_be_swallowed(
    engine, damage, length_agrees, budget
):
    rng = random.Random(0)
    good = [rng.randbytes(10_000) for _ in range(25)]
    runs = [engine.collect([("k", value) for value in good] if i == 1 else [("k", i)])[0] for i in range(6)]
    size = runs[1].path.write_bytes(b"".join(DAMAGE[damage](blocks_of(run_bytes(runs[1])))))
    runs[1] = runs[1]._replace(length=size) if length_agrees else runs[1]
    groups, seen, values = engine.groups(runs, budget=budget), [], None
    with pytest.raises(CorruptRun) as caught:
        for _, values in groups:
            seen.extend(values)
    assert caught.value.position == 1
    assert seen == [0, *good][: len(seen)]
    for iterator in values or groups, groups:
        with pytest.raises(CorruptRun):
            next(iterator)


def test_a_missing_file_is_a_corrupt_run(engine):
    runs = [engine.collect([("k", i)] if i else [])[0] for i in range(3)]
    os.unlink(runs[2].path)
    with pytest.raises(CorruptRun, match="No such file") as caught:
        next(engine.groups(runs))
    assert caught.value.position == 2


def test_locate_agrees_with_the_index(engine):
    runs = engine.collect([(i, i) for i in range(300)], Partitioning(200))
    assert runs == [locate(engine.path, partition) for partition in range(200)]
    assert engine.collected[1:4] == (300, sum(run.records for run in runs), sum(run.length for run in runs))
    with pytest.raises(CorruptRun, match="no partition 200"):
        locate(engine.path, 200)


def test_every_flipped_byte_and_every_cut_of_a_file_is_caught(engine):
    engine.collect([(i, "value") for i in range(6)], Partitioning(2))
    data = engine.path.read_bytes()
    for damaged in [flip(data, at) for at in range(len(data))] + [data[:at] for at in range(len(data))]:
        engine.path.write_bytes(damaged)
        with pytest.raises(CorruptRun):
            for run in read_index(engine.path):
                list(engine.groups([run]))


def test_blocks_are_compressed_only_where_that_pays():
    file, noise = io.BytesIO(), random.Random(0).randbytes(70_000)
    writer = BlockWriter(file.write)
    payloads = [b"a" * 70_000, b"", noise]
    for kind, payload in enumerate(payloads):
        writer.add(payload, kind)
    assert len(noise) < writer.written == file.tell() < len(noise) + 500
    file.seek(0)
    seed = 0
    for expected in enumerate(payloads):
        block = read_block(file.read, writer.written, seed)
        assert block[:2] == expected
        seed = block.checksum
    with pytest.raises(Corrupt):
        read_block(file.read, writer.written, seed)
