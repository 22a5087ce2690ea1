"""Network partitions that drop packets silently, and disks that are really full."""

import random

import pytest

from tests.cluster import is_gone, wait_until, write_job
from tests.failures.separate_hosts import Site
from tests.namespaces import Network

pytestmark = pytest.mark.servers


@pytest.fixture
def cluster(tmp_path):
    with Network("head", "desk", "w0", "w1") as network, Site(tmp_path / "site", network) as site:
        yield site


@pytest.mark.parametrize("one_way", [True, False], ids=["one way", "both ways"])
def test_a_cut_between_two_workers_costs_neither_its_place(cluster, start, gated_job, one_way):
    start(2, timeout=3)
    cluster.network.cut("w0", "w1", one_way=one_way)
    job = gated_job(2, 2)
    job.hold("map-*")
    job.submit()
    job.meet("map-*", 2)
    stats = job.finish()
    assert "failed on w0 (unreachable)" in job.client.log
    assert "is gone" not in cluster.coordinator.log
    if one_way:
        assert {a.worker for a in job.seen("reduce-*")} == {"w1"}
        assert stats["rerun_maps"] == 0


def test_a_cut_off_worker_stops_its_attempt_and_brings_its_outputs_back(cluster, start, gated_job):
    start(1, timeout=3)
    job = gated_job(3, 1)
    job.hold("map-2.0@*")
    job.submit()
    running = job.meet("map-2.0@*").process
    cluster.network.isolate("w0")
    cluster.coordinator.wait_for("w0 is gone: it was silent")
    wait_until(lambda: is_gone(running), "the worker to notice too")
    cluster.network.heal()
    assert job.finish()["rerun_maps"] == 0


def test_a_worker_that_cannot_be_dialled_is_refused(cluster, start):
    start(0)
    cluster.network.cut("head", "w0", one_way=True)
    assert "--advertise" in cluster.start_worker("w0", wait=False).wait(1).log


@pytest.mark.parametrize("leave", [0, 200_000], ids=["no room for the job", "no room for its runs"])
def test_a_full_disk_moves_tasks_elsewhere_or_is_named(cluster, start, gated_job, leave):
    start(1)
    cluster.fill_disk("w0", leave)
    error = gated_job(2, 1).submit("-p", "ballast=10000").wait(1).log
    assert f"cannot use {cluster.work_dir('w0')}" in error and "No space left" in error
    cluster.start_worker("w1")
    job = gated_job(4, 2)
    job.submit("-p", "ballast=10000")
    job.finish()
    wait_until(lambda: not cluster.leftovers(), "the jobs' files to be swept")


def test_a_job_too_large_for_the_coordinators_disk_is_refused(cluster, start, gated_job, tmp_path):
    start(1)
    cluster.fill_disk("head", 1 << 20)
    (side := tmp_path / "side").write_bytes(random.Random(0).randbytes(30 << 20))
    source = write_job(tmp_path, "\nfrom pathlib import Path\nclass Heavy(Job):\n    side: Path\n")
    job = gated_job(1, 1)
    error = cluster.submit_in_background(source, job.input, "-p", f"side={side}").wait(2).log
    assert "cannot store the job" in error and "No space left" in error
    job.submit()
    job.finish()
