"""A put is whole or absent, whoever dies, and what it leaves behind is collected."""

import itertools
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from aiomr.dfs import limits
from aiomr.dfs import protocol as m
from aiomr.dfs.client.writer import Upload
from tests.cluster import AIOMR, wait_until
from tests.dfs.harness import CHUNK, Store, noise, tree
from tests.namespaces import Network


def start_put(store, path, data):
    """A put that has stored some chunks, and waits for more input. It starts as a script's `&` would."""
    before = store.census().total()
    command = [*AIOMR, "fs", "put", "-", path, "--overwrite", "--connect", store.address]
    shell = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    put = subprocess.Popen([*shell, *command], stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    put.stdin.write(data)
    put.stdin.flush()
    wait_until(lambda: store.census().total() > before, "its first chunk")
    return put


def test_a_put_that_is_cut_off_at_any_step_leaves_no_file(store, tmp_path):
    store.launch(2, replicas=2, chunk=1536 << 10)
    (source := tmp_path / "source").mkdir()
    (source / "large").write_bytes(noise(1600 << 10))
    (source / "small").write_bytes(b"small")
    store.put("top/old", b"old")
    for step in itertools.count():
        command = [sys.executable, Path(__file__).with_name("cut_off.py"), store.address, source]
        status = subprocess.run([*command, "aiomr://top", str(step)]).returncode
        if status == 0:
            break
        assert status == -signal.SIGKILL
        assert (store.names(), store.read("top/old")) == (["top", "top/old"], b"old")
    assert step >= 13
    store.fs("get", "top", tmp_path / "back")
    assert tree(tmp_path / "back") == tree(source)
    store.wait_for_exactly(store.chunks_of("top/large") + store.chunks_of("top/small"), 2)


def test_an_interrupted_put_tidies_up_at_once(store):
    store.launch(1, timeout=60)
    chunks = store.put("data", b"old")
    for number in signal.SIGINT, signal.SIGTERM:
        with start_put(store, "data", noise(3 * CHUNK)) as put:
            put.send_signal(number)
            assert put.wait(30) == 130
            assert b"Traceback" not in put.stderr.read()
        store.wait_for_exactly(chunks, 1)
    assert store.read("data") == b"old"


def test_an_acknowledged_put_survives_the_killing_of_every_daemon(store, tmp_path):
    store.launch(3)
    (source := tmp_path / "source/deep").mkdir(parents=True)
    (source / "data").write_bytes(noise(9 * CHUNK + 1))
    store.fs("put", source.parent, "top")
    for daemon in store.coordinator, *store.workers.values():
        daemon.kill()
    store.revive_coordinator()
    get = store.start("fs", "get", "top", tmp_path / "back", "--connect", store.address)
    store.start_workers(3)
    get.wait()
    assert tree(tmp_path / "back") == tree(source.parent)
    store.wait_for_exactly(store.chunks_of("top/deep/data"), 3)
    store.fsck("--verify")


def test_a_put_carries_on_through_a_restart_of_the_coordinator(store):
    store.launch(2, replicas=2)
    data = noise(9 * CHUNK)
    with start_put(store, "data", data[: 4 * CHUNK]) as put:
        store.coordinator.kill()
        store.revive_coordinator()
        put.communicate(data[4 * CHUNK :], 60)
    assert put.returncode == 0
    assert store.read("data") == data
    store.wait_for_exactly(store.chunks_of("data"), 2)


def test_a_put_whose_chunks_are_lost_before_its_end_fails(store):
    store.launch(2, replicas=1)
    with Upload(store.client, m.Destination(("data",), False, True, False)) as upload:
        upload.store((), 0, b"data")
        store.destroy(*(name for name in store.workers if store.files(name)))
        store.wait_for_workers(1)
        store.client.retry_timeout = 0.2
        with pytest.raises(OSError, match="no live worker holds chunk 0 of aiomr://data"):
            upload.commit()
    assert store.names() == []


def test_of_two_writers_of_one_name_the_first_to_finish_wins(store):
    store.launch(1)
    destination = m.Destination(("data",), False, True, False)
    with Upload(store.client, destination) as slow, Upload(store.client, destination) as fast:
        slow.store((), 0, b"slow")
        fast.store((), 0, b"fast")
        fast.commit()
        with pytest.raises(FileExistsError):
            slow.commit()
    assert store.read("data") == b"fast"
    store.wait_for_exactly(store.chunks_of("data"), 1)


def test_removed_and_replaced_files_leave_even_a_worker_that_was_away(store):
    store.launch(2, replicas=2)
    for name in "kept", "replaced", "old/a", "old/b":
        store.put(name, noise(2 * CHUNK))
    store.workers["w1"].kill()
    store.fs("rm", "-r", "old")
    store.put("replaced", b"new")
    store.coordinator.kill()
    store.revive_coordinator()
    store.start_worker("w1")
    store.wait_for_exactly(store.chunks_of("kept") + store.chunks_of("replaced"), 2)


@pytest.mark.servers
def test_full_disks(tmp_path):
    """Of 64 MiB that chunks must leave free, `small` has 2 to spare and `large` 20."""
    with Network("host") as network, Store(tmp_path / "cluster") as store:
        host = network["host"]
        store.start_coordinator("--replicas", 1, "--chunk-size", "1MiB", prefix=host.prefix)
        for name, size in ("small", 66), ("large", 84):
            host.mount_disk(store.work_dir(name), size << 20)
            store.start_worker(name, prefix=host.prefix)
        data = noise(12 << 20)
        store.fs("put", "-", "fits", input=data, text=False, prefix=host.prefix)
        refusal = store.fs("put", "-", "more", input=data, text=False, prefix=host.prefix, expect=1).stderr
        assert b"aiomr://more: No worker has room" in refusal and b"aiomr fs df" in refusal
        assert store.fs("cat", "*", text=False, prefix=host.prefix).stdout == data
        store.fs("rm", "fits", prefix=host.prefix)
        store.fs("put", "-", "more", input=data, text=False, prefix=host.prefix)


def test_a_stream_may_fill_the_last_chunk_that_a_file_can_have_and_no_more(store, monkeypatch):
    store.launch(1, replicas=1)
    monkeypatch.setattr(limits, "MAX_CHUNKS", 3)
    chunks = store.put("data", noise(3 * CHUNK))
    with pytest.raises(OSError, match="at most 3 chunks"):
        store.put("data", noise(3 * CHUNK + 1, seed=1))
    assert store.read("data") == noise(3 * CHUNK)
    store.wait_for_exactly(chunks, 1)
