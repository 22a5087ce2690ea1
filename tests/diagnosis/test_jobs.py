"""Each finding on a real job that deserves it, and the job again after its advice was taken."""

import gzip
import re

import pytest

from tests.cluster import aiomr, write_job

pytestmark = pytest.mark.slow

COUNT = """
    class Count(Job):
        def map(self, offset, line):
            return [(n % 50, 1) for n in range(30_000)]
        def reduce(self, key, counts):
            yield key, sum(counts)
"""
SLEEPY = """
    import time
    class Sleepy(Job):
        def map(self, offset, line):
            time.sleep(0.8)
"""


@pytest.fixture
def submit(shared_cluster, tmp_path):
    """Runs a job on four slots and four lines. Gives its findings by kind, which its summary must show."""
    (tmp_path / "in").write_text("a\nb\nc\nd\n")

    def submit(source, *flags, input="in"):
        arguments = write_job(tmp_path, source), tmp_path / input, "-o", tmp_path / "out", "--overwrite"
        summary = shared_cluster.run("submit", *arguments, *flags).stderr
        job = [job for job in shared_cluster.json("jobs") if job["output"] == str(tmp_path / "out")][-1]
        findings = job["diagnosis"].get("findings", [])
        assert ("Diagnosis:" in summary) == bool(findings)
        assert all(finding["message"] in summary and finding["hint"] in summary for finding in findings)
        submit.id = job["id"]
        return {finding["kind"]: f"{finding['message']} {finding['hint']}" for finding in findings}

    return submit


def only(findings, kind):
    assert list(findings) == [kind]
    return findings[kind]


def test_a_hot_key_is_named_in_the_summary_and_by_status_and_wait(submit, shared_cluster):
    job = """
        class Join(Job):
            reduce = Identity
            def map(self, offset, line):
                return [(("user", None if n % 4 else n), line) for n in range(40_000)]
    """
    message = "The key ('user', None) has 75% of the 160,000 pairs"
    assert message in only(submit(job, "--reducers", 4), "hot-key")
    assert message in shared_cluster.run("status", submit.id).stdout
    assert message in shared_cluster.run("wait", submit.id).stderr


@pytest.mark.parametrize(
    ("setting", "advice"),
    [("partition_by = 1", "Partition on more fields"), ("partition = lambda *_: 2", "partition() spread")],
)
def test_one_reducer_gets_many_keys(submit, setting, advice):
    job = f"""
        class Lopsided(Job):
            reduce = Identity
            {setting}
            def map(self, offset, line):
                return [(("same", n), line) for n in range(30_000)]
    """
    found = only(submit(job, "--reducers", 4), "skew")
    assert re.match(r"Reducer \d of 4 got 100% of the 120,000 pairs", found) and advice in found


def test_a_missing_combiner(submit):
    found = only(submit(COUNT), "no-combiner")
    assert "120,000 pairs for 50 keys. A combiner could cut that to 50 or fewer" in found
    assert submit(COUNT + "        combine = Sum\n") == {}


@pytest.mark.parametrize(
    "change", ["reduce = lambda _, key, values: [(key, list(values))]", "sort_values = True"]
)
def test_no_combiner_is_urged_on_a_job_that_needs_every_value(submit, change):
    assert submit(f"{COUNT}        {change}\n") == {}


def test_a_combiner_that_does_nothing(submit):
    unique = COUNT.replace("n % 50", "(line, n)") + "        combine = Sum\n"
    assert "120,000 pairs in, 120,000 out. Hardly any key" in only(submit(unique), "useless-combiner")
    passes_on = COUNT + "        combine = lambda _, key, values: [(key, value) for value in values]\n"
    assert "yield fewer pairs" in only(submit(passes_on), "useless-combiner")


def test_many_spills(tmp_path):
    (tmp_path / "in").write_text("a\n")
    job = """
        class Wide(Job):
            reduce = Identity
            def map(self, offset, line):
                return ((n, line * 500) for n in range(30_000))
    """
    arguments = "submit", write_job(tmp_path, job), tmp_path / "in", "--slots", 1, "--overwrite"
    cramped = aiomr(*arguments, "-o", tmp_path / "out", "--memory", "2MB").stderr
    assert re.search(r"buffer of 2 MB and spilled it \d+ times.\n.*more --memory", cramped)
    assert "Diagnosis" not in aiomr(*arguments, "-o", tmp_path / "out").stderr


def test_an_input_that_cannot_be_split(submit, tmp_path):
    (tmp_path / "in.gz").write_bytes(gzip.compress((tmp_path / "in").read_bytes()))
    found = only(submit(SLEEPY, input="in.gz"), "unsplittable")
    assert "in.gz cannot be split" in found and "Decompress it" in found


def test_too_few_maps_for_the_slots(submit):
    found = only(submit(SLEEPY), "idle-slots")
    assert "1 map task for 4 slots" in found
    assert submit(SLEEPY, *re.search(r"(--split-size) (\w+)", found).groups()) == {}


def test_too_few_reducers_for_the_slots(submit):
    found = only(submit(SLEEPY.replace("def map", "def reduce")), "idle-slots")
    assert "1 reducer for 4 slots" in found and "--reducers 4" in found


@pytest.mark.parametrize("mode", ["--inline", "--local"])
def test_runs_without_a_coordinator_are_diagnosed_too(tmp_path, mode):
    (tmp_path / "in").write_text("a\nb\nc\nd\n")
    arguments = "submit", write_job(tmp_path, COUNT), tmp_path / "in", mode
    assert "A combiner could cut" in aiomr(*arguments).stderr
    assert aiomr(*arguments, "-q").stderr == ""


def test_a_workflow_hears_each_finding_once_with_its_job(tmp_path):
    workflow = """
    async def main(client, inputs):
        for _ in range(2):
            counts = await client.run(Count(), [(0, "a")] * 4)
        return await client.run(Job(), counts)
    """
    summary = aiomr("submit", write_job(tmp_path, COUNT + workflow), "--local").stderr
    assert summary.count("A combiner could") == summary.count("- Count: The shuffle carried") == 1
