"""The jobs whose history and outputs the golden files hold."""

import enum
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import NamedTuple

from aiomr import Dataset, Desc, Input, Job, JSONLines, Lines, Records, Rows, Sum


class WordCount(Job):
    combine = reduce = Sum

    def map(self, offset, line):
        self.task.count("lines")
        for word in line.split():
            yield word, 1

    def reduce_cleanup(self):
        print("counted")


class Broken(Job):
    def map(self, offset, line):
        raise ValueError("no such tide")


class Unfinished(WordCount):
    def reduce_setup(self):
        print("reducing", flush=True)
        time.sleep(3600)


@dataclass
class Boat:
    name: str
    tons: float

    def label(self):
        return f"{self.name} ({self.tons} t)"


class Berth(NamedTuple):
    pier: int
    side: str


class Tide(enum.Enum):
    EBB = 1
    FLOOD = 2


class Logbook:
    def __init__(self, *entries):
        self.entries = list(entries)


class OwnClasses(Job):
    output_format = Records()

    def map_cleanup(self):
        yield "dataclass", Boat("Petrel", 12.5)
        yield "named tuple", Berth(3, "north")
        yield "enum", Tide.FLOOD
        yield "object", Logbook("fog", Boat("Tern", 4.0))

    def map(self, offset, line):
        return None


PLAIN_PAIRS = [
    (None, [True, False, 127, -1, 2**40, 2**70, 0.25, "é", b"\x00\xff"]),
    (("a", 1), {"set": {1}, "frozenset": frozenset({2}), "counter": Counter(a=2)}),
    (date(2026, 1, 2), (datetime(2026, 1, 2, 3, 4, 5, 6), datetime(2026, 1, 2, tzinfo=UTC))),
    ("decimal", Decimal("2.675")),
]


class ImportableClasses(OwnClasses):
    def map_cleanup(self):
        yield from PLAIN_PAIRS
        yield Desc("key"), (Desc(3), Sum, Lines(encoding="latin-1"), Input("tides.txt", name="tides"))


class Tables(OwnClasses):
    def map_cleanup(self):
        yield Rows({"pier": [1, 2], "boat": ["Tern", None]}, key="pier")
        yield 3, {"boat": "Auk"}


class Folders(Job):
    output_format = Dataset(JSONLines(keys=False), compression="gzip", partition_by=["day"])
    side_outputs = {"lines": Lines()}

    def map(self, offset, line):
        self.task.write("lines", None, line)
        yield None, {"day": date(2026, 1, 1 + offset), "words": len(line.split())}
