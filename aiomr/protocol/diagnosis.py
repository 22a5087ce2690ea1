"""Attempts' measurements and a job's diagnosis. The journal stores both: add fields, and rename nothing."""

from typing import Literal

import msgspec
from msgspec import Struct

Routing = Literal["hash", "partition_by", "group_by", "partition", "total_order"]  # what picks a reducer
FindingKind = Literal[
    "hot-key", "skew", "no-combiner", "useless-combiner", "spills", "unsplittable", "idle-slots",
    "row-by-row", "slow-setup",
]  # fmt: skip


class FunctionTime(Struct, frozen=True, array_like=True):
    """One of the user's functions, or a library's function as they called it."""

    name: str
    file: str
    line: int
    calls: int  # a generator counts each time that it resumes
    own: float  # seconds, without the Python functions that it called
    total: float


class Evidence(Struct, frozen=True, omit_defaults=True):
    """What an attempt measured beyond its stats. It travels as `Report.details`."""

    version: Literal[1]
    seconds: float
    profile: list[FunctionTime] | None = None  # None unless one was asked for

    # Set by maps:
    combines: bool = False
    budget: int = 0
    whole_file: str = ""  # a file that cannot be split, and that made up most of the split
    compressed: bool = False  # that file cannot be split because it is compressed
    setup_seconds: float = 0.0  # of a `map_setup` that yielded nothing
    row_by_row: bool = False  # a plain `map` on inputs that hold columns

    # Set by reducers:
    size: int = 0  # of its runs, in bytes
    top_key: str = ""  # the repr of the key with the most values
    top_values: int = 0
    routing: Routing = "hash"
    pinned: bool = False  # the job sets `reducers`
    totals: bool = False  # it reduces unordered values to numbers, so a combiner may apply

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


class Finding(Struct, frozen=True):
    kind: FindingKind
    message: str
    hint: str  # what to change


class Diagnosis(Struct, frozen=True, omit_defaults=True):
    findings: list[Finding] = []
    profile: list[FunctionTime] = []  # the costliest first
    task_seconds: float = 0.0  # of all the accepted attempts together; given with a profile


_decode = msgspec.msgpack.Decoder(Evidence).decode


def read_evidence(details: bytes) -> Evidence | None:
    """None for an attempt that gave none, or gave it in another version."""
    try:
        return _decode(details) if details else None
    except msgspec.DecodeError:
        return None
