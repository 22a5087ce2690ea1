import io
import os
import random
from types import SimpleNamespace

import pytest

import aiomr
from aiomr import machine
from aiomr.tasks import page_cache
from aiomr.tasks.page_cache import is_crowded_by, read_ahead, read_runs_ahead, release
from aiomr.units import GiB, KiB, MiB

pytestmark = pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="this system takes no such advice")


def accepted_ranges(monkeypatch, wanted):
    """Fills a list with the ranges for which the kernel accepted this advice."""
    ranges, advise = [], os.posix_fadvise

    def note(descriptor, start, length, advice):
        advise(descriptor, start, length, advice)
        if advice == wanted:
            ranges.append((start, start + length))

    monkeypatch.setattr(os, "posix_fadvise", note)
    return ranges


@pytest.fixture
def advised(monkeypatch):
    monkeypatch.setattr(page_cache, "_MAX_READ_AHEAD", 256 * MiB)
    return accepted_ranges(monkeypatch, os.POSIX_FADV_WILLNEED)


@pytest.fixture
def released(monkeypatch):
    return accepted_ranges(monkeypatch, os.POSIX_FADV_DONTNEED)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "input").touch()
    return tmp_path / "input"


def test_a_piece_is_asked_for_in_steps(advised, path):
    with path.open("rb") as file:
        read_ahead(file, 7, 2 * MiB + 10)
        assert file.tell() == 0
    assert advised == [(7, MiB + 7), (MiB + 7, 2 * MiB + 7), (2 * MiB + 7, 2 * MiB + 10)]


def test_only_the_head_of_a_huge_piece_is_asked_for(advised, path):
    with path.open("rb") as file:
        read_ahead(file, 0, 100 * GiB)
    assert advised[-1][1] == 256 * MiB


def test_nothing_is_asked_for_a_small_piece_or_a_stream(advised, path):
    with path.open("rb") as file:
        read_ahead(file, 0, 100 * KiB)
    read_ahead(io.BytesIO(), 0, GiB)
    assert advised == []


def test_runs_share_the_allowance_and_a_missing_one_is_passed_over(advised, path):
    places = [(path.with_name("gone"), 0), (path, 0), (path, GiB), (path, 2 * GiB)]
    read_runs_ahead([SimpleNamespace(path=name, offset=offset, length=GiB) for name, offset in places])
    assert sum(end - start for start, end in advised) == 3 * 64 * MiB
    assert {0, GiB, 2 * GiB} <= {start for start, _ in advised}


def test_an_empty_range_or_a_missing_file_is_not_released(released, path):
    release(path, 5, 5)  # to the kernel, a length of 0 is the rest of the file
    release(path.with_name("gone"), 0, MiB)
    assert released == []


def test_only_this_machines_share_of_a_shuffle_counts(monkeypatch):
    monkeypatch.setattr(page_cache, "_WRITEBACK_THRESHOLD", GiB)
    cores = machine.cores()
    assert is_crowded_by(2 * GiB, slots=1)
    assert not is_crowded_by(GiB, slots=1)
    assert not is_crowded_by(2 * GiB, slots=10 * cores)
    assert is_crowded_by(20 * GiB, slots=10 * cores)


class Regroup(aiomr.Job):
    reduce = aiomr.Identity

    def map(self, offset, line):
        yield line, None


class CountLines(aiomr.Job):
    combine = reduce = aiomr.Sum

    def map(self, offset, line):
        yield "lines", 1


@pytest.fixture
def lines(path):
    rng = random.Random(1)
    lines = [rng.randbytes(512).hex()[:-1] for _ in range(2048)]
    path.write_text("".join(f"{line}\n" for line in lines))
    return lines


def run_in_two_splits(job, path):
    return aiomr.run(job, path, inline=True, split_size=MiB, reducers=2)


def test_a_large_shuffle_releases_its_input_and_then_its_runs(released, path, lines, monkeypatch):
    monkeypatch.setattr(page_cache, "_WRITEBACK_THRESHOLD", MiB)
    result = run_in_two_splits(Regroup(), path)
    assert sorted(key for key, _ in result) == sorted(lines)
    assert released[:2] == [(0, MiB), (MiB, 2 * MiB)]
    assert sum(end - start for start, end in released[2:]) == result.stats["shuffle_bytes"]


@pytest.mark.parametrize(("job", "room"), [(Regroup(), 4 * MiB), (CountLines(), MiB)])
def test_a_small_shuffle_leaves_its_input_for_the_next_job(released, path, lines, monkeypatch, job, room):
    monkeypatch.setattr(page_cache, "_WRITEBACK_THRESHOLD", room)
    assert run_in_two_splits(job, path).stats["map_input_records"] == len(lines)
    assert released == []
