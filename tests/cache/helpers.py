import os
from collections import Counter
from pathlib import Path

from aiomr import Job, Sum


class Count(Job):
    combine = reduce = Sum

    def map(self, offset, line):
        self.task.count("lines")
        return ((word, 1) for word in line.split())


def write_days(directory, days):
    (directory := Path(directory, "in")).mkdir(exist_ok=True)
    for day in days:
        (directory / f"{day:02}.txt").write_text("".join(f"day{day} w{n % 7} all\n" for n in range(day + 5)))
    return directory


def counted(directory):
    return Counter(word for file in directory.iterdir() for word in file.read_text().split())


def reused(result):
    stats = result.stats
    return f"{stats['cached_maps']}/{stats['map_tasks']} {stats['cached_reduces']}/{stats['reduce_tasks']}"


def entries(cache):
    return sorted(Path(cache).glob("*/*.task"))


def with_seed(seed):
    return os.environ | {"PYTHONHASHSEED": str(seed)}
