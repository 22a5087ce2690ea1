"""`process_setup`, and the cores and GPUs that a task's process is given."""

import asyncio
import os
from pathlib import Path

import pyarrow as pa
import pytest

import aiomr
from aiomr import Job, JobFailed, UsageError
from tests.cluster import aiomr as command
from tests.cluster import wait_until, write_job
from tests.datasets.helpers import configured, values

PAIRS = [(n, "x" * 50) for n in range(8)]
EACH_A_TASK = {"split_size": 60, "speculation": False}

LOADS = """
    import os, threading
    from pathlib import Path

    NAMES, MODEL = {}, None

    class Loads(Job):
        log: str
        table: Input
        on_class = {}

        def __init__(self, **values):
            super().__init__(**values)
            self.filled, self.own = [], []

        def process_setup(self):
            global MODEL
            assert not hasattr(self, "task")
            with open(self.log, "a") as log:
                print(os.getpid(), file=log)
            self.model, MODEL, self.index = threading.Lock(), 1, self.current_index
            self.filled.extend(line for _, line in self.table)
            self.on_class["a"] = NAMES["a"] = 1

        def current_index(self):
            return self.task.index

        def map(self, offset, line):
            with self.model:
                self.own.append(line)
            assert (self.filled, self.own) == (["side"], [line]) and self.index() == self.task.index
            assert self.on_class == NAMES == {"a": MODEL}
            yield os.getpid(), 1

        def reduce(self, pid, ones):
            assert not hasattr(self, "model")
            yield pid, sum(ones)
"""


@pytest.mark.parametrize("where", [["--inline"], ["--slots", 2]])
def test_it_runs_once_a_process_and_only_what_it_sets_is_shared(tmp_path, where):
    (tmp_path / "side").write_text("side")
    parameters = "-p", f"log={tmp_path / 'log'}", "-p", f"table={tmp_path / 'side'}"
    flags = *parameters, "--split-size", 2, "--no-speculation", *where
    done = command("submit", write_job(tmp_path, LOADS), "-", *flags, input="a\nb\nc\nd\ne\nf\n")
    tasks, loads = dict(map(str.split, done.stdout.splitlines())), (tmp_path / "log").read_text().split()
    assert sorted(loads) == sorted(tasks) and len(loads) <= 2 and sum(map(int, tasks.values())) == 6


def test_it_cannot_yield_and_its_errors_are_its_own():
    def yields():
        yield 1, 2

    for hook, message in (yields, "process_setup cannot yield"), (lambda: 1 / 0, "process_setup failed"):
        with pytest.raises(JobFailed, match=message):
            aiomr.run(configured(process_setup=hook), PAIRS, inline=True, skip_bad_records=9)


class Threads(Job):
    def map_table(self, table):
        yield None, (pa.cpu_count(), os.environ["RAYON_NUM_THREADS"])


@pytest.mark.parametrize(
    ("cpus", "variable", "expected"), [(1, None, (1, "1")), (3, None, (3, "3")), (1, "5", (5, "1"))]
)
def test_libraries_get_a_thread_for_each_slot_unless_the_user_says_otherwise(
    monkeypatch, cpus, variable, expected
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("RAYON_NUM_THREADS", raising=False)
    if variable:
        monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert values(aiomr.run(Threads(), PAIRS, slots=3, task_cpus=cpus)) == [expected]


class Devices(Job):
    """Holds a lock on each device that it sees, for as long as its process lives, as a model holds memory."""

    directory: str
    meets: int = 1  # how many tasks must have started before any ends

    def process_setup(self):
        import fcntl

        self.devices = os.environ["CUDA_VISIBLE_DEVICES"]
        self.locks = [open(f"{self.directory}/gpu-{gpu}", "w") for gpu in self.devices.split(",")]  # noqa: SIM115
        for lock in self.locks:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def map(self, key, value):
        Path(self.directory, f"task-{self.task.index}").touch()
        wait_until(lambda: len(list(Path(self.directory).glob("task-*"))) >= self.meets)
        yield self.devices, self.task.worker

    def reduce(self, devices, workers):
        yield devices, (set(workers), os.environ["CUDA_VISIBLE_DEVICES"])


async def test_each_map_task_sees_only_its_own_gpus(cluster, tmp_path):
    cluster.start_coordinator("--worker-timeout", 60)
    cluster.start_worker("plain", slots=2, env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"})
    cluster.start_worker("large", "--gpus", "4, 6", slots=4)
    async with aiomr.connect(cluster.address) as client:
        singly = await client.run(
            Devices(directory=str(tmp_path), meets=2), PAIRS, task_gpus=1, **EACH_A_TASK
        )
        assert dict(singly) == {"4": ({"large"}, ""), "6": ({"large"}, "")}
        jobs = (
            client.run(Devices(directory=str(tmp_path)), PAIRS, task_gpus=n, **EACH_A_TASK) for n in (1, 2)
        )
        ones, both = await asyncio.gather(*jobs)
        assert set(dict(ones)) <= {"4", "6"} and set(dict(both)) <= {"4,6", "6,4"}
        assert [result.stats["failed_attempts"] for result in (singly, ones, both)] == [0, 0, 0]
        with pytest.raises(UsageError, match="3 GPUs and 1 slot, which no worker has"):
            await client.run(Job(), PAIRS, task_gpus=3)
        with pytest.raises(UsageError, match="5 slots, but no worker has more than 4"):
            await client.run(Job(), PAIRS, task_cpus=5)


def test_an_embedded_cluster_shares_the_visible_gpus_and_other_jobs_see_them_all(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    job = Devices(directory=str(tmp_path), meets=2)
    found = aiomr.run(job, PAIRS, workers=2, slots=2, task_gpus=1, **EACH_A_TASK)
    assert dict(found) == {"2": ({"local-1"}, ""), "3": ({"local-2"}, "")}
    assert dict(aiomr.run(job, PAIRS, slots=1)) == {"2,3": ({"local-1"}, "2,3")}


@pytest.mark.parametrize("gpus", ["0,0", "a", "0;1"])
def test_a_worker_refuses_a_bad_list_of_gpus(gpus):
    assert (
        "--gpus cannot be" in command("worker", "--connect", "127.0.0.1:1", "--gpus", gpus, expect=2).stderr
    )
