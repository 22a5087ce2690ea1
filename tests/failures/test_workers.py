"""Workers that die, stall, misbehave, join and leave."""

import resource
import signal
import socket

import pytest

from aiomr.scheduler.limits import MAX_DEATHS
from tests.cluster import is_gone, manifest, wait_until
from tests.failures.gated_job import wait_until_swept


def test_a_task_that_holds_the_gil_for_three_timeouts_keeps_its_worker(cluster, start, gated_job):
    start(1, timeout=2)
    job = gated_job(1, 1)
    job.tell("grab", "map-*")
    job.submit()
    assert job.finish()["lost_attempts"] == 0
    assert "is gone" not in cluster.coordinator.log


def test_a_stopped_worker_is_dropped_and_rejoins_when_it_continues(cluster, start, gated_job):
    start(2, timeout=2)
    job = gated_job(4, 2)
    job.hold("*@w0", "map-*")
    job.submit()
    stuck = job.meet("map-*@w0").process
    cluster.workers["w0"].signal(signal.SIGSTOP)
    job.release("map-*")
    cluster.coordinator.wait_for("w0 is gone: it was silent for 2 s")
    job.client.wait()
    assert job.check()["lost_attempts"] >= 1
    cluster.workers["w0"].signal(signal.SIGCONT)
    cluster.workers["w0"].wait_for("Joined", 2)
    wait_until(lambda: is_gone(stuck), "the stale attempt to end")
    wait_until_swept(cluster)


def test_with_one_slot_a_lost_map_output_is_made_again(cluster, start, gated_job):
    start(1)
    job = gated_job(3, 2)
    job.hold("reduce-*.0@*")
    job.submit()
    first = job.meet("reduce-*")
    [runs] = cluster.work_dir("w0").glob("jobs/*/1.0.runs")
    runs.unlink()
    assert job.finish()["rerun_maps"] == 1
    assert job.seen(f"{first.task}.1@*")


def test_only_what_a_dead_worker_held_runs_again(cluster, start, gated_job):
    start(1)
    job = gated_job(5, 2)
    job.hold("map-2.0@*", "map-4.*")
    job.submit()
    job.meet("map-2.0@w0")
    cluster.start_worker("w1")
    job.meet("map-4.0@w1")
    cluster.workers["w0"].kill()
    cluster.coordinator.wait_for("Lost 1 attempt and 2 map outputs with w0")
    stats = job.finish()
    assert [a.task for a in job.seen("map-*.1@w1")] == ["map-0", "map-1", "map-2"]
    assert (stats["rerun_maps"], stats["lost_attempts"], stats["failed_attempts"]) == (2, 1, 0)


def test_a_restarted_worker_still_has_its_map_outputs(cluster, start, gated_job):
    start(1)
    job = gated_job(4, 2)
    job.hold("map-3.0@*")
    job.submit()
    running = job.meet("map-3.0@*").process
    cluster.workers["w0"].kill()
    wait_until(lambda: is_gone(running), "the task to die with its worker")
    cluster.start_worker("w0")
    assert job.finish()["rerun_maps"] == 0
    wait_until_swept(cluster)


def test_ids_under_random_keys_come_once_though_a_map_reruns_after_a_reducer_finished(
    cluster, start, gated_job
):
    start(1)
    job = gated_job(3, 3)
    job.hold("reduce-*")
    job.submit(job="RandomKeys")
    first = job.meet("reduce-*").task
    job.hold(*(f"reduce-{n}.*" for n in range(3) if f"reduce-{n}" != first))
    job.release("reduce-*")
    job.meet("reduce-*", 2)
    assert job.status()["reduces"]["done"] == 1
    cluster.workers["w0"].kill()
    job.release()
    cluster.start_worker("w1")
    job.client.wait()
    assert sorted(n for numbers in job.groups().values() for n in numbers) == job.numbers
    assert job.seen(f"{first}.1@w1")
    assert manifest(job.output)["counters"]["keys"] == len(job.groups())


def small_files_only():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))


