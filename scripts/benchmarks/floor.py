"""The floor: two processes call a job's map on each line, and drop what it yields.

python floor.py CLASS INPUT
"""

import os
import sys
from collections import deque
from itertools import chain, count
from multiprocessing import get_context

import jobs


def map_half(half):
    job, size = getattr(jobs, sys.argv[1])(), os.path.getsize(sys.argv[2])
    with open(sys.argv[2], "rb") as file:
        if half:
            file.seek(size // 2)
            file.readline()
        while file.tell() < size * (half + 1) // 2:
            lines = (file.read(1 << 18) + file.readline()).decode().splitlines()
            deque(chain.from_iterable(map(job.map, count(), lines)), maxlen=0)


if __name__ == "__main__":
    with get_context("fork").Pool(2) as pool:
        pool.map(map_half, range(2))
