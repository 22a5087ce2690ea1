import gzip
import random
import tracemalloc
from bisect import bisect_left
from collections import Counter

import pytest

from aiomr import Desc, Identity, Job
from aiomr.tasks.sample_task import MAX_BYTES, choose_cuts
from tests.cluster import manifest
from tests.tasks.test_keys_and_values import parts_of

RECORDS = 300_000


class Sort(Job):
    total_order = True
    reduce = Identity

    def map(self, offset, line):
        yield int(line), None


def uniform(rng):
    return [rng.randrange(10**9) for _ in range(RECORDS)]


def already_sorted(rng):
    return sorted(uniform(rng))


def zipf(rng):
    return rng.choices(range(50_000), [1 / rank for rank in range(1, 50_001)], k=RECORDS)


def scattered_zipf(rng):
    return [rank * 2654435761 % 2**32 for rank in zipf(rng)]


@pytest.mark.parametrize(
    ("make_keys", "name"),
    [
        (uniform, "in"),
        (already_sorted, "in"),
        (zipf, "in"),
        (scattered_zipf, "in"),
        (already_sorted, "in.gz"),
    ],
)
async def test_sixteen_parts_are_sorted_and_balanced(client, tmp_path, make_keys, name):
    keys = make_keys(random.Random(5))
    text = "".join(f"{key}\n" for key in keys).encode()
    (tmp_path / name).write_bytes(gzip.compress(text, 1) if name.endswith(".gz") else text)
    parts = parts_of(await client.run(Sort(), tmp_path / name, reducers=16))
    assert [key for part in parts for key, _ in part] == sorted(keys)
    limit = 1.2 * RECORDS / 16
    oversized = {key for key, count in Counter(keys).items() if count > limit}  # no cut can help these
    largest = max(sum(key not in oversized for key, _ in part) for part in parts)
    print(f"largest part: {largest / (RECORDS / 16):.3f} times the mean")
    assert largest <= limit


async def test_the_sample_is_of_the_maps_output_and_a_prefix_is_never_cut(client, tmp_path):
    class ByGroup(Job):
        total_order = True
        partition_by = 1
        reduce = Identity

        def map(self, n, _):
            self.task.count("mapped")
            yield (Desc(n % 10), n), None

    result = await client.run(ByGroup(), [(n, None) for n in range(1000)], reducers=4)
    parts = parts_of(result)
    assert [key for key, _ in result] == sorted(
        ((n % 10, n) for n in range(1000)), key=lambda k: (-k[0], k[1])
    )
    assert set(Counter(group for part in parts for group in {key[0] for key, _ in part}).values()) == {1}
    assert max(map(len, parts)) == 300
    assert result.counters == {"mapped": 1000}


def test_a_sample_of_long_keys_is_bounded_and_still_balances():
    def key(n):
        return b"x" * 20_000 + b"%05d" % n

    tracemalloc.start()
    try:
        cuts = choose_cuts(((key(n), 1.0) for n in range(20_000)), 4)
        assert tracemalloc.get_traced_memory()[1] < 1.2 * MAX_BYTES
    finally:
        tracemalloc.stop()
    ranks = [bisect_left(range(20_000), cut, key=key) for cut in cuts]
    assert ranks == pytest.approx([5000, 10_000, 15_000], abs=1000)


async def test_the_cuts_are_recorded_and_the_same_each_time(client, tmp_path):
    (tmp_path / "in").write_text("".join(f"{key}\n" for key in uniform(random.Random(1))[:50_000]))
    for name in "ab":
        await client.run(Sort(), tmp_path / "in", reducers=3, output=tmp_path / name)
    assert len(manifest(tmp_path / "a")["settings"]["cuts"]) == 2
    assert manifest(tmp_path / "a")["settings"] == manifest(tmp_path / "b")["settings"]


@pytest.mark.parametrize("lines", [[], ["7"] * 5, ["2", "1"]])
async def test_fewer_keys_than_reducers(client, tmp_path, lines):
    (tmp_path / "in").write_text("\n".join(lines))
    result = await client.run(Sort(), tmp_path / "in", reducers=4)
    assert [key for key, _ in result] == sorted(map(int, lines))
