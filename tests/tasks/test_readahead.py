import io
import os
from types import SimpleNamespace

import pytest

from aiomr.tasks.readahead import read_ahead, read_runs_ahead
from aiomr.units import GiB, KiB, MiB

pytestmark = pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="this system takes no such advice")


@pytest.fixture
def advised(monkeypatch):
    """The ranges that the kernel accepted."""
    ranges, advise = [], os.posix_fadvise

    def note(descriptor, start, length, advice):
        advise(descriptor, start, length, advice)
        ranges.append((start, start + length))

    monkeypatch.setattr(os, "posix_fadvise", note)
    return ranges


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
