"""A file in the store that grows between runs, or during one."""

import random

import pytest

import aiomr
from aiomr import CSV, TSV, FixedRecords, Input, Job, JSONLines, Lines, Sum
from aiomr.submit.cache import cuts
from tests.cache.helpers import Count
from tests.cluster import EXAMPLES, manifest, wait_until
from tests.dfs.harness import Store
from tests.failures.gated_job import GatedJob

pytestmark = pytest.mark.slow


@pytest.fixture
def store(tmp_path, monkeypatch):
    with Store(tmp_path / "cluster") as store:
        store.launch(1)
        monkeypatch.setenv("AIOMR_CONNECT", store.address)
        monkeypatch.setattr("aiomr.tasks.inputs._latest_storage", None)  # so that it is put back
        yield store


def test_the_next_run_maps_only_what_is_new(store, tmp_path):
    def run():
        flags = "-o", tmp_path / "out", "--overwrite", "--cache", tmp_path / "cache"
        said = store.run("submit", EXAMPLES / "wordcount.py", "aiomr://log", *flags).stderr
        stats = manifest(tmp_path / "out")["stats"]
        return stats["map_tasks"] - stats["cached_maps"], (tmp_path / "out/part-00000").read_text(), said

    store.append("log", b"ebb\n" * 50_000)
    run()
    for turn in 1, 2:
        for _ in range(12):
            store.append("log", b"flood\n")
        mapped, counts, said = run()
        assert (mapped, counts) == (1, f"ebb\t50000\nflood\t{12 * turn}\n")
        assert "(appended to: aiomr://log)" in said
    wait_until(lambda: len(store.chunks_of("log")) < 12, "a merge")
    assert run()[0] == 0

    store.fs("backup", saved := tmp_path / "saved")
    store.append("log", b"neap\n")
    run()
    store.lose_coordinator_disk()
    store.revive_coordinator("--restore", saved)
    store.append("log", b"tide\n")  # of the same size, at the same offset
    wait_until(lambda: not store.client.health().missing, "the chunks")
    assert run()[1] == "ebb\t50000\nflood\t24\ntide\t1\n"


class Echo(Job):
    reduce = Sum

    def map(self, key, value):
        yield repr((key, value)), 1


TEXTS = {
    Lines(): lambda draw: draw.choice(["a", "bb é", ""]) + draw.choice(["\n", "\r\n", "\r"]),
    TSV(): lambda draw: f"k{draw.randrange(99)}\tv\n",
    JSONLines(): lambda draw: draw.choice(["12345", '{"a": [1, 2]}', "{"]) + "\n",
    CSV(): lambda draw: draw.choice(["a,b", 'c,"d\ne,f\n"', '"",g', "h;i", '"j\n",k']) + "\r\n",
    FixedRecords(3): lambda draw: str(draw.randrange(1000)),
}


@pytest.mark.parametrize("format", TEXTS, ids=repr)
def test_appends_that_end_anywhere_give_the_answer_of_a_run_without_a_cache(store, tmp_path, format):
    draw, reused = random.Random(3), 0
    data = ("x,y\n" * isinstance(format, CSV) + "".join(TEXTS[format](draw) for _ in range(40))).encode()
    ends = sorted(draw.sample(range(4, len(data)), 15))
    options = {"inline": True, "skip_bad_records": 1000, "split_size": 40}
    for start, end in zip([0, *ends], ends, strict=False):
        store.append("log", data[start:end])
        expected = outcome(Input("aiomr://log", format), **options)[0]
        pairs, cached = outcome(Input("aiomr://log", format), cache=tmp_path / "cache", **options)
        assert pairs == expected, data[:end]
        reused += cached
    assert reused > 15


def outcome(input, **options):
    try:
        result = aiomr.run(Echo(), input, **options)
    except aiomr.JobFailed:
        return "failed", 0
    return (list(result), result.stats["skipped_records"]), result.stats["cached_maps"]


def test_a_run_after_every_append_does_not_leave_a_task_for_each(store, tmp_path, monkeypatch):
    monkeypatch.setattr(cuts, "MAX_SMALL_GROWTHS", 4)
    for turn in range(1, 12):
        store.append("log", b"ebb\n")
        result = aiomr.run(Count(), "aiomr://log", inline=True, cache=tmp_path / "cache")
        assert (dict(result), result.stats["map_tasks"]) == ({"ebb": turn}, (turn - 1) % 4 + 1)


def test_a_running_job_reads_the_file_as_long_as_it_was(store, tmp_path):
    job = GatedJob(store, tmp_path / "job", 2, 1, lines=3)
    for line in "".join(file.read_text() for file in sorted(job.input.iterdir())).splitlines(keepends=True):
        store.append("log", line.encode())
    parts, job.input = store.chunks_of("log")[1:], "aiomr://log"
    job.hold("map-*")
    job_id = job.detach()
    job.meet("map-*")
    for _ in range(20):
        store.append("log", b"99999\n")
    wait_until(lambda: not store.census().keys() & parts, "the chunks that it was planned on to go")
    job.release()
    store.run("wait", job_id)
    job.check()
