"""The limits of a control group, from copies of the kernel's files and from a real group."""

import os
import resource
from pathlib import Path

import pytest

from aiomr import machine
from aiomr.units import GiB, MiB
from aiomr.worker.startup import budget, default_slots
from tests.cluster import aiomr, wait_until, write_job

HOST_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
V1 = """1 2 0:3 {root} {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct
1 2 0:4 {root} {top}/memory rw - cgroup cgroup rw,memory"""
V2 = "1 2 0:5 {root} {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1_GROUPS = "3:cpu,cpuacct:/a/b\n2:memory:/a/b\n1:cpuset:/other\n0::/"
V1_LIMITS = {"cpu/{}cpu.cfs_quota_us": 250_000, "cpu/{}cpu.cfs_period_us": 100_000}
V1_LIMITS["memory/{}memory.limit_in_bytes"] = 200 * MiB


def v1_limits(group):
    return {name.format(group): value for name, value in V1_LIMITS.items()}


LAYOUTS = {
    "v2": (V2, "/", "0::/a/b", {"a/b/cpu.max": "50000 100000", "a/b/memory.max": 200 * MiB}, 1, 200 * MiB),
    "v2, on an ancestor": (
        *(V2, "/", "0::/a/b"),
        {"a/cpu.max": "2000 1000", "a/b/cpu.max": "max 1000", "a/memory.max": MiB, "a/b/memory.max": "max"},
        *(2, MiB),
    ),
    "v2, in a container": (V2, "/", "0::/", {"memory.high": MiB, "memory.max": 2 * MiB}, 64, MiB),
    "v1": (V1, "/", V1_GROUPS, v1_limits("a/b/"), 3, 200 * MiB),
    "v1, in a container": (V1, "/a/b", V1_GROUPS, v1_limits(""), 3, 200 * MiB),
    "v1, with no limits": (
        *(V1, "/", V1_GROUPS),
        dict(zip(v1_limits(""), [-1, 100_000, 2**63 - 4096], strict=True)),
        *(64, HOST_MEMORY),
    ),
    "no control groups": ("", "", "", {}, 64, HOST_MEMORY),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_counts(layout, tmp_path, monkeypatch):
    mounts, root, groups, files, cores, memory = LAYOUTS[layout]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text(mounts.format(root=root, top=rf"{tmp_path}/c\040group"))
    for name, value in files.items():
        (path := tmp_path / "c group" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    assert (machine.cores(tmp_path), machine.memory(tmp_path)) == (cores, memory)


@pytest.mark.parametrize(
    ("cores", "memory", "slots", "each"),
    [(8, 32 * GiB, 8, 256 * MiB), (64, 200 * MiB, 1, 50 * MiB), (4, GiB, 4, 64 * MiB), (1, MiB, 1, 16 * MiB)],
)
def test_the_defaults_fit_the_limits(monkeypatch, cores, memory, slots, each):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    monkeypatch.setattr(machine, "memory", lambda: memory)
    assert (default_slots(), budget(None, slots), budget("1GiB", slots)) == (slots, each, GiB)


@pytest.fixture
def enter_small_group():
    """Moves the calling process into new groups, below our own, of half a core and 200 MiB."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    limits = {"cpu": ("cpu.cfs_quota_us", "50000"), "memory": ("memory.limit_in_bytes", "200M")}
    if not own.keys() >= limits.keys() or not os.access("/sys/fs/cgroup/memory", os.W_OK):
        pytest.skip("needs root, and version 1 of cgroups")
    groups = [Path(f"/sys/fs/cgroup/{name}{own[name]}/aiomr-test-{os.getpid()}") for name in limits]
    for group, (file, value) in zip(groups, limits.values(), strict=True):
        group.mkdir()
        (group / file).write_text(value)
    yield lambda: [(group / "cgroup.procs").write_text(str(os.getpid())) for group in groups]
    for group in groups:
        wait_until(lambda group=group: not (group / "cgroup.procs").read_text(), "the group to be empty")
        group.rmdir()


@pytest.mark.servers
def test_a_worker_and_an_embedded_cluster_fit_a_real_group(enter_small_group, cluster, tmp_path):
    cluster.start_coordinator("--dashboard", "off")
    worker = cluster.start("worker", "--connect", cluster.address, preexec_fn=enter_small_group)
    worker.wait_for("Joined")
    assert [(w["slots"], w["memory"]) for w in cluster.json("workers")] == [(1, 50 * MiB)]
    worker.kill()
    job = write_job(
        tmp_path,
        """
        class J(Job):
            def map(self, offset, line):
                for n in range(2500):
                    yield n % 2, bytes(100_000)

            def reduce(self, key, values):
                yield key, sum(map(len, values))
        """,
    )
    done = aiomr("submit", job, "-", "--local", input="x\n", preexec_fn=enter_small_group)
    assert done.stdout == "0\t125000000\n1\t125000000\n" and "with 1 slot" in done.stderr


def open_files(soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))}


def test_too_few_open_files_are_refused_at_the_start_and_just_enough_do(tmp_path):
    job = write_job(tmp_path, "\nclass J(Job): reduce = Identity")
    for command in ["submit", job, job], ["worker", "--connect", "127.0.0.1:1"]:
        error = aiomr(*command, "--slots", 100, expect=2, **open_files(256, 256)).stderr
        assert "100 slots needs 356 open files, but the limit is 256" in error and "ulimit -n" in error
    error = aiomr("coordinator", "--listen", "127.0.0.1:0", expect=2, **open_files(12, 12)).stderr
    assert "ulimit -n" in error
    for workers, limit in (1, 62), (3, 82):
        flags = "--workers", workers, "--slots", 2
        assert aiomr("submit", job, "-", *flags, input="x\n", **open_files(20, limit)).stdout == "0\tx\n"
