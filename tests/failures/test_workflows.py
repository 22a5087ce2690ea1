"""Workflows as one entry: their outcomes, their history, and detached ones that outlive faults."""

import asyncio
import os
from contextlib import closing

import psutil
import pytest

import aiomr
from aiomr.coordinator import journal
from aiomr.protocol.model import JobStatus, PhaseStatus
from tests.cache.helpers import Count, write_days
from tests.cluster import is_gone, read_parts, wait_until, write_job

FLOW = """
import os, pathlib, time
import helper

class First(Job):
    reduce = Sum

    def map(self, offset, line):
        print("first saw", line) if offset == 0 else None
        yield helper.KEY, 1

class Second(Job):
    def map(self, offset, line):
        if offset == 0:
            with open(f"{os.path.dirname(self.task.input_file)}/../mapped", "a") as file:
                print(line.split()[0], file=file)
        while "day2" in line and not os.path.exists(f"{os.path.dirname(self.task.input_file)}/../go"):
            time.sleep(0.02)
        yield "lines", 1

    reduce = Sum

async def main(client, inputs, *, fails: bool = False):
    with open("mains", "a") as file:
        print(os.getpid(), file=file)
    await client.run(First(), inputs, output="first")
    if fails:
        raise ValueError("a typo")
    return await client.run(Second(), inputs)
"""


class Flow:
    def __init__(self, cluster, directory):
        self.cluster, self.directory = cluster, directory
        (directory / "helper.py").write_text("KEY = 'all'")
        self.arguments = write_job(directory, FLOW, "flow.py"), write_days(directory, [1, 2]), "-o", "out"
        self.arguments += "--split-size", 100

    def detach(self, *flags):
        self.id = self.cluster.run(
            "submit", *self.arguments, "--detach", *flags, cwd=self.directory
        ).stdout.strip()
        for name in "flow.py", "helper.py":
            (self.directory / name).unlink()

    def lines(self, name):
        return (self.directory / name).read_text().split() if (self.directory / name).exists() else []

    def wait_for_the_held_map(self):
        wait_until(
            lambda: "day2" in self.lines("mapped") and self.status()["maps"]["done"], "the second step"
        )

    def status(self):
        return self.cluster.json("status", self.id[:6])

    def steps(self):
        return [(step["name"], step["state"]) for step in self.status()["steps"]]

    def finish(self):
        (self.directory / "go").touch()
        assert "flow.py finished in" in self.cluster.run("wait", self.id).stderr
        assert read_parts(self.directory / "out") == "lines\t13\n"
        assert read_parts(self.directory / "first") == "all\t13\n"


def test_a_detached_main_runs_on_through_a_restart_of_the_coordinator_and_takes_no_slot(cluster, tmp_path):
    cluster.start_coordinator()
    cluster.start_worker("w0")
    (flow := Flow(cluster, tmp_path)).detach()
    flow.wait_for_the_held_map()
    cluster.coordinator.kill()
    cluster.start_coordinator()
    flow.finish()
    assert (len(flow.lines("mains")), flow.lines("mapped").count("day1")) == (1, 1)
    assert flow.steps() == [("First", "succeeded"), ("Second", "succeeded"), ("Save", "succeeded")]
    assert [(job["name"], job["workflow"]) for job in cluster.json("jobs")] == [
        (name, flow.id) for name in ("First", "Second", "Save")
    ]
    _, row = cluster.run("jobs").stdout.splitlines()
    assert row.split()[:3] == [flow.id, "flow.py", "succeeded"]
    log = cluster.run("logs", flow.id).stdout
    assert (log.count("[First map-0.0 on w0] first saw day1"), log.count("first saw day1")) == (1, 1)


def test_a_main_whose_worker_dies_starts_again_and_with_a_cache_loses_only_unfinished_tasks(
    cluster, tmp_path
):
    cluster.start_coordinator()
    cluster.start_worker("w0")
    (flow := Flow(cluster, tmp_path)).detach("--cache", "cache")
    flow.wait_for_the_held_map()
    main = psutil.Process(int(flow.lines("mains")[0]))
    cluster.workers["w0"].kill()
    wait_until(lambda: is_gone(main), "main to end with its worker")
    cluster.start_worker("w1")
    wait_until(lambda: len(flow.lines("mains")) == 2, "main to start again")
    flow.finish()
    assert flow.lines("mapped").count("day1") == 1
    steps = flow.status()["steps"]
    assert [(step["name"], step["state"], step["stats"].get("cached_maps", 0)) for step in steps] == [
        ("First", "succeeded", 0),
        ("Second", "cancelled", 0),
        ("First", "succeeded", 2),
        ("Second", "succeeded", 1),
        ("Save", "succeeded", 0),
    ]


