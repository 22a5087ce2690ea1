"""Stored runs that go bad between their map and their reducer."""

import pytest

from aiomr.runs import read_block, read_index


def flip_a_byte(path):
    run = read_index(path)[0]
    with path.open("r+b") as file:
        file.seek(run.offset + run.length // 2)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ 1]))


def cut_at_a_block(path):
    run = read_index(path)[0]
    with path.open("r+b") as file:
        first = read_block(file.read, run.length, 0)
        assert first.stored_size < run.length
        file.truncate(first.stored_size)


@pytest.fixture
def damaged(cluster, start, gated_job):
    """Gives a job that is held in its second map on w0, and whose first map's output has been damaged."""

    def damaged(damage):
        start(1)
        job = gated_job(2, 2)
        job.hold("map-1.0@*")
        job.submit("-p", "ballast=40000")
        job.meet("map-1.0@w0")
        [runs] = cluster.work_dir("w0").glob("jobs/*/0.0.runs")
        damage(runs)
        return job

    return damaged


def assert_caught(job, reader, rerun):
    assert job.finish()["rerun_maps"] == len(rerun)
    assert [a.task for a in job.seen("map-*.1@*")] == rerun
    assert f"failed on {reader} (bad-run)" in job.client.log


@pytest.mark.parametrize("damage", [flip_a_byte, cut_at_a_block])
def test_a_damaged_run_is_caught_in_place_and_its_map_runs_again(damaged, damage):
    assert_caught(damaged(damage), "w0", rerun=["map-0"])


@pytest.mark.parametrize("damage", [flip_a_byte, cut_at_a_block])
def test_a_damaged_run_is_caught_from_afar_and_its_map_runs_again(cluster, gated_job, damaged, damage):
    job, blocker = damaged(damage), gated_job(1, 1)
    blocker.hold("map-*")
    blocker.detach()
    job.release()
    blocker.meet("map-0.0@w0")  # so w0 serves its runs, and has no slot for a reducer
    cluster.start_worker("w1")
    assert_caught(job, "w1", rerun=["map-0"])


def test_damage_that_shows_after_its_holder_has_drained_runs_all_its_maps_again(cluster, damaged):
    job = damaged(flip_a_byte)
    job.hold("reduce-0.0@*")
    cluster.start_worker("w1", slots=2)
    cluster.workers["w0"].popen.terminate()
    cluster.coordinator.wait_for("w0 is draining")
    job.release("map-1.0@*")
    cluster.workers["w0"].wait()  # it leaves once every reducer has its input
    assert_caught(job, "w1", rerun=["map-0", "map-1"])
