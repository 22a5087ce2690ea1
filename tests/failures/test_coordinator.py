"""A coordinator that is paused, killed and restarted."""

import itertools
import resource
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from tests.cluster import aiomr, is_gone, manifest, wait_until
from tests.failures.gated_job import wait_until_swept


def restart(cluster):
    cluster.coordinator.kill()
    cluster.start_coordinator("--worker-timeout", 60)


def test_a_coordinator_stopped_for_three_timeouts_evicts_nobody(cluster, start, gated_job):
    start(2, timeout=2)
    job = gated_job(4, 2)
    job.hold("map-2.*", "map-3.*")
    job.submit()
    job.meet("map-*", 4)
    cluster.coordinator.signal(signal.SIGSTOP)
    time.sleep(6)  # the fault itself
    cluster.coordinator.signal(signal.SIGCONT)
    wait_until(lambda: len(cluster.json("workers")) == 2 and job.seen("map-*.1@*"), "both workers")
    assert job.finish()["failed_attempts"] == 0
    assert "was silent" not in cluster.coordinator.log


def test_killed_during_every_task_it_keeps_those_that_had_finished(cluster, start, gated_job):
    start(1)
    job = gated_job(3, 3)
    job.hold("*.0@*")
    job.submit()
    for count in range(1, 7):
        job.meet("*.0@*", count)
        restart(cluster)
    job.client.wait()
    stats = job.check()
    assert [a.attempt for a in job.seen()] == [0, 1] * 6
    assert (stats["lost_attempts"], stats["rerun_maps"], stats["failed_attempts"]) == (6, 0, 0)
    assert "The coordinator is back." in job.client.log
    wait_until_swept(cluster)


def test_killed_at_every_step_of_publishing_it_publishes_once(cluster, start, gated_job):
    start(1)
    old = gated_job(1, 2, lines=5)
    for step in itertools.count():
        job = gated_job(1, 2)
        job.output = old.output
        if step == 0:
            old.submit()
            old.finish()
        job.tell("watch", "reduce-1.*")
        job.hold(f"publish-{step}.*")
        job.submit("--overwrite")
        wait_until(lambda: job.seen(f"publish-{step}.*") or job.client.popen.poll() is not None)  # noqa: B023
        if not job.seen(f"publish-{step}.*"):
            break
        publisher = job.meet(f"publish-{step}.*").process
        restart(cluster)
        job.client.wait()
        job.check()
        assert is_gone(publisher)
        assert manifest(job.output)["job"] == job.status()["id"]
        assert not job.seen("*.1@*")
    assert step >= 6  # two parts, the manifest, the old output, the new one and the staging area
    wait_until_swept(cluster)


def test_killed_before_it_hears_that_the_output_is_published(cluster, start, gated_job):
    start(1)
    job = gated_job(1, 1)
    job.tell("watch", "reduce-*")
    job.hold("publish-0.*")
    job.submit()
    job.meet("publish-0.*")
    cluster.coordinator.signal(signal.SIGSTOP)
    job.release()
    wait_until(lambda: list(job.output.parent.iterdir()) == [job.output], "the output")
    published = (job.output / "_SUCCESS").stat()
    restart(cluster)
    job.finish()
    assert (job.output / "_SUCCESS").stat().st_mtime_ns == published.st_mtime_ns


def test_a_detached_job_outlasts_every_process(cluster, start, gated_job):
    start(1)
    job = gated_job(3, 1)
    job.tell("print", "map-0.*")
    job.hold("map-2.0@*")
    id = job.detach()
    job.meet("map-2.0@*")
    cluster.coordinator.kill()
    cluster.workers["w0"].kill()
    restart(cluster)
    cluster.start_worker("w0")
    cluster.run("wait", id)
    assert job.check()["rerun_maps"] == 0
    assert cluster.run("logs", id).stdout.count("Hello from map-0.0@w0") == 1


def test_a_coordinator_that_cannot_write_its_journal_stops_and_loses_nothing(cluster, start, gated_job):
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs prlimit")
    start(1)
    wait_until(lambda: cluster.json("fs", "df")["workers"], "the worker to join the store")
    cluster.run("fs", "put", "-", "empty", input="")  # once this is journalled, so is the joining
    size = (cluster.directory / "state/journal.db-wal").stat().st_size
    resource.prlimit(cluster.coordinator.popen.pid, resource.RLIMIT_FSIZE, (size, size))
    job = gated_job(2, 1)
    job.submit()
    assert "Cannot write the journal" in cluster.coordinator.wait(1).log
    assert not job.seen()
    restart(cluster)
    job.finish()


def test_a_journal_from_a_later_release_is_refused_and_left_alone(cluster, start):
    start(0)
    cluster.coordinator.kill()
    journal = cluster.directory / "state/journal.db"
    with closing(sqlite3.connect(journal)) as database:
        database.execute("PRAGMA user_version = 99")
    before = journal.read_bytes()
    done = aiomr("coordinator", "--listen", "127.0.0.1:0", "--state-dir", journal.parent, expect=2)
    assert "format 99, from a later aiomr" in done.stderr
    assert journal.read_bytes() == before


def test_two_coordinators_cannot_share_a_state_directory(cluster, start):
    start(0)
    done = aiomr(
        "coordinator", "--listen", "127.0.0.1:0", "--state-dir", cluster.directory / "state", expect=2
    )
    assert "Another coordinator is running" in done.stderr