@pytest.mark.parametrize("is_detached", [False, True])
def test_cancelling_a_workflow_ends_its_main_and_its_step(shared_cluster, tmp_path, is_detached):
    flow = Flow(shared_cluster, tmp_path)
    if is_detached:
        flow.detach()
    else:
        submit = shared_cluster.submit_in_background(*flow.arguments, cwd=tmp_path)
        flow.id = submit.wait_for(r"The workflow's id is (\w+)")[1]
    flow.wait_for_the_held_map()
    main = psutil.Process(int(flow.lines("mains")[0]))
    assert f"flow.py ({flow.id}) is cancelled" in shared_cluster.run("cancel", flow.id).stderr
    assert flow.steps() == [("First", "succeeded"), ("Second", "cancelled")]
    wait_until(lambda: is_gone(main), "main to end")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("is_detached", [False, True])
def test_a_main_that_raises_fails_its_workflow_once(shared_cluster, tmp_path, is_detached):
    flow = Flow(shared_cluster, tmp_path)
    if is_detached:
        flow.detach("-p", "fails=yes")
    else:
        done = shared_cluster.run("submit", *flow.arguments, "-p", "fails=yes", cwd=tmp_path, expect=1)
        flow.id = done.stderr.partition("id is ")[2][:12]
    error = shared_cluster.run("wait", flow.id, expect=1).stderr
    assert 'raise ValueError("a typo")' in error
    assert (flow.status()["state"], flow.steps(), len(flow.lines("mains"))) == (
        "failed",
        [("First", "succeeded")],
        1,
    )


async def test_a_named_client_is_one_entry_with_the_outcome_of_its_block(shared_cluster):
    name = f"nightly {os.urandom(3).hex()}"
    async with aiomr.connect(shared_cluster.address, name=name) as client:
        await asyncio.gather(*(client.run(Count(), [(0, "a")]) for _ in range(2)))
    with pytest.raises(KeyError):
        async with aiomr.connect(shared_cluster.address, name=name):
            raise KeyError("missing")
    ids = [line.split()[0] for line in shared_cluster.run("jobs").stdout.splitlines() if name in line]
    first, second = (shared_cluster.json("status", id) for id in ids)
    assert (first["state"], len(first["steps"]), first["stats"]["map_input_records"]) == ("succeeded", 2, 2)
    assert (second["state"], "KeyError: 'missing'" in second["error"]) == ("failed", True)


def test_a_long_workflow_takes_one_place_in_the_history(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "KEPT_JOBS", 3)
    monkeypatch.setattr(journal, "KEPT_STEPS", 25)
    monkeypatch.setattr(journal, "MIN_KEPT_JOBS", 1)
    none = PhaseStatus(0, 0, 0, 1.0)
    with closing(journal.Journal(tmp_path / "journal.db", sync=False)) as history:

        def add(id, ends=True, **fields):
            history.add_job(status := JobStatus(id, id, "succeeded", none, none, {}, {}, **fields), "")
            return history.end_job(status) if ends else status

        def ids(*selection):
            return [job.status.id for job in history.jobs(*selection)]

        add("old")
        workflow = add("flow", ends=False, is_workflow=True)
        for step in range(30):
            add(f"step {step}", workflow="flow")
        history.end_job(workflow)
        assert (ids("entries"), ids("steps", "flow")) == (
            ["old", "flow"],
            [f"step {n}" for n in range(5, 30)],
        )
        for id in "abc":
            add(id)
        assert ids("entries") == ids("jobs") == ["a", "b", "c"]


def test_main_waits_for_a_coordinator_that_is_away_as_it_starts(cluster, tmp_path):
    cluster.start_coordinator()
    cluster.start_worker("w")
    source = f"""
        import os, pathlib, sys, time
        here = pathlib.Path({str(tmp_path)!r})
        if "detached_main" in sys.argv[0]:
            (here / "loading").touch()
            while not (here / "go").exists():
                time.sleep(0.01)

        async def main(client, inputs):
            return await client.run(Job(), [("a", 1)])
    """
    id = cluster.run("submit", write_job(tmp_path, source), "-o", tmp_path / "out", "--detach").stdout.strip()
    wait_until((tmp_path / "loading").exists, "main to load")
    cluster.coordinator.kill()
    (tmp_path / "go").touch()
    cluster.start_coordinator()
    cluster.run("wait", id)
    assert read_parts(tmp_path / "out") == "a\t1\n"
