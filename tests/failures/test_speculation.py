"""Backups. Each straggler here would never finish, or not for a long time, so only a backup ends its job."""

import pytest

from tests.cluster import is_gone


@pytest.mark.parametrize("maps, reducers, straggler", [(2, 1, "map-1"), (1, 2, "reduce-1")])
def test_a_stuck_task_gets_a_backup_elsewhere_and_is_killed(start, gated_job, maps, reducers, straggler):
    start(2)
    job = gated_job(maps, reducers)
    job.hold(f"{straggler}.0@*")
    job.submit(speculation=True)
    stuck = job.meet(f"{straggler}.0@*")
    process = stuck.process
    job.client.wait()
    stats = job.check()
    assert stats["backup_attempts"] >= 1 and stats["failed_attempts"] == 0
    assert job.meet(f"{straggler}.1@*").worker != stuck.worker
    assert is_gone(process)


@pytest.mark.parametrize("maps, reducers, straggler", [(2, 1, "map-0"), (1, 2, "reduce-0")])
def test_a_crawling_task_gets_a_backup_and_is_counted_once(start, gated_job, maps, reducers, straggler):
    start(2)
    job = gated_job(maps, reducers, lines=80)
    job.tell("crawl", f"{straggler}.0@*")
    job.submit(speculation=True)
    job.finish()
    assert f"The backup {straggler}.1" in job.client.log


def test_a_backup_that_loses_is_killed(start, gated_job):
    start(2)
    job = gated_job(2, 1)
    job.hold("map-1.0@*", "map-1.1@*")
    job.submit(speculation=True)
    backup = job.meet("map-1.1@*").process
    job.release("map-1.0@*")
    job.client.wait()
    job.check()
    assert is_gone(backup)


@pytest.mark.parametrize("lines", [[40, 40], [25, 140]], ids=["healthy", "merely larger"])
def test_a_task_that_keeps_pace_gets_no_backup(start, gated_job, lines):
    start(3)
    job = gated_job(2, 1, lines=lines)
    job.tell("walk", "map-*")
    job.submit(speculation=True)
    stats = job.finish()
    assert (stats["map_tasks"], stats["backup_attempts"]) == (2, 0)


def test_no_speculation_means_none(start, gated_job):
    start(2)
    job = gated_job(2, 1, lines=5)
    job.tell("crawl", "map-0.*")
    job.submit(speculation=False)
    assert job.finish()["backup_attempts"] == 0
