"""Several jobs and clients on one cluster, the commands that manage them, and what they leave behind."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing

import psutil

import aiomr
from aiomr.coordinator.journal import KEPT_JOBS, LOG_LIMIT, Journal
from aiomr.protocol.model import JobStatus, PhaseStatus
from aiomr.worker.task_log import OUTPUT_LIMIT
from tests.cluster import AIOMR, is_gone, wait_until
from tests.failures.gated_job import leftovers, wait_until_swept


def test_a_small_job_is_not_stuck_behind_a_large_one(start, gated_job):
    start(1, slots=2)
    large, small = gated_job(30, 2), gated_job(2, 1)
    large.hold("map-0.*", "map-[1-9]*")
    large.submit()
    large.meet("map-*", 2)
    small.submit().wait_for("is waiting for a free slot")
    large.hold("map-[2-9]*", "map-1?.*")
    large.release("map-[1-9]*")  # one slot comes free, and the large job could keep it for good
    small.finish()
    assert len(large.seen()) <= 3
    large.finish()


def test_a_killed_clients_job_ends_with_its_lease(cluster, start, gated_job):
    start(1, slots=2)
    job, detached = gated_job(1, 1), gated_job(1, 1)
    job.hold("reduce-*")
    detached.hold("reduce-*")
    job.submit()
    id = detached.detach()
    running = job.meet("reduce-*").process
    job.client.kill()
    wait_until(lambda: is_gone(running), "the lease to end")
    wait_until(lambda: job.status()["state"] == "cancelled", "the job to end")
    assert "its client has gone" in job.status()["error"]
    assert not list(job.output.parent.iterdir())
    detached.release()
    cluster.run("wait", id)
    wait_until_swept(cluster)


def test_ctrl_c_cancels_the_job(cluster, start, gated_job):
    start(1)
    job = gated_job(1, 1)
    job.hold("reduce-*")
    job.submit()
    running = job.meet("reduce-*").process
    job.client.signal(signal.SIGINT)
    job.client.wait(130)
    assert job.status()["state"] == "cancelled"
    assert not list(job.output.parent.iterdir())
    wait_until(lambda: is_gone(running), "the attempt to end")


def test_detach_jobs_status_logs_and_wait(cluster, start, gated_job):
    start(1)
    job = gated_job(2, 1)
    job.tell("print", "*")
    job.hold("map-1.*")
    id = job.detach()
    job.meet("map-1.*")
    assert cluster.run("jobs").stdout.splitlines()[1].split()[:3] == [id, "Gated", "running"]
    status = cluster.json("status", id[:6])
    assert (status["maps"]["done"], status["maps"]["running"], status["counters"]["numbers"]) == (1, 1, 40)
    assert "1/1" in cluster.run("workers").stdout
    assert f"Job {id} (Gated) is writing to" in cluster.run("submit", *job.arguments(), expect=2).stderr
    follower, waiter = (
        cluster.start(*c, id, "--connect", cluster.address) for c in (["logs", "-f"], ["wait"])
    )
    wait_until(lambda: "[map-0.0 on w0] Hello from map-0.0@w0" in follower.stdout, "the first line")
    job.release()
    assert "Gated finished" in waiter.wait().log
    job.check()
    assert follower.wait().stdout == cluster.run("logs", id).stdout
    assert follower.stdout.count("Hello") == 3
    assert f"Gated ({id}): succeeded" in cluster.run("status", id).stdout
    assert "had already succeeded" in cluster.run("cancel", id).stderr
    for command in "status", "wait", "logs", "cancel":
        assert "There is no job 'nope'" in cluster.run(command, "nope", expect=2).stderr


def test_cancel_stops_a_job_and_removes_what_it_wrote(cluster, start, gated_job):
    start(1)
    job = gated_job(1, 2)
    job.hold("reduce-*")
    id = job.detach()
    running = job.meet("reduce-*").process
    assert "is cancelled" in cluster.run("cancel", id).stderr
    assert is_gone(running)
    assert not list(job.output.parent.iterdir())
    assert "cancelled" in cluster.run("wait", id, expect=1).stderr
    wait_until_swept(cluster)


def test_wait_shows_why_a_job_failed(cluster, start, gated_job):
    start(1)
    job = gated_job(1, 1)
    job.tell("raise", "reduce-*")
    id = job.detach()
    assert "was told to fail" in cluster.run("wait", id, expect=1).stderr
    assert "was told to fail" in cluster.run("status", id).stdout
    assert not list(job.output.parent.iterdir())


def test_what_crashed_daemons_left_is_swept_when_they_return(cluster, start, gated_job):
    start(2)
    job = gated_job(4, 2)
    job.hold("reduce-*@w0", "map-*")
    job.submit()
    job.meet("map-*", 2)
    job.release("map-*")
    job.meet("reduce-*@w0")
    cluster.workers["w0"].kill()
    job.finish()
    cluster.coordinator.kill()
    (cluster.directory / "state/bundles/.half-sent").touch()
    assert list(cluster.work_dir("w0").glob("jobs/*/*.runs"))
    cluster.start_coordinator()
    cluster.start_worker("w0")
    wait_until_swept(cluster)


def test_what_tasks_print_is_capped_for_each_attempt_and_each_job(cluster, start, gated_job):
    start(1, slots=2)
    job = gated_job(LOG_LIMIT // OUTPUT_LIMIT + 5, 1, lines=2)
    job.tell("print", "*")
    job.tell("babble", "*")
    cluster.run("wait", id := job.detach(), "--quiet")
    log = cluster.run("logs", id).stdout
    assert "more output was dropped" in log and "the job's log is cut here" in log
    assert LOG_LIMIT < len(log) < LOG_LIMIT + 2 * OUTPUT_LIMIT


def test_only_the_latest_jobs_keep_their_history(cluster, gated_job):
    (cluster.directory / "state").mkdir()
    path, none = cluster.directory / "state/journal.db", PhaseStatus(0, 0, 0, 1)
    with closing(Journal(path, sync=False)) as journal:
        for number in range(KEPT_JOBS):
            status = JobStatus(f"{number:012x}", "Old", "succeeded", none, none, {}, {})
            journal.add_job(status, "nowhere")
            journal.log(status.id, "", "a line\n")
            journal.end_job(status)
        journal.commit()
    cluster.start_coordinator()
    cluster.start_worker("w0")
    job = gated_job(1, 1)
    job.submit()
    job.finish()
    kept = [job["id"] for job in cluster.json("jobs")]
    assert (len(kept), kept[0]) == (KEPT_JOBS, f"{1:012x}")
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM log WHERE text = 'a line\n'").fetchone() == (
            KEPT_JOBS - 1,
        )


async def test_jobs_leave_no_descriptor_or_process_in_the_daemons(cluster, start):
    class Count(aiomr.Job):
        reduce = aiomr.Sum

        def map(self, key, value):
            yield 1 // value, 1

    def use():
        daemons = [psutil.Process(p.popen.pid) for p in (cluster.coordinator, *cluster.workers.values())]
        processes = [*daemons, *(child for daemon in daemons for child in daemon.children())]
        return sum(p.num_fds() for p in processes), sum(len(p.children()) for p in processes)

    async def run_jobs(count):
        for _ in range(count):
            async with aiomr.connect(cluster.address) as client:
                assert dict(await client.run(Count(), [(0, 1), (0, 2)], reducers=2)) == {0: 1, 1: 1}
                try:
                    await client.run(Count(), [(0, 0)])
                except aiomr.JobFailed as error:
                    assert "ZeroDivisionError" in str(error)

    start(1)
    await run_jobs(1)
    wait_until(lambda: not leftovers(cluster))
    descriptors, processes = use()
    await run_jobs(8)
    wait_until(
        lambda: (now := use())[0] <= descriptors + 5 and now[1] <= processes + 1, "nothing to have leaked"
    )


def test_listings_end_quietly_when_their_reader_has_gone(cluster, start, gated_job):
    start(1)
    job = gated_job(1, 1)
    job.tell("print", "*")
    cluster.run("wait", id := job.detach())
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        for command in ["logs", id], ["jobs"], ["status", id, "--json"], ["workers"]:
            arguments = [*AIOMR, *command, "--connect", cluster.address]
            assert subprocess.run(arguments, stdout=pipe, stderr=subprocess.PIPE).stderr == b""
