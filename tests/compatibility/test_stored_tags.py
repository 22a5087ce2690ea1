"""One value of each stored type, as format version 1 spells it. Add to these, and change none."""

from typing import get_args

import msgspec
import pytest

from aiomr.dfs.namespace.records import NamespaceRecord
from aiomr.protocol.diagnosis import Evidence
from aiomr.protocol.journal_entries import JournalEntry
from aiomr.protocol.model import JobStatus
from tests.compatibility.surface import differences

JOB, FILE = "0123456789ab", "f" + "0" * 24
ATTEMPT = [JOB, "map", 2, 1]
PLAN = {
    "id": JOB,
    "name": "Count",
    "split_sizes": [5],
    "reducers": 1,
    "output": "/out",
    "client": "c",
    "split_places": [["w0"]],
    "speculation": False,
    "task_timeout": 9.0,
    "skip_bad_records": 3,
}
REPORT = {"counters": {"n": 1}, "stats": {"spills": 2}, "digest": "d", "receipt": b"r", "details": b"e"}
CAUSES = "error", "fatal", "crash", "timeout", "worker", "unreachable", "bad-run", "killed"
FINDINGS = "hot-key", "skew", "no-combiner", "useless-combiner", "spills", "unsplittable", "idle-slots"
PROFILE = [["map", "job.py", 3, 10, 0.5, 0.75]]
DESCRIPTION = {
    "inputs": ["a"],
    "input_count": 2,
    "parameters": {"n": "3"},
    "destination": "temporary",
    "cache_misses": "new: a",
    "file": "/flow.py",
}
PHASE = {"tasks": 4, "done": 2, "running": 1, "fraction": 0.5}


def ended(verdict, **fields):
    return {"type": "ended", "attempt": ATTEMPT, "verdict": verdict, **fields}


ENTRIES = [
    {"type": "submitted", "plan": PLAN},
    {"type": "submitted", "plan": PLAN | {"checked_workers": ["w0"]}},
    *(
        {"type": "started", "attempt": [JOB, kind, 0, 1], "worker": "w0", "backup": True, "local": True}
        for kind in ("map", "reduce", "publish", "discard")
    ),
    ended("accepted", report={"type": "Report", **REPORT}),
    *(
        ended("failed", failure={"type": "Failure", "cause": cause, "message": "m", "sources": [ATTEMPT]})
        for cause in CAUSES
    ),
    *(ended("lost", charge=charge) for charge in ("attempt", "death", "retry")),
    *(ended(verdict, reason="why") for verdict in ("outrun", "killed", "declined")),
    {"type": "spoilt", "attempt": ATTEMPT, "message": "m"},
    {"type": "epoch", "job": JOB, "epoch": 1},
    *({"type": "stopped", "job": JOB, "state": state, "error": "e"} for state in ("failed", "cancelled")),
    # Those of version 2:
    {"type": "submitted", "plan": PLAN | {"is_workflow": True, "description": DESCRIPTION}},
    {"type": "submitted", "plan": PLAN | {"workflow": JOB, "main_attempt": 1}},
    {"type": "started", "attempt": [JOB, "main", 0, 1], "worker": "w0"},
    {"type": "stopped", "job": JOB, "state": "succeeded", "error": ""},
    {"type": "step", "job": JOB, "stats": {"steps": 1}},
    # Those of version 3:
    {"type": "submitted", "plan": PLAN | {"owner": ["a", ["b"]]}},
]
RECORDS = [
    {"type": "cluster", "id": "0" * 24},
    {"type": "directory", "id": "d", "parent": "", "name": "in"},
    {"type": "upload", "id": FILE},
    {"type": "file", "id": FILE, "parent": "d", "name": "a", "size": 5, "chunk_size": 4096, "written": 1.5},
    {"type": "condemned", "id": FILE},
    {"type": "answered", "id": "token"},
    {"type": "member", "id": "identity@host"},
    # Those of the journal's version 3:
    {"type": "cluster", "id": "0" * 24, "generation": "1f"},
    {
        "type": "directory",
        "id": "",
        "parent": "",
        "name": "",
        "access": {"mode": 0o1777, "owner": "a", "group": "b"},
    },
    {"type": "condemned", "id": f"m{FILE[1:]}.0.5.a", "was_committed": True},
    {
        "type": "extent",
        "id": FILE,
        "file": FILE,
        "offset": 5,
        "size": 2,
        "chunk_size": 9,
        "written": 1.5,
        "generation": "0",
    },
]
STATUSES = [
    {
        "id": JOB,
        "name": "Count",
        "state": state,
        "maps": PHASE,
        "reduces": PHASE,
        "counters": {"n": 1.5},
        "stats": {"spills": 2},
        "waiting_for": "a worker",
        "error": "e",
        "diagnosis": {
            "findings": [{"kind": kind, "message": "m", "hint": "h"} for kind in FINDINGS],
            "profile": PROFILE,
            "task_seconds": 1.0,
        },
    }
    for state in ("running", "succeeded", "failed", "cancelled")
]
EVIDENCE = [
    {
        "version": 1,
        "seconds": 1.0,
        "profile": PROFILE,
        "combines": True,
        "budget": 9,
        "whole_file": "a.gz",
        "compressed": True,
        "size": 7,
        "top_key": "'a'",
        "top_values": 3,
        "routing": routing,
        "pinned": True,
        "totals": True,
    }
    for routing in ("partition_by", "group_by", "partition", "total_order")
]


@pytest.mark.parametrize(
    ("kind", "values"),
    [(JournalEntry, ENTRIES), (NamespaceRecord, RECORDS), (JobStatus, STATUSES), (Evidence, EVIDENCE)],
)
def test_each_value_is_read_and_written_again_under_the_same_names(kind, values):
    for stored in values:
        decoded = msgspec.msgpack.decode(msgspec.msgpack.encode(stored), type=kind)
        assert differences(stored, msgspec.msgpack.decode(msgspec.msgpack.encode(decoded))) == []


@pytest.mark.parametrize(("union", "values"), [(JournalEntry, ENTRIES), (NamespaceRecord, RECORDS)])
def test_every_stored_tag_has_a_value_here(union, values):
    assert {kind.__struct_config__.tag for kind in get_args(union)} == {value["type"] for value in values}
