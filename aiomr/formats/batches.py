"""The payload of a Records block: a count, each pair's size, then the pairs. The twin of `_batches.pyx`."""

import struct
from collections.abc import Iterator
from itertools import accumulate, pairwise

from aiomr.job import Pair
from aiomr.runs import BLOCK_SIZE, ClassTable, Corrupt, decode_value, encode_value


def pack(pairs: Iterator[Pair], classes: ClassTable) -> bytes:
    """Take about a block's worth of pairs. Empty if there were none left."""
    records: list[bytes] = []
    size = 0
    for key, value in pairs:
        records.append(encode_value((key, value), classes))
        size += len(records[-1])
        if size >= BLOCK_SIZE:
            break
    if not records:
        return b""
    return b"".join([struct.pack(f"<I{len(records)}I", len(records), *map(len, records)), *records])


def unpack(payload: bytes, classes: ClassTable) -> list[Pair]:
    count = int.from_bytes(payload[:4], "little")
    if 4 + 4 * count > len(payload):
        raise Corrupt("The data is cut short.")
    edges = list(accumulate(struct.unpack_from(f"<{count}I", payload, 4), initial=4 + 4 * count))
    if edges[-1] > len(payload):
        raise Corrupt("The data is cut short.")
    return [decode_value(payload[left:right], classes) for left, right in pairwise(edges)]
