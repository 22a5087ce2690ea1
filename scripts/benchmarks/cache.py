"""What a cache costs and saves, on 30 daily files of map work that combines well."""

import gzip
import random
import shutil
import subprocess
from statistics import median

from benchmarks.timing import AIOMR, timed

DAYS, LINES = 30, 200_000
JOB = """
import json, os, re
from aiomr import Job, Sum

WORD = re.compile("[a-z]+")

class Daily(Job):
    combine = reduce = Sum

    def map(self, offset, line):
        visit = json.loads(line)
        if visit["id"] == LAST and os.path.exists(__file__ + ".fails"):
            raise OSError("a service is down")
        for word in WORD.findall(visit["query"].lower()):
            yield (visit["country"], word), 1
"""


def write_day(directory, day):
    draw = random.Random(day)
    words = ["".join(random.Random(n).choices("abcdefghij", k=6)) for n in range(500)]
    with gzip.open(directory / f"{day:02}.jsonl.gz", "wt", compresslevel=1) as file:
        for line in range(LINES):
            query, country = " ".join(draw.choices(words, k=8)), draw.randrange(20)
            print(f'{{"id": {day * LINES + line}, "country": {country}, "query": "{query}"}}', file=file)


def compare(runs, scratch):
    logs, cache, output, job = scratch / "logs", scratch / "cache", scratch / "output", scratch / "daily.py"
    logs.mkdir()
    for day in range(DAYS):
        write_day(logs, day)
    write_day(scratch, DAYS)
    new_day, fails = f"{DAYS}.jsonl.gz", scratch / "daily.py.fails"
    job.write_text(f"LAST = {DAYS * LINES - 1}{JOB}")
    command = [AIOMR, "submit", job, logs, "-o", output, "--overwrite", "--local", "-q"]
    times = {}

    def measure(name, *flags):
        times.setdefault(name, []).append(timed([*command, *flags], output))
        return sorted(line for part in output.glob("part-*") for line in part.read_text().splitlines())

    for _ in range(runs):
        expected = measure("uncached")
        assert measure("filling the cache", "--cache", cache) == expected
        assert measure("nothing changed", "--cache", cache) == expected
        (scratch / new_day).rename(logs / new_day)
        assert measure("one more day", "--cache", cache) == measure("uncached, with that day")
        (logs / new_day).rename(scratch / new_day)
        shutil.rmtree(cache)
        fails.touch()
        assert subprocess.run([*command, "--cache", cache], capture_output=True).returncode == 1
        fails.unlink()
        assert measure("after a failure in the last map", "--cache", cache) == expected
        shutil.rmtree(cache)
    for name, seconds in times.items():
        print(f"{name:32}{median(seconds):7.2f} s {median(seconds) / median(times['uncached']):7.1%}")
