"""Workers that do not see the client's files, and files that really go."""

import os
import shutil
import signal

import pytest

needs_root = pytest.mark.servers


def start_without(cluster, name, directory, then=":"):
    """Start a worker that has an empty disk over `directory`, on which it first runs `then`."""
    script = f'mount --types tmpfs none "$0" && (cd "$0" && {then}) && exec "$@"'
    return cluster.start_worker(name, prefix=["unshare", "--mount", "sh", "-c", script, str(directory)])


@needs_root
@pytest.mark.parametrize(
    ("then", "reason"),
    [(":", "cannot see"), ("for n in 0 1 2; do echo 99999 >000$n; done", "different file")],
)
def test_a_late_worker_without_the_inputs_only_reduces(cluster, start, gated_job, then, reason):
    start(1)
    job = gated_job(3, 2, lines=1)
    job.hold("map-0.0@*", "reduce-*@w0")
    job.submit()
    job.meet("map-0.0@w0")
    start_without(cluster, "late", job.input, then)
    job.client.wait_for(f"late declines 3 map tasks: it .*{reason}")
    job.release("map-0.0@*")
    job.meet("reduce-*@late")
    assert job.finish()["failed_attempts"] == 0
    assert not job.seen("map-*@late")


@needs_root
def test_a_late_worker_without_the_output_only_maps(cluster, start, gated_job):
    start(1)
    job = gated_job(2, 2)
    job.hold("*@w0")
    job.submit()
    job.meet("map-0.0@w0")
    start_without(cluster, "late", job.output.parent)
    job.meet("map-1.0@late")
    job.hold("reduce-*")
    job.release("*@w0")
    job.client.wait_for("late declines every reduce task")
    assert job.finish()["failed_attempts"] == 0
    assert not job.seen("reduce-*@late")


@needs_root
def test_a_job_waits_for_a_worker_that_can_run_it(cluster, start, gated_job):
    start(1)
    job = gated_job(2, 1)
    job.hold("map-0.0@*")
    job.submit()
    job.meet("map-0.0@w0")
    start_without(cluster, "late", job.input)
    cluster.workers["w0"].kill()
    job.client.wait_for(r"waiting for a worker that can run map-\d \(late cannot see .*input/000")
    cluster.start_worker("w0")
    assert job.finish()["failed_attempts"] == 0


@needs_root
def test_a_worker_that_misses_the_probe_gets_only_what_it_can_run(cluster, start, gated_job):
    start(1)
    job = gated_job(3, 1)
    stopped = start_without(cluster, "stopped", job.input)
    stopped.signal(signal.SIGSTOP)
    job.submit()
    job.meet("map-*@w0")
    stopped.signal(signal.SIGCONT)
    assert job.finish()["failed_attempts"] == 0
    assert "stopped declines" in job.client.log


def test_files_that_really_go_fail_the_job(cluster, start, gated_job):
    start(2)
    for meddle, error in [
        (lambda job: (job.input / "0002").unlink(), "0002 has vanished since the job was submitted"),
        (lambda job: (job.input / "0002").write_text("1\n"), "0002 has changed since the job was submitted"),
        (
            lambda job: shutil.rmtree(next(job.output.parent.iterdir())),
            "staging directory of .* has vanished",
        ),
    ]:
        job = gated_job(3, 1)
        job.hold("map-*")
        job.submit()
        job.meet("map-*", 2)
        meddle(job)
        job.release()
        job.client.wait(expect=1).wait_for(error)
        assert not os.listdir(job.output.parent)
