"""A few seeds of the generator. `scripts/cache-edits` runs many more."""

from collections import Counter

import pytest

import aiomr
from tests.cache.edits import run_edits

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("seed", "place"), [(1, {"inline": True}), (2, {"inline": True}), (3, {"slots": 2})])
async def test_an_edited_job_gives_what_it_gives_without_a_cache(seed, place, tmp_path):
    tally = Counter()
    async with aiomr.connect(**place) as client:
        await run_edits(client, tmp_path, seed, 12, tally)
    assert tally["changed answers"] > 3
    assert 0 < tally["cached maps"] < tally["maps"]


async def test_the_generator_notices_a_cache_that_overlooks_changed_files(monkeypatch, tmp_path):
    monkeypatch.setattr("aiomr.submit.cache.dependencies.path_versions", lambda members: [])
    monkeypatch.setattr(
        "aiomr.submit.cache.dependencies.file_versions", lambda input, _: [()] * len(input.files)
    )
    async with aiomr.connect(inline=True) as client:
        with pytest.raises(AssertionError, match="seed 1, step"):
            await run_edits(client, tmp_path, 1, 200, Counter())
