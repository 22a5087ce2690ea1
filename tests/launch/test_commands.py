"""What `up`, `down` and `key` do before they reach any host, and a worker's own end."""

import os
import stat

import pytest

from aiomr import UsageError
from aiomr.launch.host_list import read_hosts
from aiomr.net.cluster_key import Key
from tests.cluster import aiomr


def test_hosts_are_read_as_people_write_them(tmp_path):
    (file := tmp_path / "hosts").write_bytes(
        b"\xef\xbb\xbf# rack\r\na\r\n\r\nme@b,\tA # again\rssh://c:22 ::1\n"
    )
    assert read_hosts(["d,e"], file) == ["d", "e", "a", "me@b", "ssh://c:22", "::1"]
    file.write_text("a\nb slots=4\n")
    with pytest.raises(UsageError, match=r"'slots=4', on line 2 of .* is not a host"):
        read_hosts([], file)
    with pytest.raises(UsageError, match="the limit is 1,000"):
        read_hosts([f"n{n}" for n in range(1001)], None)


@pytest.mark.parametrize("host", ["-oProxyCommand=x", "a;b", "$(x)", "a b", "a:22", "x@-y", "`x`", "a\nb"])
def test_a_host_is_never_an_option_or_a_command(host):
    with pytest.raises(UsageError, match="is not a host"):
        read_hosts([host], None)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "No hosts were named"),
        (["--slots", "2"], "These options apply to no host"),
        (["a", "--memory", "5"], "too small"),
        (["a", "--max-memory", "5"], "no task fits"),
        (["a", "--ssh", "/no/such/ssh", "--listen", "127.0.0.1:0"], "Cannot run /no/such/ssh"),
        (["a", "--slurm", "2"], "a does not go with --slurm"),
    ],
)
def test_up_refuses_and_leaves_nothing(arguments, said, tmp_path):
    environment = os.environ | {"AIOMR_HOME": str(tmp_path)}
    assert said in aiomr("up", *arguments, expect=2, env=environment).stderr
    assert aiomr("down", env=environment).stderr == "Nothing that `aiomr up` started is running.\n"


def test_up_leaves_another_coordinator_alone(cluster):
    cluster.start_coordinator()
    environment = os.environ | {"AIOMR_HOME": str(cluster.directory / "home")}
    assert "did not start is running here" in aiomr("up", "a", expect=2, env=environment).stderr
    aiomr("down", env=environment)
    assert cluster.json("workers") == []


def test_key_makes_a_private_key_and_replaces_none(tmp_path):
    aiomr("key", file := tmp_path / "new/cluster.pem")
    assert (Key(file).path, stat.S_IMODE(file.stat().st_mode)) == (file, 0o600)
    assert "exists already" in aiomr("key", file, expect=2).stderr


def test_a_worker_gives_up_on_a_lost_coordinator_if_it_is_told_to(cluster):
    cluster.start_coordinator()
    worker = cluster.start_worker("w", "--coordinator-timeout", 1)
    cluster.coordinator.kill()
    assert "Gave up on the coordinator after 1 s" in worker.wait(expect=1).log