def test_tasks_leave_a_worker_that_cannot_write(cluster, start, gated_job):
    start(0)
    cluster.start_worker("full", preexec_fn=small_files_only)
    alone = gated_job(2, 1)
    error = alone.submit("-p", "ballast=10000").wait(1).log
    assert f"on the host {socket.gethostname()}, cannot use {cluster.work_dir('full')}" in error

    job = gated_job(4, 1)
    job.hold("map-*")
    job.submit("-p", "ballast=10000")
    job.meet("map-*@full")
    cluster.start_worker("roomy")
    assert job.finish()["failed_attempts"] == 1
    assert {w["name"]: w["state"] for w in cluster.json("workers")} == {
        "full": "set aside",
        "roomy": "working",
    }
    wait_until_swept(cluster)


def test_a_worker_on_which_every_task_fails_is_set_aside(cluster, start, gated_job):
    start(2)
    job = gated_job(12, 2)
    job.tell("raise", "*@w0")
    job.hold("*@w1")
    job.submit()
    job.meet("*@w0", 4)
    job.finish()
    assert "w0 is set aside" in cluster.coordinator.log


def test_a_worker_whose_directory_is_removed_makes_its_maps_again(cluster, start, gated_job, tmp_path):
    start(1)
    job = gated_job(3, 1)
    job.hold("map-2.0@*")
    job.submit()
    job.meet("map-2.0@*")
    (cluster.work_dir("w0") / "jobs").rename(tmp_path / "gone")  # in one step, as the worker is writing there
    cluster.start_worker("w1")
    job.finish()
    later = gated_job(2, 1)
    cluster.workers["w1"].kill()
    later.submit()
    later.finish()


def test_a_worker_that_joins_in_the_middle_gets_work(cluster, start, gated_job):
    start(1)
    job = gated_job(4, 2)
    job.hold("map-0.*")
    job.submit()
    job.meet("map-0.*")
    cluster.start_worker("late")
    job.meet("map-*@late", 3)
    job.finish()


def test_sigterm_lets_a_worker_finish_and_hand_over(cluster, start, gated_job):
    start(1)
    job = gated_job(4, 1)
    job.hold("map-1.*")
    job.submit()
    job.meet("map-1.0@w0")
    cluster.start_worker("w1")
    cluster.workers["w0"].signal(signal.SIGTERM)
    cluster.coordinator.wait_for("w0 is draining")
    job.hold("reduce-*")
    job.release("map-1.*")
    cluster.workers["w0"].wait()
    assert not list(cluster.work_dir("w0").glob("jobs/*"))
    stats = job.finish()
    assert (stats["lost_attempts"], stats["rerun_maps"]) == (0, 0)
    assert [a.task for a in job.seen("*@w0")] == ["map-0", "map-1"]


def test_a_second_sigterm_stops_a_worker_at_once(cluster, start, gated_job):
    start(1)
    job = gated_job(1, 1)
    job.hold("map-0.0@*")
    job.submit()
    running = job.meet("map-0.0@*").process
    cluster.workers["w0"].signal(signal.SIGTERM)
    cluster.coordinator.wait_for("w0 is draining")
    cluster.workers["w0"].signal(signal.SIGTERM)
    cluster.workers["w0"].wait()
    assert is_gone(running)
    cluster.start_worker("w1")
    job.finish()


@pytest.mark.parametrize("ancestor", [0, 1], ids=["reaper", "fork server"])
def test_a_worker_outlives_its_reapers_and_its_fork_server(cluster, start, gated_job, ancestor):
    start(1)
    job = gated_job(2, 1)
    job.hold("map-0.0@*")
    job.submit()
    running = job.meet("map-0.0@*").process
    running.parents()[ancestor].kill()
    job.finish()
    wait_until(lambda: is_gone(running), "the orphan to end")


def test_a_task_that_keeps_killing_its_worker_fails_the_job(cluster, start, gated_job):
    start(1)
    job = gated_job(1, 1)
    job.hold("map-*")
    job.submit()
    for attempt in range(MAX_DEATHS):
        job.meet(f"map-0.{attempt}@*")
        cluster.workers["w0"].kill()
        cluster.start_worker("w0")
    assert "map-0 seems to kill the workers that run it" in job.client.wait(1).log
    wait_until_swept(cluster)
