"""A cache, with its job's input and output, on each kind of storage."""

import time

import aiomr
from aiomr.storage.context import DEFAULT_STORAGE
from aiomr.submit.cache.maintenance import prune
from tests.cache.helpers import Count, reused


def test_it_is_filled_reused_and_pruned(place):
    def run():
        options = {"output": f"{place.url}/out", "overwrite": True, "cache": f"{place.url}/cache"}
        result = aiomr.run(Count(), f"{place.url}/in", inline=True, **options)
        return dict(result), reused(result)

    place.put("in/a", b"ebb flood\n")
    place.put("in/b", b"ebb\n")
    assert run() == ({"ebb": "2", "flood": "1"}, "0/2 0/1")
    assert run() == ({"ebb": "2", "flood": "1"}, "2/2 1/1")
    place.put("in/b", b"low\n")
    assert run() == ({"ebb": "1", "flood": "1", "low": "1"}, "1/2 0/1")
    removed, left = prune(f"{place.url}/cache", DEFAULT_STORAGE, time.time(), 0, None)
    assert (len(removed), left) == (6, [])
    assert prune(f"{place.url}/cache", DEFAULT_STORAGE, time.time(), 0, None) == ([], [])
