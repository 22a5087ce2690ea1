"""The payload of a Records block: a count, each pair's size, then the pairs. The twin of `_batches.pyx`."""

import struct
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

from aiomr.job import Pair
from aiomr.runs import BLOCK_SIZE, ROWS, ClassTable, Corrupt, decode_value, encode_value


def pack(pairs: Iterator[Pair], classes: ClassTable) -> tuple[bytes, Any]:
    """Take about a block's worth of pairs, or stop at `(ROWS, rows)` and give those too.

    The payload is empty if there was no pair to take.
    """
    records: list[bytes] = []
    size, rows = 0, None
    for key, value in pairs:
        if key is ROWS:
            rows = value
            break
        records.append(encode_value((key, value), classes))
        size += len(records[-1])
        if size >= BLOCK_SIZE:
            break
    if not records:
        return b"", rows
    return b"".join([struct.pack(f"<I{len(records)}I", len(records), *map(len, records)), *records]), rows


def unpack(payload: bytes, classes: ClassTable) -> list[Pair]:
    count = int.from_bytes(payload[:4], "little")
    if 4 + 4 * count > len(payload):
        raise Corrupt("The data is cut short.")
    edges = list(accumulate(struct.unpack_from(f"<{count}I", payload, 4), initial=4 + 4 * count))
    if edges[-1] > len(payload):
        raise Corrupt("The data is cut short.")
    return [decode_value(payload[left:right], classes) for left, right in pairwise(edges)]
