"""The Python that a user would write for any engine: the rule for sessions, MinHash, and union-find."""

import sys
import zlib
from itertools import groupby, islice
from operator import itemgetter

CORES = 2
REQUEST = r'^\S+ \S+ (?P<user>\S+) \[(?P<time>[^\]]+)\] "\S+ (?P<page>\S+) [^"]*" \d+ (?P<size>\d+) '
TIME = "%Y-%m-%dT%H:%M:%S%:z"
PAUSE = 30 * 60
HIT = "user", "time", "page", "size"
SESSION = {"user": "string", "landing": "string"} | dict.fromkeys(
    ["start", "seconds", "hits", "bytes"], "int64"
)
SHINGLE, BANDS, ROWS = 5, 14, 8  # datatrove's defaults


def sessions_of(user, hits):
    """Rows of SESSION, from one user's sorted (time, page, size). A long pause or a logout ends one."""
    count = total = start = end = 0
    landing = last = None
    for time, page, size in hits:
        if count and (time - end > PAUSE or last == "/logout"):
            yield user, landing, start, end - start, count, total
            count = 0
        if not count:
            start, landing, total = time, page, 0
        count, total, end, last = count + 1, total + size, time, page
    yield user, landing, start, end - start, count, total


def sessions_of_batches(batches):
    """The same for sorted Arrow batches of HIT, since a table for each user would be far slower."""
    import pyarrow as pa

    columns = ([batch[name].to_numpy(zero_copy_only=False).tolist() for name in HIT] for batch in batches)
    users = groupby((hit for batch in columns for hit in zip(*batch, strict=True)), itemgetter(0))
    rows = (row for user, hits in users for row in sessions_of(user, map(itemgetter(1, 2, 3), hits)))
    while some := list(islice(rows, 50_000)):
        yield pa.record_batch(list(zip(*some, strict=True)), schema=pa.schema(SESSION.items()))


def minhasher():
    """A function from a text to one 64-bit key for each band of its MinHash signature."""
    import numpy as np

    factors, terms = np.random.default_rng(1).integers(0, 2**64, (2, BANDS * ROWS), np.uint64) | np.uint64(1)

    def bands(text):
        words = np.array(list(map(zlib.crc32, text.lower().encode().split())), np.uint64)
        signature = (np.correlate(words, factors[:SHINGLE])[:, None] * factors + terms).min(axis=0)
        return (signature * terms).reshape(BANDS, ROWS).sum(axis=1).view(np.int64).tolist()

    return bands


def duplicates(buckets):
    """Every id but the least of each connected group. As in datatrove, one process sees all collisions."""
    parents = {}

    def root(id):
        while id in parents:
            id = parents[id]
        return id

    for ids in buckets:
        least, *others = sorted(set(map(root, ids)))
        parents.update(dict.fromkeys(others, least))
    return set(parents)


def run(*jobs):
    """The command line is JOB OUTPUT INPUT..."""
    name, output, *inputs = sys.argv[1:]
    {job.__name__: job for job in jobs}[name](output, *inputs)
