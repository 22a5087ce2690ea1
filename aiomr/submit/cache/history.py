"""The latest plans of the jobs of one name, so that the next can cut its work in the same way.

No result depends on it: a plan that is lost only means that some work may be done again.
"""

import threading
import time

import msgspec
from msgspec import Struct

from aiomr.submit.cache.fingerprint import digest_of
from aiomr.submit.cache.job_definition import Fingerprints
from aiomr.tasks.cache_entries import UNUSABLE, CacheFolder, entry_name
from aiomr.units import MiB

HISTORY_FILE = "plans"
MAX_PLANS = 256
MAX_SIZE = 16 * MiB  # of all the plans but the latest

_lock = threading.Lock()  # so that one process's jobs do not drop each other's plans


def file_fingerprint(stem: str, size: int) -> str:
    return digest_of(stem, size)


class Cut(Struct, frozen=True, array_like=True):
    """How one file is divided among map tasks, or which whole files one map task has."""

    files: list[str]  # their fingerprints
    ranges: list[tuple[int, int]] = []  # of bytes; empty for whole files
    first_records: list[int] = []  # the number of each range's first record, if it is cut by records
    keys: list[str] = []  # of the tasks
    stem: str = ""  # of its one file, if its ranges can be kept after an append
    sizes: list[int] = []  # for each range of such a file, the file's size when the range was cut


class Plan(Struct, frozen=True):
    id: str  # a fingerprint of all that the job depends on
    time: float
    maps: Fingerprints
    reduces: Fingerprints
    codes: dict[str, list[str]]  # as in `CacheKeys`
    class_ids: list[str]
    names: list[str]  # a short fingerprint of each input file's name
    cuts: list[Cut]
    split_size: int | None
    reducers: int
    key_cuts: list[bytes] | None  # for `total_order`
    sized_for: int  # the input's size when those two were chosen
    reduce_keys: list[str]

    def files(self) -> set[str]:
        return {file for cut in self.cuts for file in cut.files}

    def identities(self) -> set[str]:
        """Like `files`, but a file that may grow is given by its stem."""
        return {file for cut in self.cuts for file in ([cut.stem] if cut.stem else cut.files)}

    def entries(self) -> list[str]:
        keys = {"map": [key for cut in self.cuts for key in cut.keys], "reduce": self.reduce_keys}
        return [entry_name(code, key) for kind in keys for code in self.codes[kind] for key in keys[kind]]


class _History(Struct):
    plans: list[Plan]


def read_plans(folder: CacheFolder) -> list[Plan]:
    """The latest comes first."""
    try:
        with folder.reading(HISTORY_FILE) as (record, _):
            return msgspec.msgpack.decode(record, type=_History).plans
    except (*UNUSABLE, msgspec.DecodeError):
        return []


def add_plan(folder: CacheFolder, plan: Plan) -> None:
    with _lock:
        plans, size = [msgspec.structs.replace(plan, time=time.time())], 0
        for earlier in read_plans(folder):
            size += len(msgspec.msgpack.encode(earlier))
            if earlier.id != plan.id and len(plans) < MAX_PLANS and size <= MAX_SIZE:
                plans.append(earlier)
        folder.write(HISTORY_FILE, lambda _: _History(plans))
