"""Damaged, pruned and shared caches, killed runs, and jobs that are not deterministic."""

import asyncio
import itertools
import random
import shutil
import threading
import time

import aiomr
from aiomr import Job
from aiomr.storage import StorageContext
from aiomr.submit.cache.maintenance import prune
from tests.cache.helpers import Count, counted, entries, reused, write_days
from tests.cluster import Process, is_gone, rows, wait_until, write_job
from tests.cluster import aiomr as command


class Listed(Count):
    side_outputs = {"lines": aiomr.TSV()}
    reducers = 2

    def map(self, offset, line):
        self.task.write("lines", offset, line)
        return super().map(offset, line)


def damage(file, draw, others):
    data = bytearray(file.read_bytes())
    match draw.randrange(6):
        case 0:
            file.unlink()
        case 1:
            file.write_bytes(data[: draw.randrange(len(data))])
        case 2:
            file.write_bytes(draw.choice(others).read_bytes())
        case 3:
            file.write_bytes(b"\0" + data)
        case _:
            data[draw.randrange(len(data))] ^= 1 << draw.randrange(8)
            file.write_bytes(data)


def test_any_damage_gives_the_right_answer_and_is_mended(tmp_path):
    days, cache, draw = write_days(tmp_path, [1, 2, 3]), tmp_path / "cache", random.Random(0)

    def run(cache):
        result = aiomr.run(Listed(), days, inline=True, cache=cache, output=tmp_path / "out", overwrite=True)
        return (list(result), list(result.side("lines")), result.counters), reused(result)

    expected, _ = run(False)
    run(cache)
    for _ in range(40):
        files = [*entries(cache), cache / "Listed/plans"]
        damage(draw.choice(files), draw, files)
        assert run(cache)[0] == expected
    assert run(cache) == (expected, "3/3 2/2")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "in", "out"]


async def test_a_cluster_recovers_from_damage_that_shows_only_while_a_whole_job_is_restored(client, tmp_path):
    days, cache = write_days(tmp_path, [1, 2]), tmp_path / "cache"
    await client.run(Count(), days, cache=cache, output=tmp_path / "out")
    for entry in entries(cache):
        entry.write_bytes(b"?" + entry.read_bytes()[1:])
    result = await client.run(Count(), days, cache=cache, output=tmp_path / "out", overwrite=True)
    assert ({word: int(n) for word, n in result}, reused(result)) == (counted(days), "0/2 0/1")


class Scatter(Job):
    reducers = 3

    def map(self, offset, line):
        yield random.SystemRandom().random(), (self.task.input_file, offset)

    def reduce(self, key, records):
        return ((record, 1) for record in records)


async def test_a_job_that_is_not_deterministic_passes_each_record_to_one_reducer(client, tmp_path):
    days, cache, draw, seen = write_days(tmp_path, [10, 11, 12]), tmp_path / "cache", random.Random(1), set()
    for _ in range(14):
        result = await client.run(Scatter(), days, cache=cache)
        assert len(result) == len(dict(result)) == 48
        seen.add((result.stats["cached_maps"] < 3, result.stats["cached_reduces"] > 0))
        for entry in draw.sample(entries(cache), draw.randint(1, 2)):
            entry.unlink()
    assert seen >= {(True, False), (False, True)}


async def test_jobs_share_a_cache_that_is_pruned_and_deleted_under_them(client, tmp_path):
    days, cache, done = write_days(tmp_path, range(6)), tmp_path / "cache", threading.Event()

    def tend():
        for turn in itertools.takewhile(lambda _: not done.wait(0.05), itertools.count()):
            prune(str(cache), StorageContext(), time.time(), None, 4000)
            if turn % 5 == 4:
                shutil.rmtree(cache, ignore_errors=True)

    tending = asyncio.create_task(asyncio.to_thread(tend))
    try:
        for _ in range(5):
            for result in await asyncio.gather(*(client.run(Listed(), days, cache=cache) for _ in range(2))):
                assert (dict(result), len(result.side("lines"))) == (counted(days), 45)
    finally:
        done.set()
        await tending


STALLS = """
import os, pathlib, time
from aiomr.tasks import cached_task

class Stalls(Job):
    reduce = Sum

    def map(self, offset, line):
        if "day3" in line and os.path.exists("stall"):
            cached_task.copy_bytes = stall
        return ((word, 1) for word in line.split())

def stall(source, size, write):
    write(source.read(size // 2))
    pathlib.Path("stalled").touch()
    time.sleep(600)
"""


def test_a_run_that_is_killed_while_it_writes_an_entry_keeps_its_finished_tasks(tmp_path):
    days = write_days(tmp_path, [1, 2, 3])
    arguments = "submit", write_job(tmp_path, STALLS), days, "--cache", "cache", "--slots", 1
    (tmp_path / "stall").touch()
    first = Process(tmp_path / "log", *arguments, cwd=tmp_path)
    wait_until((tmp_path / "stalled").exists, "the third entry to be half written")
    processes = first.descendants()
    first.kill()
    wait_until(lambda: all(map(is_gone, processes)), "its tasks to end")
    (tmp_path / "stall").unlink()
    done = command(*arguments, cwd=tmp_path)
    assert {word: int(n) for word, n in rows(done.stdout)} == counted(days)
    assert (
        "Stalls: 2 of 3 map tasks came from the cache (not finished before, or pruned since)." in done.stderr
    )
    for later, drafts in (0, 1), (2 * 86_400, 0):
        prune(str(tmp_path / "cache"), StorageContext(), time.time() + later, None, None)
        assert len(list(tmp_path.glob("cache/*/.*.draft"))) == drafts
