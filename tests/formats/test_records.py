import io
import random
import subprocess
import sys
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from aiomr.errors import DataError
from aiomr.formats import Lines, Records, read_records
from tests.formats.helpers import read, read_every_way, refusal, reusing_one_dict, write

PAIRS = [
    ([1, 1.0, True], {"a": {1, 2}}),
    (None, (b"x", "\ud800", 2**80, float("nan"))),
    (datetime(2024, 1, 2, tzinfo=UTC), Counter("aab")),
    (Decimal("1.10"), -0.0),
]

# Written by version 1. Every later release must read it.
STORED = bytes.fromhex(
    "8961696f6d720d0a010001000020000000200000003146cce7edef822102000000060000000e0000000b02070161810b"
    "020c010006000000000000e03f010c0000000c000000654cec8543a08084010000000c000000000000003d0000000000"
    "00008961696f6d720d0a"
)


def test_pairs_come_back_exactly_at_every_split_size():
    assert repr(read_every_way(Records(), write(Records(), PAIRS[:2]))) == repr(PAIRS[:2])
    assert repr(read(Records(), write(Records(), PAIRS))) == repr(PAIRS)
    assert read_every_way(Records(), write(Records(), [])) == []


def test_a_stored_file_stays_readable():
    assert read(Records(), STORED) == [("a", 1), ([None], 0.5)]


def test_splits_share_the_blocks():
    draw = random.Random(1)
    pairs = [(n, draw.randbytes(200_000 if n == 77 else 300)) for n in range(2000)]
    data = write(Records(), pairs)
    for split_size in (5000, 65_537, 400_000):
        assert read(Records(), data, split_size=split_size) == pairs
    assert 0 < len(list(read_records(Records(), io.BytesIO(data), "x", len(data), 0, len(data) // 2))) < 1000


def test_local_classes_are_read_by_another_process():
    @dataclass
    class Point:
        x: int

    data = write(Records(), [(namedtuple("Name", "first")("a"), Point(1))])
    script = (
        "import io, sys; from aiomr.formats import Records; data = sys.stdin.buffer.read();"
        "[(name, point)] = Records().read(io.BytesIO(data), 0, len(data)); print(name.first, point.x)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=data) == b"a 1\n"


def test_a_reused_value_is_written_as_it_was():
    assert read(Records(), write(Records(), reusing_one_dict()))[0] == (0, {"items": [0]})


def test_every_cut_is_noticed():
    data = write(Records(), [("a file in a file", STORED), *PAIRS])
    for size in range(len(data)):
        assert "damaged Records file" in refusal(Records(), data[:size])


def test_every_flipped_bit_is_noticed():
    for bit in range(8 * len(STORED)):
        damaged = bytearray(STORED)
        damaged[bit // 8] ^= 1 << bit % 8
        refusal(Records(), bytes(damaged))


def test_other_files_are_named_for_what_they_are():
    assert "joined" in refusal(Records(), STORED + STORED)
    assert "not a Records file" in refusal(Records(), b"plain text\n")
    assert "version 3.1" in refusal(Records(), STORED[:8] + b"\3" + STORED[9:])
    assert "Records()" in refusal(Lines(), STORED)


def test_a_value_that_cannot_be_stored():
    with pytest.raises(DataError, match="generator"):
        write(Records(), [(1, (n for n in ()))])
