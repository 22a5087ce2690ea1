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


@pytest.mark.parametrize("damage", [flip_a_byte, cut_at_a_block])
@pytest.mark.parametrize("reader", ["in place", "from afar"])
def test_a_damaged_run_is_caught_and_its_map_runs_again(cluster, start, puppet, damage, reader):
    start(1)
    job = puppet(2, 2)
    job.hold("map-1.0@*")
    job.submit("-p", "ballast=40000")
    job.meet("map-1.0@*")
    [runs] = cluster.work_dir("w0").glob("jobs/*/0.0.runs")
    damage(runs)
    if reader == "from afar":
        cluster.start_worker("w1")
        cluster.workers["w0"].popen.terminate()  # it serves its runs, and gets no reducer
        cluster.coordinator.wait_for("w0 is draining")
    assert job.finish()["rerun_maps"] == 1
    assert [a.task for a in job.seen("map-*.1@*")] == ["map-0"]
    assert f"failed on {'w0' if reader == 'in place' else 'w1'} (bad-run)" in job.client.log
