"""Someone at the test machine `desk`, with a job that needs NumPy and that a test can hold back."""

import json
import subprocess
from collections import Counter

from tests.cluster import read_parts, wait_until, write_job

JOB = """
import os, socket, time
import numpy

class Squares(Job):
    hold: bool = False
    reduce = Sum

    def map_setup(self):
        self.task.count(socket.gethostname())
        print("mapping on", socket.gethostname())
        while self.hold and not os.path.exists("/run/tmp/go"):
            time.sleep(0.02)

    def map(self, offset, line):
        yield int(line) % 3, int(numpy.square(int(line)))
"""
ANSWER = Counter()
for number in range(600):
    ANSWER[number % 3] += number * number


class User:
    def __init__(self, site, command, directory, **variables):
        self.site, self.command, self.directory = site, command, directory
        self.variables = {"cwd": directory} | variables
        directory.mkdir(exist_ok=True)
        write_job(directory, JOB)
        (directory / "numbers").write_text("".join(f"{number}\n" for number in range(600)))

    def run(self, *arguments, **options):
        return self.site["desk"].run(self.command, *arguments, **self.variables | options)

    def start(self, *arguments):
        command = self.site["desk"].command(self.command, *arguments, **self.variables)
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def workers(self):
        return {worker["name"]: worker for worker in json.loads(self.run("workers", "--json").stdout)}

    def start_held_job(self, hosts):
        """Returns once each of these hosts is in the middle of a map task."""
        for machine in self.site.values():
            machine.path("/run/tmp/go").unlink(missing_ok=True)
        flags = "-o", "out", "--overwrite", "--split-size", 200, "-p", "hold=true"
        job, waiting, said = self.start("submit", "job.py", "numbers", *flags), set(hosts), ""
        while waiting:
            said += (line := job.stderr.readline())
            assert line, said
            waiting -= set(line.split()[-1:])
        return job

    def finish(self, job):
        for machine in self.site.values():
            machine.path("/run/tmp/go").touch()
        said = job.communicate(timeout=120)[1]
        assert job.returncode == 0, said
        assert_answer(read_parts(self.directory / "out"))

    def assert_nothing_runs(self):
        wait_until(lambda: not any(machine.processes() for machine in self.site.values()), "all to end", 30)


def assert_answer(printed):
    assert {int(key): int(value) for key, value in map(str.split, printed.splitlines())} == ANSWER
