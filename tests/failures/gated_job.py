"""Steering the jobs of gated.py attempt by attempt, so that no test depends on how long anything takes."""

import json
import os
import re
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.cluster import manifest, read_parts, rows, wait_until
from tests.failures.gated import KEYS

GATED = Path(__file__).with_name("gated.py")
LINE = 6  # bytes


class Arrival(NamedTuple):
    task: str
    attempt: int
    worker: str
    pid: int

    @property
    def process(self):
        return psutil.Process(self.pid)


class GatedJob:
    """One job. Patterns are globs over attempts' names, such as `map-2.0@w1`."""

    def __init__(self, cluster, directory, maps, reducers, lines=40):
        """`lines` is for each map, or a list."""
        self.cluster = cluster
        self.gates, self.input, self.output = directory / "gates", directory / "input", directory / "out/put"
        self.temporary = directory / "tmp"  # the client's TMPDIR
        self.reducers = reducers
        for path in self.gates, self.input, self.output.parent, self.temporary:
            path.mkdir(parents=True)
        sizes = lines if isinstance(lines, list) else [lines] * maps
        self.numbers, self._split_size = [], max(sizes) * LINE
        for index, size in enumerate(sizes):
            numbers = range(len(self.numbers), len(self.numbers) + size)
            (self.input / f"{index:04}").write_text("".join(f"{n:05}\n" for n in numbers))
            self.numbers += numbers

    def tell(self, verb, *patterns):
        for pattern in patterns:
            (self.gates / f"{verb} {pattern}").touch()

    def hold(self, *patterns):
        self.tell("hold", *patterns)

    def release(self, *patterns):
        """These holds, or all."""
        for file in [self.gates / f"hold {p}" for p in patterns] or list(self.gates.glob("hold *")):
            file.unlink()

    def seen(self, pattern="*"):
        """The attempts that have begun."""
        found = []
        for file in sorted(self.gates.glob("seen *")):
            if fnmatch(name := file.name.removeprefix("seen "), pattern):
                task, attempt, worker = re.split("[.@]", name, maxsplit=2)
                found.append(Arrival(task, int(attempt), worker, int(os.readlink(file))))
        return found

    def meet(self, pattern, count=1):
        """Wait for so many attempts to have begun, and give the last."""
        wait_until(lambda: len(self.seen(pattern)) >= count, f"{count} of {pattern}")
        return self.seen(pattern)[-1]

    def arguments(self, *flags, job="Gated", speculation=False):
        return [
            *(f"{GATED}:{job}", self.input, "-o", self.output, "-p", f"gates={self.gates}", "--verbose"),
            *("--split-size", self._split_size, "--reducers", self.reducers),
            *("--speculation" if speculation else "--no-speculation", *flags),
        ]

    def submit(self, *flags, **options):
        environment = os.environ | {"TMPDIR": str(self.temporary)}
        self.client = self.cluster.submit_in_background(*self.arguments(*flags, **options), env=environment)
        return self.client

    def detach(self, *flags):
        return self.cluster.run("submit", *self.arguments("--detach", *flags)).stdout.strip()

    def status(self):
        jobs = [job for job in self.cluster.json("jobs") if job["output"] == str(self.output.resolve())]
        return jobs[-1] if jobs else None

    def wait_for_done(self, phase, count):
        """Until the coordinator has accepted so many `maps` or `reduces`."""
        wait_until(lambda: (job := self.status()) and job[phase]["done"] >= count, f"{count} {phase}")

    def groups(self):
        pairs = [(int(key), json.loads(numbers)) for key, numbers in rows(read_parts(self.output))]
        assert len(dict(pairs)) == len(pairs), "a key was reduced twice"
        return dict(pairs)

    def finish(self):
        """Open every gate, check the result, and give the stats."""
        self.release()
        self.client.wait()
        return self.check()

    def check(self):
        expected = {}
        for number in self.numbers:
            expected.setdefault(number % KEYS, []).append(number)
        assert self.groups() == expected
        counters = {"numbers": len(self.numbers), "total": sum(self.numbers), "keys": len(expected)}
        assert manifest(self.output)["counters"] == counters
        assert manifest(self.output)["stats"]["map_input_records"] == len(self.numbers)
        assert os.listdir(self.output.parent) == [self.output.name]
        return manifest(self.output)["stats"]


class GatedWorkflow(GatedJob):
    """The workflow of gated_workflow.py. Its first job's attempts have names such as `relay-map-2.0@w1`."""

    def arguments(self, *flags, **options):
        _, *rest = super().arguments(*flags, "-p", f"numbers={len(self.numbers)}", **options)
        return [GATED.with_name("gated_workflow.py"), *rest]


def leftovers(cluster):
    """What the coordinator and the live workers still keep of any job."""
    live = [name for name, worker in cluster.workers.items() if worker.popen.poll() is None]
    places = [cluster.directory / "state/bundles", *(cluster.work_dir(name) / "jobs" for name in live)]
    return [path for place in places for path in place.iterdir()]


def wait_until_swept(cluster):
    wait_until(lambda: not leftovers(cluster), "every job's files to be swept")
