"""Appends numbered records, and prints the number of each that is acknowledged, until its input closes."""

import io
import itertools
import random
import select
import sys

from aiomr.dfs.client import transfer
from aiomr.dfs.paths import parse
from aiomr.storage import StorageContext


def record(writer, turn):
    """Some take several chunks."""
    draw = random.Random(f"{writer} {turn}")
    return b"%d %d\n" % (writer, turn) + draw.randbytes(draw.choice([300_000, *[10, 3000] * 15]))


if __name__ == "__main__":
    address, path, writer = sys.argv[1:]
    storage = StorageContext(address)
    for turn in itertools.count():
        if select.select([sys.stdin], [], [], 0)[0]:
            break
        transfer.append(storage.dfs.client, [io.BytesIO(record(int(writer), turn))], parse(path))
        print(turn, flush=True)
