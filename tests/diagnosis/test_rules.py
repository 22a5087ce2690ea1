"""The edges of the rules, on reports of jobs too large or too slow to run in a test."""

import msgspec
import pytest

from aiomr.diagnosis.rules import diagnose
from aiomr.protocol.diagnosis import Diagnosis, Evidence
from aiomr.protocol.model import Report


def mapper(seconds=1.0, size=10**8, spills=0, emitted=10, shuffled=10, records=1000, **evidence):
    stats = {"input_bytes": size, "map_input_records": records, "spills": spills}
    stats |= {"map_output_records": emitted, "shuffle_records": shuffled}
    return Report(stats=stats, details=Evidence(1, seconds, **evidence).encode())


def reducer(pairs, seconds=1.0, keys=None, **evidence):
    keys = pairs if keys is None else keys
    stats = {"reduce_input_records": pairs, "reduce_input_groups": keys, "reduce_output_records": keys}
    return Report(stats=stats, details=Evidence(1, seconds, **evidence).encode())


MAPS = [mapper()] * 4
CASES = {
    "a slow worker": ([*MAPS, mapper(600)], [reducer(10**6)] * 4 + [reducer(10**6, 600)], []),
    "many equal archives, one slow": ([mapper(s, whole_file="a.gz") for s in (1, 1, 1, 600)], [], []),
    "one large archive": ([*MAPS, mapper(60, 10**10, whole_file="a.gz")], [], ["unsplittable"]),
    "a model for every task": ([mapper(3, setup_seconds=2)] * 100, [], ["slow-setup"]),
    "a model for every slot": ([mapper(30, setup_seconds=20)] * 4, [], []),
    "light work on many rows": ([mapper(2, records=10**6, row_by_row=True)] * 4, [], ["row-by-row"]),
    "heavy work on each row": ([mapper(60, records=10**6, row_by_row=True)] * 4, [], []),
    "many lines": ([mapper(2, records=10**6)] * 4, [], []),
    "a quick archive": ([mapper(2, whole_file="a.gz")], [], []),
    "a few spills in each of many maps": ([mapper(spills=4)] * 100, [reducer(10)], []),
    "many in each": ([mapper(spills=5)] * 100, [reducer(10)], ["spills"]),
    "an uneven but small shuffle": (MAPS, [reducer(99_999), reducer(0)], []),
    "small, but slow": (MAPS, [reducer(1000, 60), reducer(0)], ["skew"]),
    "four times the others": (MAPS, [reducer(400_000), *[reducer(100_000)] * 99], []),
    "more than that": (MAPS, [reducer(400_001), *[reducer(100_000)] * 99], ["skew"]),
    "even pairs, uneven bytes": (MAPS, [reducer(10, size=10**9), reducer(10, size=10**6)], ["skew"]),
    "one reducer by the job's wish": (MAPS, [reducer(10**7, 60, pinned=True, top_values=10**7)], []),
    "one reducer by default": (MAPS, [reducer(10**7, 60)], ["idle-slots"]),
    "one that more would not help": (MAPS, [reducer(10**7, 60, top_values=9 * 10**6)], ["hot-key"]),
    "empty reducers": (MAPS, [reducer(0)] * 4, []),
    "a lone empty one": (MAPS, [reducer(0, 60)], []),
    "keys that repeat only across maps": (
        [mapper(shuffled=10**5)] * 100,
        [reducer(10**7, keys=10**5, totals=True)],
        [],
    ),
    "a combiner that saves a little": (
        [mapper(emitted=10**6, shuffled=970_000, combines=True)] * 4,
        [reducer(3_880_000)],
        [],
    ),
}


@pytest.mark.parametrize(("maps", "reduces", "kinds"), CASES.values(), ids=CASES)
def test_findings(maps, reduces, kinds):
    assert [finding.kind for finding in diagnose(maps, reduces, slots=4).findings] == kinds


@pytest.mark.parametrize("slots", [0, 1])
def test_one_slot_is_never_idle(slots):
    assert diagnose([mapper(600, whole_file="a.gz")], [reducer(10**6, 600)], slots) == Diagnosis()


@pytest.mark.parametrize("details", [b"", b"\xc1", msgspec.msgpack.encode({"version": 2, "seconds": 600.0})])
def test_without_all_the_evidence_nothing_is_said(details):
    assert diagnose([mapper(spills=99), Report(details=details)], [], 4) == Diagnosis()
    assert diagnose([], [reducer(0)], 4) == Diagnosis()
