"""One job on real daemons, under faults drawn from a seed. scripts/chaos runs many.

A seed fixes the faults, their victims, their lengths and how far the job has got when each begins.
How the processes then interleave is up to the machine.
"""

import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil

from aiomr.scheduler.limits import MAX_ATTEMPTS
from tests.cluster import manifest, wait_until
from tests.failures.gated_job import GatedJob
from tests.failures.separate_hosts import Site
from tests.namespaces import Network

WORKERS = ["w0", "w1", "w2"]
MAPS, REDUCERS, LINES = 9, 4, 8
FAULTS = 5  # in a run
WORKER_TIMEOUT = 2
TIMEOUT = 120
EFFECTS = "lost_attempts", "failed_attempts", "rerun_maps", "backup_attempts"


class Saboteur:
    """Each fault is a generator, which yields while the fault lasts; or not at all, if it finds no victim.

    Faults overlap, but never leave the job with nowhere to run or a task with no attempts.
    """

    def __init__(self, site, job, seed):
        self.site, self.job, self.network = site, job, site.network
        self.random = random.Random(seed)
        self.landed = Counter()
        self._spared, *self._victims = self.random.sample(WORKERS, len(WORKERS))
        self._lasting = {}  # by victim: when the fault ends, and the fault
        self._harmed_tasks = set()

    def run(self):
        """Until the job is over, and every fault undone."""
        moments = sorted(self.random.choices(range(1, MAPS + REDUCERS + 1), k=FAULTS))
        plan = [(moment, self.random.uniform(0, 0.3), *self._draw()) for moment in moments]
        for moment, delay, fault, victim, seconds in plan:
            self._wait(lambda: len({a.task for a in self.job.seen()}) >= moment)  # noqa: B023
            time.sleep(delay)
            if victim in self._lasting:
                self._undo(victim)
            if self.job.output.exists():
                break
            if next(lasting := fault(victim), False) is None:
                self.landed[fault.__name__.replace("_", " ")] += 1
                self._lasting[victim] = time.monotonic() + seconds, lasting
        self._wait(lambda: False)
        for victim in list(self._lasting):
            self._undo(victim)

    def _draw(self):
        on_head = [self.kill_coordinator, self.stop_coordinator, self.fill_coordinator_disk, self.cut_client]
        on_worker = [self.kill_worker, self.wipe_worker, self.stop_worker, self.fill_worker_disk]
        on_worker += [self.kill_task, self.stop_task, self.isolate_worker, self.cut_peers, self.cut_one_way]
        fault = self.random.choice([*on_head, *on_worker, self.kill_coordinator])
        victim = "head" if fault in on_head else self.random.choice(self._victims)
        # Some end before they can be noticed, and some after.
        return fault, victim, self.random.uniform(0, 2 * WORKER_TIMEOUT)

    def _wait(self, condition):
        def meanwhile():
            for victim, (end, _) in list(self._lasting.items()):
                if time.monotonic() >= end:
                    self._undo(victim)
            return condition() or self.job.client.popen.poll() is not None

        wait_until(meanwhile, "the job to get on", TIMEOUT)

    def _undo(self, victim):
        next(self._lasting.pop(victim)[1], None)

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

    def kill_worker(self, name):
        self.site.workers[name].kill()
        yield
        start_worker(self.site, name)

    def wipe_worker(self, name):
        self.site.workers[name].kill()
        yield
        self.network[name].run("rm", "-rf", self.site.work_dir(name) / "jobs")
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
        busy = [a.pid for attempt in scratch for a in self.job.seen(f"{attempt}@*") if a.pid in family]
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


def run(directory, seed=None):
    """The job's parts and counters, and a count of what befell it. With no seed, nothing does."""
    with Network("head", "desk", *WORKERS) as network:
        with Site(directory / "site", network) as site:
            start_coordinator(site)
            for worker in [start_worker(site, name) for name in WORKERS]:
                worker.wait_for("Joined")
            job = GatedJob(site, directory / "job", MAPS, REDUCERS, LINES)
            job.tell("walk", "*")
            job.submit("-p", "ballast=12000", speculation=seed is None or seed % 4 > 0)
            saboteur = Saboteur(site, job, seed)
            if seed is not None:
                saboteur.run()
            stats = job.finish()
            _require_tidy(site)
        wait_until(lambda: not site.processes(), "the daemons' descendants to die with them")
    parts = {part.name: part.read_bytes() for part in job.output.glob("part-*")}
    effects = Counter({name: stats[name] for name in EFFECTS})
    return (parts, manifest(job.output)["counters"]), saboteur.landed, effects


def _require_tidy(site):
    wait_until(lambda: len(site.json("workers")) == len(WORKERS), "every worker to be back")
    wait_until(lambda: not site.leftovers(), "the job's files to be swept")
    # The coordinator; and for each worker its daemon, its fork server and one process forked ahead.
    wait_until(lambda: len(site.processes()) <= 1 + 3 * len(WORKERS), "the job's processes to end")
    for log in site.directory.glob("*.log"):
        assert "Traceback" not in log.read_text(), f"{log} has a traceback"
