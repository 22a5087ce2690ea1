"""Workers and disks that fail."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from aiomr.dfs.chunks.format import add_checksums
from aiomr.dfs.client.writer import Upload
from tests.cluster import EXAMPLES, read_parts, wait_until
from tests.dfs.harness import CHUNK, flip, noise
from tests.failures.gated_job import GATED, GatedJob

pytestmark = pytest.mark.slow


def test_two_of_five_workers_go_with_their_disks_during_a_job(store, tmp_path):
    store.launch(5, timeout=10, chunk=4096)
    job = GatedJob(store, tmp_path / "job", maps=1, reducers=3, lines=14_000)
    store.fs("put", job.input, "in")
    store.put("bystander", bystander := noise(200_000))
    job.hold("map-1?.*")
    flags = "-p", f"gates={job.gates}", "--reducers", 3, "--split-size", 4096
    submit = store.submit_in_background(f"{GATED}:Gated", "aiomr://in", "-o", "aiomr://out", *flags)
    job.meet("map-1?.*", 5)
    victims = sorted(store.copies(store.chunks_of("in/0000")[-1]))[:2]
    store.destroy(*victims)
    lost = time.monotonic()
    job.release()
    submit.wait()

    store.fs("get", "out", job.output)
    assert job.check()["lost_attempts"] >= 2
    wait_until(lambda: not store.client.run_fsck().troubled_files, "repair")
    assert store.fsck("--verify")["wanted"] == 3
    assert time.monotonic() - lost < 60
    assert store.read("bystander") == bystander
    assert store.read("in/0000") == (job.input / "0000").read_bytes()
    assert {
        store.census()[chunk] for name in store.names() if "/" in name for chunk in store.chunks_of(name)
    } == {3}


def _shorten(path):
    path.write_bytes(path.read_bytes()[: 16 + 65544])  # at the end of a block


def test_a_damaged_copy_is_never_served_and_is_repaired(store):
    store.launch(2, replicas=2)
    chunks = store.put("data", data := noise(8 * CHUNK - 5))
    good = {chunk: store.copies(chunk)["w0"].read_bytes() for chunk in chunks}
    harms = [
        lambda path: flip(path, 100),
        lambda path: flip(path, path.stat().st_size - 1),  # in a checksum
        _shorten,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(good[chunks[0]]),  # whole, but another chunk
        lambda path: path.unlink(),
    ]
    for chunk, harm in zip(chunks[1:], harms, strict=False):
        harm(store.copies(chunk)["w0"])
    for worker in store.client.health().workers:  # so that the damaged copies are tried first
        if worker.peer.name == "w1":
            store.client.failed_at[worker.peer.id] = time.monotonic()
    assert store.read("data") == data
    store.wait_for_exactly(chunks, 2)
    assert {chunk: store.copies(chunk)["w0"].read_bytes() for chunk in chunks} == good


def test_a_task_does_not_trust_its_own_workers_disk(store, tmp_path):
    store.launch(2, replicas=2)
    chunks = store.put("in", b"aaaaaaa\n" * (CHUNK // 8) * 8)
    for number, chunk in enumerate(chunks):
        flip(store.copies(chunk)[f"w{number % 2}"], 16)  # every split reads into the next chunk
    store.run("submit", EXAMPLES / "wordcount.py", "aiomr://in", "-o", tmp_path / "out")
    assert read_parts(tmp_path / "out") == f"aaaaaaa\t{CHUNK}\n"
    assert "is damaged" in store.coordinator.log


def test_verifying_finds_damage_that_nobody_has_read(store):
    store.launch(2, replicas=2)
    chunks = store.put("data", data := noise(2 * CHUNK))
    flip(store.copies(chunks[0])["w0"], 70_000)
    flip(store.copies(chunks[1])["w1"], 3)  # in the header
    assert store.fsck()["damaged"] == 0
    assert store.fsck("--verify", expect=1)["failed_verification"] == 2
    store.wait_for_exactly(chunks, 2)
    assert store.fsck("--verify")["failed_verification"] == 0
    assert store.read("data") == data


def test_repair_does_not_spread_damage(store):
    store.launch(2)
    chunks = store.put("data", data := noise(8 * CHUNK))
    for number, chunk in enumerate(chunks):
        flip(store.copies(chunk)[f"w{number % 2}"], 1000)
    store.start_worker("new")
    wait_until(lambda: all("new" in store.copies(chunk) for chunk in chunks), "the new worker's copies")
    store.destroy("w0", "w1")
    assert store.read("data") == data


@pytest.mark.parametrize("how", ["lost", "damaged"])
def test_with_every_copy_gone_the_error_names_the_file(store, tmp_path, how):
    store.launch(3, replicas=2)
    store.put("logs/monday", b"word\n" * (CHUNK // 5))
    [chunk] = store.chunks_of("logs/monday")
    if how == "lost":
        store.destroy(*store.copies(chunk))
    else:
        for path in store.copies(chunk).values():
            flip(path, 20)
    (out := tmp_path / "out").mkdir()
    for command in (
        ["fs", "get", "logs", out],
        ["fs", "cat", "logs/monday"],
        ["submit", EXAMPLES / "wordcount.py", "aiomr://logs", "-o", out / "counts"],
    ):
        done = store.run(*command, expect=1)
        assert "aiomr://logs/monday" in done.stderr and "good copy of the chunk at byte 0" in done.stderr
        assert "Traceback" not in done.stderr and "--work-dir" not in done.stderr and not done.stdout
    assert list(out.iterdir()) == []
    assert "aiomr://logs/monday: 1 missing" in store.fs("fsck", expect=1).stdout
    if how == "damaged":
        assert store.census() == {f"{chunk}.damaged": 2}, "what is left of it must be kept"
    store.fs("rm", "logs/monday")
    store.wait_for_exactly([], 0)
    store.fs("fsck")


@pytest.mark.parametrize(
    "what", ["", "chunks", "chunks/*/*-2"], ids=["everything", "all chunks", "one chunk"]
)
def test_what_is_deleted_under_a_live_worker_is_copied_again(store, what):
    store.launch(2, replicas=2)
    chunks = store.put("data", data := noise(4 * CHUNK))
    [deleted] = store.directory.glob(f"w0/{what}")
    deleted.rename(store.directory / "gone")  # in one step, as the worker is writing there
    store.workers["w0"].wait_for(r"lost \d chunks?, deleted from outside")
    store.wait_for_exactly(chunks, 2)
    store.destroy("w1")
    assert store.read("data") == data
    assert store.workers["w0"].log.count("Joined") == 1


def test_a_drain_does_not_trust_replicas_that_nobody_has_read(store):
    store.launch(2, replicas=2)
    chunks = store.put("data", data := noise(4 * CHUNK))
    flip(store.copies(chunks[0])["w0"], 100)
    store.copies(chunks[1])["w0"].write_bytes(b"")
    store.copies(chunks[2])["w0"].unlink()
    store.workers["w1"].signal(signal.SIGTERM)
    store.workers["w1"].wait()
    store.destroy("w1")
    assert store.read("data") == data


def test_a_reader_turns_from_a_frozen_worker(store, monkeypatch):
    monkeypatch.setattr("aiomr.dfs.client.reader.READ_TIMEOUT", 0.5)
    monkeypatch.setattr("aiomr.dfs.client.connection.DIAL_TIMEOUT", 0.5)
    store.launch(2, replicas=2, timeout=60)
    store.put("data", data := noise(30 * CHUNK))
    store.workers["w0"].signal(signal.SIGSTOP)
    assert store.read("data") == data
    assert store.client.failed_at


@pytest.mark.parametrize("position", range(3))
def test_a_write_outlives_any_worker_of_its_pipeline(store, monkeypatch, position):
    store.launch(4, chunk=4 << 20)
    data, send = noise(4 << 20), Upload._send

    def die_midway(upload, chunk, data, peers):
        def batches(*_):
            for number, batch in enumerate(add_checksums(chunk, data)):
                if number == 2 and len(store.workers) == 4:
                    store.destroy(peers[position].name)
                yield batch

        with monkeypatch.context() as patch:
            patch.setattr("aiomr.dfs.chunks.format.add_checksums", batches)
            return send(upload, chunk, data, peers)

    monkeypatch.setattr(Upload, "_send", die_midway)
    [chunk] = store.put("data", data)
    assert len(store.workers) == len(store.copies(chunk)) == 3
    assert store.read("data") == data


def test_a_write_waits_for_the_first_worker(store):
    store.launch(0)
    reasons = []
    store.client.on_wait = reasons.append
    with ThreadPoolExecutor(1) as pool:
        put = pool.submit(store.put, "data", b"early")
        assert wait_until(lambda: reasons) == ["the cluster has no worker"]
        store.start_worker("w0")
        put.result()
    assert store.read("data") == b"early"
