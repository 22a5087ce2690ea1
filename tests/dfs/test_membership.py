"""Workers that join and leave."""

import shutil
import signal

import pytest

from tests.cluster import wait_until
from tests.dfs.harness import CHUNK, noise


def test_use_evens_out_after_a_worker_joins(store):
    store.launch(3, replicas=2)
    files = {f"file{n}": noise(n * CHUNK + 1000 * n, n) for n in range(1, 13)}
    chunks = [chunk for name, data in files.items() for chunk in store.put(name, data)]

    def is_even():
        used = [worker.bytes for worker in store.client.health().workers]
        return len(used) == len(store.workers) and all(abs(u * len(used) / sum(used) - 1) < 0.1 for u in used)

    assert is_even()
    store.start_worker("new")
    wait_until(is_even, "use to even out")
    store.wait_for_exactly(chunks, 2)
    on_disk = [sum(path.stat().st_size for path in store.files(name)) for name in store.workers]
    assert all(abs(4 * used / sum(on_disk) - 1) < 0.1 for used in on_disk)
    assert {name: store.read(name) for name in files} == files


def test_copies_follow_the_number_of_workers_and_the_replicas_setting(store):
    store.launch(1)
    chunks = store.put("data", data := noise(5 * CHUNK))
    assert "1 copy of each (3 once there are enough workers)" in store.fs("fsck").stdout
    for name in "w1", "w2":
        store.start_worker(name, wait=False)
    store.wait_for_exactly(chunks, 3)
    store.coordinator.kill()
    store.revive_coordinator("--replicas", 1)
    store.wait_for_exactly(chunks, 1)
    assert store.read("data") == data


def test_a_worker_that_comes_back_late_leaves_no_surplus(store):
    store.launch(3, replicas=2)
    chunks = store.put("data", noise(12 * CHUNK))
    store.workers.pop("w0").kill()
    store.wait_for_exactly(chunks, 2)
    store.start_worker("w0")
    store.wait_for_exactly(chunks, 2)
    assert store.fsck("--verify")["failed_verification"] == 0


def test_draining_workers_hand_over_their_last_copies(store):
    store.launch(4, replicas=2)
    chunks = store.put("data", data := noise(40 * CHUNK))
    leavers = ["w0", "w1", "w2"]
    assert any("w3" not in store.copies(chunk) for chunk in chunks)
    for name in leavers:
        store.workers[name].signal(signal.SIGTERM)
    for name in leavers:
        store.workers[name].wait()
    store.destroy(*leavers)
    assert store.census() == dict.fromkeys(chunks, 1)
    assert store.read("data") == data


def test_the_last_worker_leaves_with_its_chunks_and_says_so(store):
    store.launch(1)
    store.put("data", data := noise(3 * CHUNK))
    store.workers["w0"].signal(signal.SIGTERM)
    assert "No other worker is left to take 3 chunks" in store.workers["w0"].wait().log
    store.start_worker("w0")
    assert store.read("data") == data


@pytest.mark.servers
def test_hosts_made_from_one_disk_image_are_different_workers(store):
    store.launch(1, replicas=2)
    chunks = store.put("data", noise(CHUNK))
    store.work_dir("clone").mkdir()
    shutil.copy(store.work_dir("w0") / "identity", store.work_dir("clone"))
    on_another_host = ["unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname other && exec "$@"', "sh"]
    store.start_worker("clone", prefix=on_another_host)
    store.wait_for_exactly(chunks, 2)
    assert len(store.client.health().workers) == 2


def test_chunks_of_a_newer_format_are_refused_and_kept(store):
    store.launch(1)
    store.put("data", noise(CHUNK))
    store.workers["w0"].kill()
    (version := store.work_dir("w0") / "chunks/format").write_text(str(int(version.read_text()) + 1))
    assert "Upgrade aiomr" in store.start_worker("w0", wait=False).wait(expect=2).log
    assert len(store.files("w0")) == 1
