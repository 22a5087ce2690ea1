"""The jobs on Dask bags, with two worker processes.

    python on_dask.py JOB INPUT OUTPUT

Each half of the input is counted in one Counter, which beats `Bag.frequencies` several times over.
"""

import os
import sys
from collections import Counter
from itertools import pairwise

from dask import bag
from distributed import Client

CORES = 2


def merged(counters):
    total, *others = counters
    for other in others:
        total.update(other)
    return total.items()


def wordcount(lines):
    return lines.reduction(
        lambda half: Counter(word for line in half for word in line.split()),
        lambda halves: [f"{word}\t{count}" for word, count in merged(halves)],
        out_type=bag.Bag,
    )


def pairs(lines):
    def count_half(half):
        return Counter(key for line in half for a, b in pairwise(line.split()) for key in ((a, b), (a, "")))

    def divide(halves):
        for (a, b), count in sorted(merged(halves)):
            if not b:
                marginal = count
            else:
                yield f"{a}\t{b}\t{count / marginal}"

    return lines.reduction(count_half, lambda halves: list(divide(halves)), out_type=bag.Bag)


def mean(lines):
    def parse(line):
        key, number = line.split("\t")
        return key, int(number)

    totals = lines.map(parse).foldby(
        0, lambda x, pair: (x[0] + pair[1], x[1] + 1), (0, 0), lambda x, y: (x[0] + y[0], x[1] + y[1]), (0, 0)
    )
    return totals.starmap(lambda key, total: f"{key}\t{total[0] / total[1]}")


if __name__ == "__main__":
    job, source, output = sys.argv[1:]
    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=CORES, threads_per_worker=1, silence_logs=50, **here):
        lines = bag.read_text(source, blocksize=os.path.getsize(source) // CORES + 1)
        globals()[job](lines).to_textfiles(f"{output}/part-*", last_endline=True)
