import fcntl
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from aiomr.errors import UsageError
from aiomr.net.address import Address
from aiomr.net.cluster_key import Key, write_new_key
from aiomr.net.discovery import announce, running_coordinator


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("AIOMR_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def test_a_new_key_is_private_whatever_the_umask(home):
    umask = os.umask(0)
    try:
        key = Key.find(create=True)
    finally:
        os.umask(umask)
    assert key.path == home / "cluster.pem"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (key.path, home)] == [0o600, 0o700]


def test_all_who_race_to_make_the_key_get_the_same_one(home):
    barrier = threading.Barrier(8)

    def race(_):
        barrier.wait()
        write_new_key(home / "cluster.pem")
        return Key.find(create=False).path.read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(race, range(8)))) == 1
    assert os.listdir(home) == ["cluster.pem"]


def test_a_named_key_comes_first_and_is_never_made(home, tmp_path, monkeypatch):
    for name in "flag", "variable":
        write_new_key(tmp_path / name)
    monkeypatch.setenv("AIOMR_KEY", str(tmp_path / "variable"))
    assert Key.find(tmp_path / "flag", create=True).path.name == "flag"
    assert Key.find(create=True).path.name == "variable"
    with pytest.raises(UsageError, match=r"Cannot use the cluster key .*typo"):
        Key.find(tmp_path / "typo", create=True)
    assert not home.exists()


def test_a_key_that_is_cut_short_is_refused_and_one_with_crlf_is_not(home):
    path = Key.find(create=True).path
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"\n", b"\r\n"))
    Key.find(create=False)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(UsageError, match="is not a cluster key"):
        Key.find(create=True)


def test_the_first_coordinator_is_found_for_as_long_as_it_runs(home):
    assert running_coordinator() is None
    with announce(Address("0.0.0.0", 1), home / "first"), announce(Address("127.0.0.1", 2), home / "second"):
        assert running_coordinator() == (Address("127.0.0.1", 1), home / "first")
    assert running_coordinator() is None


def test_a_coordinator_that_starts_while_someone_looks_for_it_is_found(home, monkeypatch):
    with announce(Address("127.0.0.1", 1), home):
        [notice] = home.iterdir()
    with notice.open() as looking:
        fcntl.flock(looking, fcntl.LOCK_SH)
        monkeypatch.setattr("aiomr.net.discovery.time.sleep", lambda _: looking.close())
        with announce(Address("127.0.0.1", 2), home):
            assert running_coordinator() == (Address("127.0.0.1", 2), home)
