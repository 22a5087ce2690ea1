"""Daemons' directories that are wiped, copied, full or read-only."""

import os
import shutil
import signal
import stat

import pytest

from tests.cluster import aiomr, wait_until, write_job
from tests.failures.gated_job import wait_until_swept


@pytest.mark.parametrize(("during", "what"), [("map-2", ""), ("reduce-*", ""), ("map-2", "jobs/*/scratch")])
def test_the_only_worker_goes_on_after_a_wipe(cluster, start, gated_job, tmp_path, during, what):
    start(1)
    identity = (cluster.work_dir("w0") / "identity").read_text()
    job = gated_job(3, 2)
    job.hold(f"{during}.0@*")
    job.submit()
    job.meet(f"{during}.0@*")
    [wiped] = cluster.directory.glob(f"w0/{what}")
    wiped.rename(tmp_path / "gone")  # in one step, as the worker is writing there
    job.finish()
    if not what:
        cluster.workers["w0"].wait_for("was wiped, and has been made again")
    assert (cluster.work_dir("w0") / "identity").read_text() == identity
    assert stat.S_IMODE(cluster.work_dir("w0").stat().st_mode) == 0o700
    assert "Another worker is using" in cluster.start_worker("w0", wait=False).wait(2).log
    wait_until_swept(cluster)


@pytest.mark.parametrize("deleted", ["self.words / 'a'", "self.words.parent.parent.parent"])
def test_a_task_never_answers_from_side_data_that_was_wiped(shared_cluster, tmp_path, deleted):
    """The first attempt plays the temp cleaner. It then fails on one missing file, or misses them all."""
    (tmp_path / "words").mkdir()
    (tmp_path / "words/a").write_text("right")
    job = write_job(
        tmp_path,
        f"""
        import subprocess
        from pathlib import Path
        class J(Job):
            words: Path
            def map(self, offset, line):
                if self.task.attempt == 0:
                    subprocess.run(["rm", "-r", {deleted}])
                yield "word", (self.words / "a").read_text() if self.words.exists() else "wrong"
        """,
    )
    done = shared_cluster.run("submit", job, "-", "-p", f"words={tmp_path / 'words'}", "-v", input="x\n")
    assert done.stdout == "word\tright\n" and "(wiped)" in done.stderr


def test_a_copy_of_a_live_workers_directory_is_refused_until_it_has_its_own_identity(cluster, start):
    start(1)
    shutil.copytree(cluster.work_dir("w0"), cluster.work_dir("copy"))
    error = cluster.start_worker("copy", wait=False).wait(1).log
    assert "The worker w0" in error and "a copy of the same work directory" in error and "`identity`" in error
    (cluster.work_dir("copy") / "identity").unlink()
    cluster.start_worker("copy")
    assert sorted(worker["name"] for worker in cluster.json("workers")) == ["copy", "w0"]
    assert "is gone" not in cluster.coordinator.log


def test_a_worker_replaces_its_silent_self_which_is_then_kept_out(cluster, start, gated_job):
    """To the coordinator, this is a host that has lost power and come back at another address."""
    start(1)
    shutil.copytree(cluster.work_dir("w0"), cluster.work_dir("copy"))
    cluster.workers["w0"].signal(signal.SIGSTOP)
    cluster.start_worker("copy").wait_for("as w0,")
    cluster.workers["w0"].signal(signal.SIGCONT)
    cluster.workers["w0"].wait_for("a copy of the same work directory")
    job = gated_job(2, 1)
    job.submit()
    assert job.finish()["lost_attempts"] == 0


def mounting(options, directory):
    script = f'mount --types tmpfs --options {options} disk "$0" && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, str(directory)]


@pytest.mark.servers
def test_daemons_need_no_home_if_they_are_given_their_directories_and_key(cluster, tmp_path, private_home):
    (home := tmp_path / "home").mkdir()
    options = {"prefix": mounting("ro", home), "env": os.environ | {"AIOMR_HOME": str(home)}}
    key = "--key", private_home.path
    cluster.start_coordinator(*key, "--dashboard", "off", **options).wait_for("need --connect")
    cluster.start_worker("w0", *key, **options)
    job = write_job(tmp_path, "\nclass J(Job): reduce = Identity")
    assert cluster.run("submit", job, "-", *key, input="x\n", **options).stdout == "0\tx\n"
    assert "Set AIOMR_HOME" in aiomr("submit", job, job, "--local", expect=2, **options).stderr


@pytest.mark.servers
@pytest.mark.parametrize(("size", "status"), [("16k", 2), ("2m", 1)], ids=["the journal", "the runs"])
def test_an_embedded_cluster_blames_a_full_disk_on_tmpdir(tmp_path, size, status):
    (small := tmp_path / "small").mkdir()
    source = """
        import os
        class J(Job):
            reduce = Identity
            def map(self, offset, line):
                yield 0, os.urandom(3_000_000)
        """
    job = write_job(tmp_path, source)
    options = {"prefix": mounting(f"size={size}", small), "env": os.environ | {"TMPDIR": str(small)}}
    error = aiomr("submit", job, job, "--local", "-o", tmp_path / "out", expect=status, **options).stderr
    assert "with TMPDIR" in error and "-dir" not in error and "Traceback" not in error


def test_a_coordinator_says_what_to_do_when_its_journal_is_deleted(cluster, start):
    start(0)
    shutil.rmtree(cluster.directory / "state")
    wait_until(lambda: "aiomr fs backup" in cluster.coordinator.log, "the warning")
