"""The times here are simulated, so they are the same on every machine."""

from statistics import mean

import pytest

from tests.scheduler.simulation import measures, scale

SEEDS = range(5)


@pytest.mark.parametrize(("maps", "reducers", "size"), [(8, 0, 2000), (16, 4, 1000), (32, 8, 1000)])
def test_a_very_slow_worker_costs_little(maps, reducers, size):
    job = [size] * maps, [size] * reducers
    assert max(measures.straggler(seed, *job) for seed in SEEDS) <= 1.15
    assert measures.straggler(0, *job, speculation=False) > 5


@pytest.mark.parametrize("lose_disk", [False, True])
def test_a_worker_that_restarts_costs_little(lose_disk):
    assert max(measures.restart(seed, [1000] * 64, [1000] * 8, lose_disk) for seed in SEEDS) <= 1.15


@pytest.mark.parametrize(
    "sizes", [[50] * 40, [1000] * 3, [1000] * 20, [100, 100, 30_000], [2000] * 7 + [60_000], [1, 5000, 5000]]
)
def test_healthy_or_merely_larger_tasks_get_no_backup_despite_slow_starts(sizes):
    for seed in SEEDS:
        world = measures.cluster(seed, 4, slots=2)
        for machine in world.machines.values():
            machine.start_up = 1.5
        assert measures.run_job(world, sizes, sizes[-3:])[1]["backup_attempts"] == 0


def test_maps_are_local():
    assert mean(measures.locality(seed, 30, 1000) for seed in SEEDS) >= 0.95
    assert mean(measures.locality(seed, 30, 1000, slots=2) for seed in SEEDS) >= 0.95


def test_data_on_one_worker_does_not_keep_the_others_idle():
    seconds, stats = measures.run_job(measures.cluster(0, 6), [1000] * 60, [], split_places=[["w0"]] * 60)
    assert seconds < 15 and stats["local_maps"] < 15


@pytest.mark.parametrize("workers", [2, 3, 5])
def test_a_job_finishes_though_no_worker_can_reach_another(workers):
    world = measures.cluster(0, workers)
    world.cuts = {(a, b) for a in world.machines for b in world.machines if a != b}
    assert measures.run_job(world, [100] * 10, [100] * 5)[1]["rerun_maps"] > 0


def test_the_scale_driver_finishes_its_job():
    events, _ = scale.run(maps=1000, reducers=20, workers=50)
    assert events > 1020
