"""`aiomr up` on real sshd hosts that have only a Python."""

import re
import stat

import pytest

from tests.cluster import wait_until
from tests.launch.machines import NODES, install_for_user, machines, start_sshd
from tests.launch.user import JOB, User, assert_answer
from tests.servers import other_python, wheelhouse

pytestmark = pytest.mark.servers

HOSTED = "/run/home/.local/state/aiomr/hosted"


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ssh")
    command = install_for_user(directory / "user", "numpy")
    with machines(directory) as (network, site):
        start_sshd(directory, site)
        yield network, User(site, command, directory / "user/work")


@pytest.fixture
def user(setting):
    network, user = setting
    yield user
    network.heal()
    user.run("down", "--timeout", 0)
    user.assert_nothing_runs()


def test_a_job_survives_a_host_and_up_mends_it(user):
    site = user.site
    assert "No module" in site["n1"].run("ssh", "n1", "python3 -c 'import numpy'", expect=1).stderr
    assert "up, with 3 workers and 3 slots" in user.run("up", *NODES, "--slots", 1).stderr
    job = user.start_held_job(NODES)
    site["n2"].crash()
    user.finish(job)
    before = user.workers()
    said = user.run("up").stderr
    assert ("n2 has joined" in said, said.count("is up already")) == (True, 2)
    assert (user.workers().keys(), user.workers()["n1"]["id"]) == (set(NODES), before["n1"]["id"])

    secret = site["desk"].path("/run/home/.local/state/aiomr/cluster.pem").read_text().splitlines()[1]
    (key,) = site["n1"].path(HOSTED).glob("*/cluster.pem")
    assert (secret in key.read_text(), stat.S_IMODE(key.stat().st_mode)) == (True, 0o600)
    token = re.search("token=(.*)", said)[1]
    assert not any(machine.processes(word) for machine in site.values() for word in (secret, token))

    user.run("fs", "put", "numbers", "aiomr://kept")
    job = user.start_held_job(["n1"])
    down = user.start("down")
    assert down.stderr.readline().startswith("Waiting up to 300 s for Squares.")
    for machine in site.values():
        machine.path("/run/tmp/go").touch()
    assert (down.communicate()[1], down.returncode) == ("The cluster is down.\n", 0)
    user.finish(job)
    user.assert_nothing_runs()
    assert not key.exists()
    user.run("up", *NODES)
    assert user.run("fs", "cat", "aiomr://kept").stdout == (user.directory / "numbers").read_text()


def test_each_host_that_fails_is_named_and_the_others_work(user):
    (user.directory / "hosts").write_text("\ufeff# ours\r\nroot@n1\r\n\r\nnowhere, 10.0.0.4\r\n")
    odd = "/run/tmp/a b;$(touch /run/tmp/ran)'"
    said = user.run("up", "--hosts", "hosts", "--work-dir", odd, expect=1).stderr
    assert re.search(r"2 hosts did not join:\n  nowhere: .*resolve.*\n  10.0.0.4: .*\n.*Host key", said), said
    n1 = user.site["n1"]
    assert (len(list(n1.path(odd).iterdir())), n1.path("/run/tmp/ran").exists()) == (1, False)
    said = user.run("up", "n2", "--python", other_python.install(), expect=1).stderr
    assert f"n2: It has Python {other_python.VERSION}." in said
    assert "no Python at --python" in user.run("up", "n2", "--python", odd, expect=1).stderr
    assert "n1: Cannot work in" in user.run("up", "n1", "--work-dir", "/proc/none", expect=1).stderr
    assert user.run("up").stderr.startswith("root@n1 is up already")
    assert "is the same host as" in user.run("up", "n3", "root@n3", "--slots", 1).stderr
    user.run("up", "n1")
    assert user.run("up").stderr.count("is up already") == 2
    user.run("down", "n1")
    assert (list(user.workers()), n1.processes("aiomr worker")) == (["n3"], [])
    said = user.run("up", "n2", "--advertise", "n3", expect=1).stderr
    assert "n2: It cannot connect to the coordinator on port 7460 of n3" in said
    assert not user.site["n2"].path("/run/tmp/ran").exists()
    assert_answer(user.run("submit", "job.py", "numbers").stdout)


def test_a_cluster_with_no_worker_is_not_left_up(user):
    assert "No worker has joined" in user.run("up", "nowhere", expect=1).stderr
    user.assert_nothing_runs()


def test_a_client_needs_only_a_tunnel_and_brings_packages_that_no_host_has(user, setting, tmp_path):
    network, _ = setting
    (user.directory / "none.txt").write_text("# only aiomr\n")
    user.run("up", "n1", "n2", "--requirements", "none.txt")
    refusal = user.run("submit", "job.py", "numbers", expect=2).stderr
    assert f"No worker can load Squares: numpy {wheelhouse.NUMPY} is missing on " in refusal

    (tmp_path / "job.py").write_text(
        f'# /// script\n# dependencies = ["aiomr", "numpy"]\n# ///\nfrom aiomr import *{JOB}'
    )
    (tmp_path / "key").write_bytes(
        user.site["desk"].path("/run/home/.local/state/aiomr/cluster.pem").read_bytes()
    )
    laptop, command = user.site["n3"], install_for_user(tmp_path)
    network.cut("n3", "n1"), network.cut("n3", "n2"), network.cut("n3", "desk", one_way=True)
    tunnel = user.site["desk"].start("ssh", "-v", "-N", "-R", "9000:localhost:7460", "n3")
    wait_until(lambda: "forward success" in tunnel.read_text(), "the tunnel")
    (numbers := laptop.path("/run/tmp/numbers")).write_bytes((user.directory / "numbers").read_bytes())
    variables = {"AIOMR_CONNECT": "localhost:9000", "AIOMR_KEY": tmp_path / "key"}
    variables |= {"UV_FIND_LINKS": wheelhouse.install(), "cwd": "/run/tmp"}
    first = laptop.run(command, "submit", tmp_path / "job.py", "numbers", **variables)
    assert_answer(first.stdout)
    assert "Building the environment of job.py" in first.stderr and "Sending 1 package" in first.stderr
    second = laptop.run(command, "submit", tmp_path / "job.py", "numbers", "-o", "out", **variables)
    assert_answer("".join(part.read_text() for part in numbers.with_name("out").glob("part-*")))
    assert "once." not in second.stderr
