"""Tasks that hang, die or meet bad records."""

import signal

import pytest

from tests.cluster import is_gone, manifest
from tests.failures.gated import KEYS


def test_a_hung_task_is_killed_and_tried_again(start, gated_job):
    start(1)
    job = gated_job(1, 1)
    job.hold("map-0.0@*")
    job.submit("--task-timeout", 3)
    hung = job.meet("map-0.0@*").process
    job.client.wait()
    assert job.check()["failed_attempts"] == 1
    assert "map-0.0 failed on w0 (timeout)" in job.client.log
    assert is_gone(hung)


def test_a_task_that_always_hangs_fails_the_job_and_shows_where(start, gated_job):
    start(1)
    job = gated_job(1, 1)
    job.hold("reduce-*")
    error = job.submit("--task-timeout", 1.5).wait(1).log
    assert "no progress for 1.5 s" in error and "--task-timeout" in error
    assert "in reduce_setup" in error or "in map_setup" in error
    assert not list(job.output.parent.iterdir())


def test_a_task_that_keeps_moving_may_outlast_the_timeout(start, gated_job):
    start(1)
    job = gated_job(1, 1, lines=100)
    job.tell("walk", "map-*")
    job.submit("--task-timeout", 3)
    assert job.finish()["failed_attempts"] == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=lambda number: number.name)
def test_a_task_process_that_is_killed_or_stopped_costs_one_attempt(cluster, start, gated_job, number):
    start(1)
    job = gated_job(2, 1)
    job.hold("map-1.0@*")
    job.submit("--task-timeout", 3)
    victim = job.meet("map-1.0@*").process
    victim.send_signal(number)
    assert job.finish()["failed_attempts"] == 1
    assert is_gone(victim)
    assert "is gone" not in cluster.coordinator.log


def test_bad_records_are_skipped_with_all_that_they_emitted(start, gated_job):
    start(2)
    job = gated_job(2, 2)
    bad = "-p", "raises=[0, 17, 79]", "-p", "crashes=[18, 39, 40]"
    log = job.submit(*bad, "--skip-bad-records", 6, job="Poisoned").wait().log
    kept = [n for n in job.numbers if n not in (0, 17, 79, 18, 39, 40)]
    assert job.groups() == {key: [n for n in kept if n % KEYS == key] for key in range(KEYS)}
    stats = manifest(job.output)["stats"]
    assert (stats["skipped_records"], stats["failed_attempts"]) == (6, 0)
    assert f"{job.input / '0000'} at offset 102, with the record '00017': ValueError: cannot stand 17" in log
    assert f"{job.input / '0001'} at offset 0, with the record '00040': it crashes" in log


@pytest.mark.parametrize("bad", ["raises=[1, 2, 3]", "crashes=[1, 2, 3]", "raises=[1, 41, 81]"])
def test_the_limit_on_bad_records_is_for_the_whole_job(start, gated_job, bad):
    start(1)
    job = gated_job(3, 1)
    error = job.submit("-p", bad, "--skip-bad-records", 2, job="Poisoned").wait(1).log
    assert "raise --skip-bad-records" in error
    assert not list(job.output.parent.iterdir())


def test_a_map_that_runs_twice_counts_its_bad_records_once(cluster, start, gated_job):
    start(1)
    job = gated_job(2, 1)
    job.hold("map-1.0@*")
    job.submit("-p", "raises=[1, 2]", "--skip-bad-records", 2, job="Poisoned")
    job.meet("map-1.0@*")
    cluster.workers["w0"].kill()
    cluster.start_worker("w1")
    job.client.wait()
    stats = manifest(job.output)["stats"]
    assert (stats["skipped_records"], stats["rerun_maps"]) == (2, 1)
