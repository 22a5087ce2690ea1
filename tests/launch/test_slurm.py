"""`aiomr up --slurm` on a real Slurm of three nodes."""

import re

import pytest

from tests.cluster import wait_until
from tests.launch.machines import NODES, install_for_user, machines, start_slurm
from tests.launch.user import User, assert_answer

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    directory = tmp_path_factory.mktemp("slurm")
    command = install_for_user(directory / "user", "numpy")
    with machines(directory) as (_, site):
        start_slurm(directory, site)
        yield site, command


@pytest.fixture
def user(setting, tmp_path):
    """Every test must leave no job, process or work directory."""
    user = User(*setting, tmp_path, AIOMR_HOME=tmp_path / "home")
    yield user
    wait_until(lambda: not slurm(user, "squeue", "--noheader"), "an empty queue")
    user.assert_nothing_runs()
    left = [path.name for machine in user.site.values() for path in machine.path("/run/tmp").iterdir()]
    assert [name for name in left if re.match(r"aiomr-(\d|coordinator)", name)] == []


def slurm(user, *command, **options):
    return user.site["desk"].run(*command, **user.variables | options).stdout.strip()


def up(user, *arguments, **options):
    """Returns the Slurm job's id."""
    return re.search(r"Slurm job (\d+)", user.run("up", "--slurm", *arguments, **options).stderr)[1]


def test_a_job_survives_a_node(user):
    up(user, 3, "--slots", 1, "--", "--time", "10")
    assert user.workers().keys() == set(NODES)
    assert [len(list(machine.path("/run/tmp").glob("aiomr-*"))) for machine in user.site.values()] == [1] * 4
    job = user.start_held_job(NODES)
    for process in user.site["n2"].processes("aiomr worker"):
        process.kill()
    user.finish(job)
    assert user.workers().keys() == {"n1", "n3"}
    user.run("down")
    assert not any(machine.processes() for machine in user.site.values())


def test_two_clusters_share_a_node_and_end_with_scancel_and_the_time_limit(user, setting, tmp_path):
    other = User(*setting, tmp_path / "other", AIOMR_HOME=tmp_path / "other/home")
    jobs = [up(each, 1, "--slots", 1, "--", "--nodelist=n1", "--time=10") for each in (user, other)]
    assert user.workers()["n1"]["id"] != other.workers()["n1"]["id"]
    held = user.start_held_job(["n1"])
    slurm(user, "scancel", jobs[0])
    assert_answer(other.run("submit", "job.py", "numbers").stdout)
    for process in user.site["desk"].processes("submit"):
        process.kill()
    held.communicate()
    slurm(user, "scontrol", "update", f"JobId={jobs[1]}", "EndTime=now")


def test_a_node_that_cannot_start_is_named(user):
    user.site["n3"].path("/run/tmp/work").write_text("a file")
    said = user.run("up", "--slurm", 3, "--work-dir", "/run/tmp/work", expect=1).stderr
    assert re.search(r"up, with 2 workers and 4 slots.*n3: Its worker ended:\n.*File exists", said, re.S), (
        said
    )
    user.run("down")
    assert not list(user.site["n1"].path("/run/tmp/work").iterdir())


def test_a_wait_in_the_queue_ends_and_says_why(user):
    said = user.run("up", "--slurm", 1, "--timeout", 1, "--", "--hold", expect=1).stderr
    assert re.search(r"has not started the job \d+ in 1 s \(JobHeld", said), said
    assert "invalid partition" in user.run("up", "--slurm", 1, "--", "-p", "no such", expect=1).stderr


def test_inside_an_allocation_only_that_job_uses_the_cluster(user):
    script = f"""#!/bin/sh -e
        {user.command} up --slurm "$SLURM_JOB_NUM_NODES"
        {user.command} submit job.py numbers --min-workers 2 >answer
        SLURM_JOB_ID=0 {user.command} submit job.py numbers >/dev/null
    """
    job = slurm(user, "sbatch", "--parsable", "--nodes=2", "--output=log", input=script)
    wait_until(lambda: not slurm(user, "squeue", "--noheader", "--jobs", job), "the job's end")
    log = (user.directory / "log").read_text()
    assert re.findall("Running on (the|an embedded) cluster", log) == ["the", "an embedded"], log
    assert_answer((user.directory / "answer").read_text())
