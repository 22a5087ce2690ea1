"""A task that runs out of memory does not end its worker."""

import os
import re
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cluster import wait_until, write_job

GREEDY = """
class Greedy(Job):
    megabytes: int

    def map(self, offset, line):
        import time
        held = [b"x" * 10**7 for _ in range(self.megabytes // 10)]
        while self.megabytes > 100:
            time.sleep(0.01)
        yield line, len(held)
"""


def assert_only_the_task_dies(cluster, tmp_path):
    job, before = write_job(tmp_path, GREEDY), cluster.json("workers")[0]["id"]
    said = cluster.run("submit", job, "-", "-p", "megabytes=600", input="a\n", expect=1).stderr
    assert "killed by SIGKILL" in said and "memory ran out" in said
    assert cluster.run("submit", job, "-", "-p", "megabytes=20", input="a\n").stdout == "a\t2\n"
    assert [worker["id"] for worker in cluster.json("workers")] == [before]


def test_with_a_limit_of_its_own(cluster, tmp_path):
    cluster.start_coordinator()
    worker = cluster.start_worker("w", "--max-memory", "400MB")
    assert_only_the_task_dies(cluster, tmp_path)
    assert "to stay within --max-memory" in worker.log


@pytest.mark.servers
def test_in_a_cgroup(cluster, tmp_path):
    own = re.search(r":memory:/(.*)", Path("/proc/self/cgroup").read_text())
    if not own or not os.access(parent := Path("/sys/fs/cgroup/memory", own[1]), os.W_OK):
        pytest.skip("this needs the memory controller of cgroup version 1")
    (group := parent / f"aiomr-test-{os.getpid()}").mkdir()

    def is_removed():
        with suppress(OSError):
            group.rmdir()
        return not group.exists()

    try:
        (group / "memory.limit_in_bytes").write_text("400M")
        (group / "memory.swappiness").write_text("0")
        cluster.start_coordinator()
        cluster.start_worker("w", prefix=["sh", "-c", f'echo $$ >{group}/cgroup.procs; exec "$@"', "sh"])
        assert_only_the_task_dies(cluster, tmp_path)
    finally:
        for worker in cluster.workers.values():
            worker.kill()
        wait_until(is_removed, "the cgroup to empty")
