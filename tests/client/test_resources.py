"""What a client keeps while it stays open, and what it does when its machine runs short."""

import asyncio
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from aiomr import Job
from aiomr.filesystem import file_identity
from aiomr.storage import expand, open_file
from aiomr.submit.temp_dirs import LocalTempDir
from aiomr.units import MiB
from tests.cluster import wait_until, write_job


async def test_async_iteration_holds_few_large_values(client):
    class Large(Job):
        def map(self, key, value):
            for n in range(300):
                yield n, bytes(MiB)

    result = await client.run(Large(), [(0, 0)])
    tracemalloc.start()
    try:
        assert sum([len(value) async for _, value in result]) == 300 * MiB
        assert tracemalloc.get_traced_memory()[1] < 100 * MiB
    finally:
        tracemalloc.stop()


async def test_an_open_client_keeps_nothing_of_dropped_results(client):
    root = LocalTempDir().path.parent
    wait_until(lambda: not list(root.glob("*.removed")))
    before = set(root.iterdir())
    for n in range(3):
        assert list(await client.run(Job(), [(n, n)])) == [(n, n)]
    await asyncio.to_thread(wait_until, lambda: set(root.iterdir()) <= before, timeout=10)


async def test_a_staged_copy_is_reused_only_while_its_file_is_unchanged(client, tmp_path):
    """The rewrite keeps the inode, the size and the modification time."""
    stager = client._session.runner.stager
    copies, storage = stager._copies, stager.storage
    (path := tmp_path / "in").write_text("old")
    wait_until(lambda: file_identity(path), "the file system's clock to move")
    [file] = expand(path)
    copy = copies.add(file, io.BytesIO(b"old"))
    copies.release([copy])
    assert copies.reuse([file]) == {file.url: copy}
    with open_file(copy, storage) as stored:
        assert stored.read() == b"old"

    times = path.stat()
    path.write_text("new")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert expand(path) == [file] and copies.reuse([file]) == {}
    copies.release([copy])
    wait_until(lambda: not storage.dfs.stat(copy.url), "the stale copy to be removed")


def test_scratch_is_made_again_after_a_temp_cleaner(tmp_path):
    # Renamed, as rmtree would trip over the scratch files that the first run deletes in the background.
    script = """if True:
        import aiomr, os, tempfile
        first = aiomr.run(aiomr.Job(), [(1, 1)], local=True)
        os.rename(tempfile.gettempdir(), tempfile.gettempdir() + ".cleaned")
        print(list(aiomr.run(aiomr.Job(), [(2, 2)], local=True)))
        list(first)
        """
    (temporary := tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout == "[(2, 2)]\n" and "The temporary result of Job has been removed" in done.stderr
    shutil.rmtree(temporary)


def test_a_counter_that_is_not_a_number_leaves_valid_json(shared_cluster, tmp_path):
    job = write_job(tmp_path, "\nclass J(Job):\n def map(self, k, v): self.task.count('x', float('nan'))")
    shared_cluster.run("submit", job, job, "-o", tmp_path / "out")
    written = json.loads((tmp_path / "out/_SUCCESS").read_text(), parse_constant=pytest.fail)
    status = json.loads(
        shared_cluster.run("status", written["job"], "--json").stdout, parse_constant=pytest.fail
    )
    assert written["counters"] == status["counters"] == {"x": None}


def test_ctrl_c_again_and_again_gives_no_traceback(cluster, tmp_path):
    source = f"""
        import pathlib, threading
        class J(Job):
            def map(self, offset, line):
                pathlib.Path({str(tmp_path / "mapping")!r}).touch()
                threading.Event().wait()
        """
    job = write_job(tmp_path, source)
    submit = cluster.start("submit", job, job, "--local", preexec_fn=lambda: signal.signal(2, signal.SIG_DFL))
    wait_until(Path(tmp_path, "mapping").exists)
    wait_until(lambda: submit.signal(signal.SIGINT) or submit.popen.poll() is not None)
    assert submit.popen.returncode in (130, -signal.SIGINT) and "Traceback" not in submit.log
