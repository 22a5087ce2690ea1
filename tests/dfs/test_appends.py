"""Appends with real processes: many writers, merges, kills and restores."""

import gzip
import random
import subprocess
import sys
import threading
from itertools import count

import pytest

from aiomr.dfs import protocol as m
from aiomr.dfs.client.connection import BlockingConnection, Unreachable
from aiomr.dfs.client.reader import DfsReader
from aiomr.dfs.namespace.merging import runs_to_merge
from aiomr.dfs.namespace.records import ExtentRecord
from aiomr.errors import ClusterError
from aiomr.storage import StorageContext, expand
from aiomr.units import KiB, MiB
from tests.cluster import EXAMPLES, ROOT, wait_until
from tests.dfs.harness import CHUNK, noise
from tests.dfs.writer import record


def wait_for_merges(store, path, most):
    wait_until(lambda: len(store.chunks_of(path)) <= most, "small chunks to be merged")


def test_files_and_standard_input_land_in_order_and_a_missing_file_is_made(store, tmp_path):
    store.launch(2)
    for name, data in {"a": noise(CHUNK + 7), "b": b"b\r\n", "empty": b""}.items():
        (tmp_path / name).write_bytes(data)
    store.fs("append", tmp_path / "empty", "new/log")
    assert store.read("new/log") == b""
    said = store.fs("append", tmp_path / "a", "-", tmp_path / "b", "aiomr://new/log", input="piped").stderr
    assert "Appended 3 files" in said and "Standard input does not end with a line break" in said
    store.fs("append", tmp_path / "empty", "new/log")
    store.fs("mv", "new/log", "log")
    store.fs("append", tmp_path / "b", "log")
    store.fs("get", "log", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == noise(CHUNK + 7) + b"pipedb\r\nb\r\n"

    for arguments, reason in {
        ("log",): "Name what to append",
        (tmp_path / "b", tmp_path / "missing", "log"): "missing: No such file",
        (tmp_path, "log"): "is a directory",
        (tmp_path / "b", "new"): "aiomr://new names a directory",
        (tmp_path / "b", "log/inner"): "Not a directory",
        (tmp_path / "b", ".tmp/x/y"): "temporary files",
        ("aiomr://log", "log"): "not a local path",
        (tmp_path / "b", "log.gz"): "not compressed in the same way",
        (tmp_path / "b", tmp_path / "a"): "its name is that of a local file",
        (tmp_path / "b", "lo*"): "or a glob",
    }.items():
        assert reason in store.fs("append", *arguments, expect=2).stderr
    assert store.read("log") == (tmp_path / "back").read_bytes()
    store.fs("rm", "log")
    store.wait_for_exactly([], 2)


def test_gzip_members_make_one_input(store):
    store.launch(1)
    for text in b"ebb flood\n", b"ebb\n":
        store.append("log.gz", gzip.compress(text))
    assert store.run("submit", EXAMPLES / "wordcount.py", "aiomr://log.gz").stdout == "ebb\t2\nflood\t1\n"


def test_a_reader_keeps_its_length_and_its_offsets_through_appends_and_merges(store):
    store.launch(3)
    draw, data = random.Random(1), b""
    for turn in range(7):  # too few to be merged
        store.append("log", piece := noise(draw.randint(1, 5000), turn))
        data += piece
    reader = DfsReader(store.client, "log", store.client.stat(("log",)).id, seen := len(data))
    assert reader.read(3) == data[:3]
    before = store.chunks_of("log")
    for turn in range(150):
        store.append("log", piece := noise(2 * CHUNK + 1 if turn == 100 else draw.randint(1, 5000), turn))
        data += piece
    [file] = expand("aiomr://log", storage=StorageContext(store.address))
    assert len(file.blocks) <= len(data) // (CHUNK // 2) + 1
    wait_for_merges(store, "log", 40)
    wait_until(lambda: store.census() == dict.fromkeys(store.chunks_of("log"), 3), "the parts to be deleted")
    assert before[3] not in store.census()
    assert reader.readall() == data[3:seen]
    reader = DfsReader(store.client, "log", store.client.stat(("log",)).id, len(data))
    for start in draw.sample(range(len(data)), 200):
        reader.seek(start)
        piece = reader.read(draw.choice([1, 3000, CHUNK]))
        assert piece and data.startswith(piece, start)
    store.fsck("--verify")


def test_merging_leaves_few_chunks_and_rewrites_each_byte_only_a_few_times():
    extents, rewritten, numbers = [], 0, count()

    def extent(offset, size):
        return ExtentRecord(f"f{next(numbers)}", "f", offset, size, 64 * MiB, 0.0, "0")

    for turn in range(10_000):
        extents.append(extent(turn * KiB, KiB))
        for run in list(runs_to_merge(extents, 64 * MiB)):
            at, size = extents.index(run[0]), sum(part.size for part in run)
            extents[at : at + len(run)] = [extent(run[0].offset, size)]
            rewritten += size
        assert len(extents) < 24
    assert rewritten < 8 * 10_000 * KiB


@pytest.mark.parametrize("is_coordinator_back", [True, False])
def test_a_lost_reply(store, monkeypatch, is_coordinator_back):
    """The append is even merged before its writer asks again."""
    store.launch(1)
    store.append("log", b"first ")
    ask, lost = BlockingConnection.ask, threading.Event()

    def ask_and_lose_the_reply(connection, message, *rest):
        reply = ask(connection, message, *rest)
        if isinstance(getattr(message, "request", None), m.Commit) and reply == m.Ok() and not lost.is_set():
            lost.set()
            for _ in range(20):
                store.append("log", b"other")
            wait_for_merges(store, "log", 10)
            store.coordinator.kill()
            if is_coordinator_back:
                store.revive_coordinator()
            else:
                store.client.retry_timeout = 0
            raise Unreachable("the reply was lost")
        return reply

    monkeypatch.setattr(BlockingConnection, "ask", ask_and_lose_the_reply)
    if is_coordinator_back:
        store.append("log", b"once ")
        assert store.read("log") == b"first once " + b"other" * 20
    else:
        with pytest.raises(ClusterError, match="may or may not have landed"):
            store.append("log", b"once ")


def test_eight_writers_while_workers_the_coordinator_and_a_writer_are_killed(store, tmp_path):
    store.launch(3, replicas=2)
    store.append("log", b"")
    logs = [tmp_path / f"writer-{n}" for n in range(8)]
    writers = []
    try:
        for n, log in enumerate(logs):
            with log.open("w") as stdout:
                command = sys.executable, "-m", "tests.dfs.writer", store.address, "log", str(n)
                writers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, cwd=ROOT))

        def acknowledged():
            return [len(log.read_text().split()) for log in logs]

        def let_each_append(live):
            before = acknowledged()
            wait_until(lambda: all(acknowledged()[n] >= before[n] + 4 for n in live), "appends", 120)

        let_each_append(range(8))
        for victim in "w0", "coordinator", "w1", "coordinator", "w2":
            if victim == "coordinator":
                store.coordinator.kill()
                store.revive_coordinator()
            else:
                store.workers[victim].kill()
                store.start_worker(victim)
            let_each_append(range(8))
            assert whole_appends(store.read("log"))
        writers[0].kill()
        let_each_append(range(1, 8))
        for writer in writers:
            writer.stdin.close()
        assert [writer.wait(120) for writer in writers[1:]] == [0] * 7
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    found = whole_appends(data := store.read("log"))
    for n, total in enumerate(acknowledged()):
        turns = [turn for writer, turn in found if writer == n]
        assert turns in ([*range(total)], [*range(total + (n == 0))])
    wait_for_merges(store, "log", len(found) // 2)
    assert store.read("log") == data


def whole_appends(data):
    found, at = [], 0
    while at < len(data):
        found.append(tuple(map(int, data[at : data.index(b"\n", at)].split())))
        expected = record(*found[-1])
        assert data.startswith(expected, at), f"part of an append at byte {at}"
        at += len(expected)
    return found


def test_a_backup_restores_a_file_whose_chunks_have_since_been_merged(store, tmp_path):
    store.launch(2, replicas=2)
    lines = [f"{n:03}\n".encode() for n in range(60)]
    for line in lines[:5]:
        store.append("log", line)
    store.fs("backup", saved := tmp_path / "saved")
    parts = store.chunks_of("log")[1:]
    for line in lines[5:]:
        store.append("log", line)
    wait_until(lambda: not store.census().keys() & parts, "the parts to be deleted")

    store.lose_coordinator_disk()
    store.revive_coordinator("--restore", saved)
    store.append("log", b"after the restore\n")
    wait_until(lambda: not store.client.health().missing, "the merged chunk to be found")
    assert store.read("log") == b"".join(lines[:5]) + b"after the restore\n"
