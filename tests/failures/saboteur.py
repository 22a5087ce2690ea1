"""The faults of a chaos run, and when each begins and ends."""

import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil

from aiomr.scheduler.limits import LEASE, MAX_ATTEMPTS
from tests.cluster import wait_until
from tests.failures.gated_job import GatedWorkflow

WORKERS = ["w0", "w1", "w2"]
HOSTS = ["head", "desk", *WORKERS, "late", "twin"]
WORKER_TIMEOUT = 2
TIMEOUT = 120

ON_COORDINATOR = ["kill_coordinator", "stop_coordinator", "fill_coordinator_disk", "cut_client"]
ON_CLIENT = ["stop_client", "block_client", "block_client_past_its_lease"]
ON_WORKER = [
    "kill_worker",
    "wipe_worker",
    "wipe_live_worker",
    "clone_worker",
    "stop_worker",
    "fill_worker_disk",
]
ON_WORKER += ["kill_task", "stop_task", "isolate_worker", "cut_peers", "cut_one_way"]
FAULTS = [*ON_COORDINATOR, *ON_CLIENT, *ON_WORKER, "join_without_files"]


class Saboteur:
    """Each fault is a generator, which yields while the fault lasts; or not at all, if it finds no victim.

    Faults overlap, but never leave the job with nowhere to run or a task with no attempts. A workflow
    may keep its results in the store, in two replicas, so only one of its workers is ever harmed.
    """

    def __init__(self, site, job, seed):
        self.site, self.job, self.network = site, job, site.network
        self.random = random.Random(seed)
        self.landed = Counter()
        self._spared, *self._victims = self.random.sample(WORKERS, len(WORKERS))
        self._is_workflow = isinstance(job, GatedWorkflow)
        if self._is_workflow:
            self._victims.pop()
        self._lasting = {}  # by victim: when the fault ends, and the fault
        self._harmed_tasks = set()
        self._cloned = None  # the worker of which a clone runs

    def draw(self, count):
        """The names of so many faults. Only a workflow has code of its own to be blocked in."""
        names = [name for name in FAULTS if self._is_workflow or not name.startswith("block")]
        weights = {"kill_coordinator": 2, "join_without_files": 3, "block_client_past_its_lease": 0.7}
        return self.random.choices(names, [weights.get(name, 1) for name in names], k=count)

    def run(self, faults, tasks):
        """Spread the faults over so many tasks. Returns when the job is over, and every fault undone."""
        moments = sorted(self.random.choices(range(1, tasks + 1), k=len(faults)))
        plan = [
            (moment, self.random.uniform(0, 0.3), *self._aim(name))
            for moment, name in zip(moments, faults, strict=True)
        ]
        for moment, delay, fault, victim, seconds in plan:
            self._wait(lambda: len({a.task for a in self.job.seen()}) >= moment)  # noqa: B023
            time.sleep(delay)
            self._undo(victim)
            if self.job.output.exists():
                break
            if next(lasting := fault(victim), False) is None:
                self.landed[fault.__name__] += 1
                self._lasting[victim] = time.monotonic() + seconds, lasting
        self._wait(lambda: False)
        for victim in list(self._lasting):
            self._undo(victim)

    def _aim(self, name):
        """The fault, its victim and its length. Some end before they can be noticed, and some after."""
        victim = "head" if name in ON_COORDINATOR else "desk" if name in ON_CLIENT else "late"
        if name in ON_WORKER:
            victim = self.random.choice(self._victims)
        return getattr(self, name), victim, self.random.uniform(0, 2 * WORKER_TIMEOUT)

    def _wait(self, condition):
        def meanwhile():
            for victim, (end, _) in list(self._lasting.items()):
                if time.monotonic() >= end:
                    self._undo(victim)
            return condition() or self.job.client.popen.poll() is not None

        wait_until(meanwhile, "the job to get on", TIMEOUT)

    def _undo(self, victim):
        if victim in self._lasting:
            next(self._lasting.pop(victim)[1], None)

    def _hold_job_until(self, condition):
        """A daemon can take longer to start than the job has left to run."""
        self.job.hold("*")
        self._wait(condition)
        self.job.release("*")

    def kill_coordinator(self, _):
        self.site.coordinator.kill()
        yield
        start_coordinator(self.site)

    def stop_coordinator(self, _):
        yield from _stopped(self.site.coordinator.popen.pid)

    def fill_coordinator_disk(self, host):
        self.site.fill_disk(host)
        yield
        # It stops by itself at the first write that fails, which may be just now.
        self.site.coordinator.kill()
        self.site.clear_disk(host)
        start_coordinator(self.site)

    def cut_client(self, host):
        yield from self._cut([("desk", host)])

    def stop_client(self, _):
        """Its lease cannot run out: no fault lasts half as long."""
        yield from _stopped(self.job.client.popen.pid)

    def block_client(self, _):
        self.job.tell("block", "client")
        self._wait(lambda: (self.job.gates / "blocked client").exists() or self.job.output.exists())
        if (self.job.gates / "blocked client").exists():
            yield
        for name in "block client", "blocked client":
            (self.job.gates / name).unlink(missing_ok=True)

    def block_client_past_its_lease(self, host):
        """The coordinator restarts meanwhile, so the client must take a new lease while it is blocked."""
        for _ in self.block_client(host):
            self._undo("head")
            self.site.coordinator.kill()
            start_coordinator(self.site)
            end = time.monotonic() + LEASE + 1
            self._wait(lambda: time.monotonic() > end)  # noqa: B023
            yield

    def join_without_files(self, name):
        """The worker stays to the end, so a workflow's later jobs find it with their probe."""
        if name not in self.site.workers:
            inputs, outputs = [self.job.input], [self.job.output.parent]
            for directory in [self.job.temporary, *self.random.choice([inputs, outputs, inputs + outputs])]:
                self.network[name].mount_disk(directory, 1 << 20)
            worker = start_worker(self.site, name)
            self._hold_job_until(lambda: "Joined" in worker.log)
            yield

    def clone_worker(self, name):
        self._undo(self._cloned)
        self._hold_job_until(lambda: "Joined" in self.site.workers[name].log)
        self._cloned, clone = name, self.site.start_clone(name, "twin")
        # It is admitted only if the original is out of touch, as after a restart of the coordinator.
        self._hold_job_until(lambda: "Joined" in clone.log or clone.popen.poll() is not None)
        yield
        clone.kill()
        self._cloned = None

    def wipe_live_worker(self, name):
        self.site.wipe_disk(name)
        yield

    def kill_worker(self, name):
        self.site.workers[name].kill()
        yield
        start_worker(self.site, name)

    def wipe_worker(self, name):
        self.site.workers[name].kill()
        yield
        self.site.wipe_disk(name)
        start_worker(self.site, name)

    def stop_worker(self, name):
        daemon = self.site.workers[name]
        family = [child.pid for child in daemon.descendants()] if self.random.random() < 0.5 else []
        yield from _stopped(daemon.popen.pid, *family)

    def fill_worker_disk(self, name):
        self.site.fill_disk(name, leave=self.random.choice([0, 30_000, 100_000]))
        yield
        self.site.clear_disk(name)

    def kill_task(self, name):
        if pid := self._task_process(name):
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
                yield

    def stop_task(self, name):
        if pid := self._task_process(name):
            yield from _stopped(pid)

    def isolate_worker(self, name):
        yield from self._cut([(name, other) for other in self.network if other != name])

    def cut_peers(self, name):
        yield from self._cut([(name, other) for other in WORKERS if other != name])

    def cut_one_way(self, name):
        yield from self._cut([self.random.sample([name, self._spared], 2)], one_way=True)

    def _cut(self, links, one_way=False):
        for link in links:
            self.network.cut(*link, one_way=one_way)
        yield
        for link in links:
            self.network.mend(*link)

    def _task_process(self, name):
        """The one that has an attempt in hand, if one has."""
        scratch = [path.name for path in self.site.disk(name).glob("jobs/*/scratch/*-*")]
        family = {child.pid for child in self.site.workers[name].descendants()}
        busy = [a.pid for attempt in scratch for a in self.job.seen(f"*{attempt}@*") if a.pid in family]
        if busy and busy[0] not in self._harmed_tasks and len(self._harmed_tasks) < MAX_ATTEMPTS - 1:
            self._harmed_tasks.add(busy[0])
            return busy[0]


def _stopped(*pids):
    processes = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            (process := psutil.Process(pid)).send_signal(signal.SIGSTOP)
            processes.append(process)
    if processes:
        yield
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGCONT)


def start_coordinator(site):
    site.start_coordinator("--worker-timeout", WORKER_TIMEOUT)


def start_worker(site, name):
    return site.start_worker(name, "--memory", "64KiB", wait=False)  # so that every map spills
