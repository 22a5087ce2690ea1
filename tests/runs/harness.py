"""Run a shuffle in this process, on either the compiled modules or their twins."""

import importlib
import itertools
from functools import cache
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from aiomr.runs import Collector, Partitioning, read_index
from aiomr.twins import compiled

LARGE = 64 << 20
NAMES = {
    "keys": ["encode_key", "decode_key", "route"],
    "values": ["encode_value", "decode_value"],
    "records": ["merge_into"],
    "buffer": ["Buffer"],
    "groups": ["Groups"],
}


def examples(n):
    return settings(
        max_examples=n,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


@cache
def implementation(kind):
    if kind == "compiled" and not compiled("aiomr.runs._buffer"):
        pytest.skip("the compiled modules are not in use")
    prefix = "aiomr.runs._" if kind == "compiled" else "aiomr.runs."
    found = {n: getattr(importlib.import_module(prefix + m), n) for m, names in NAMES.items() for n in names}
    return SimpleNamespace(**found)


class Harness:
    _numbers = itertools.count()

    def __init__(self, impl, directory):
        self.impl = impl
        self.directory = directory
        self.scratch = directory / "scratch"
        self.scratch.mkdir(exist_ok=True)

    def collector(self, partitioning=None, combine=None, budget=LARGE, always_combine=False):
        self.path = self.directory / f"{next(self._numbers)}.run"
        with mock.patch("aiomr.runs.collector.Buffer", self.impl.Buffer):
            collector = Collector(
                self.path, partitioning or Partitioning(1), combine, budget, self.scratch, always_combine
            )
        return collector

    def collect(self, pairs, *args, **options):
        """One map attempt. Returns its runs, and leaves its summary in `collected`."""
        collector = self.collector(*args, **options)
        collector.extend(iter(pairs))
        with mock.patch("aiomr.runs.collector.merge_into", self.impl.merge_into):
            self.collected = collector.finish()
        return read_index(self.path)

    def groups(self, runs, partitioning=None, budget=LARGE):
        return self.impl.Groups(runs, partitioning or Partitioning(1), budget, self.scratch)

    def partitions(self, splits, partitioning, combine=None, budget=LARGE, **options):
        """Each reducer's list of (key, list of values)."""
        maps = [self.collect(split, partitioning, combine, budget, **options) for split in splits]
        return [
            [(k, list(v)) for k, v in self.groups(runs, partitioning, budget)]
            for runs in zip(*maps, strict=True)
        ]

    def grouped(self, *splits, combine=None, budget=LARGE, reducers=1, always_combine=False, **partitioning):
        parts = self.partitions(
            splits, Partitioning(reducers, **partitioning), combine, budget, always_combine=always_combine
        )
        return [group for part in parts for group in part]


def same(a, b):
    """Equal, with the same types and order throughout, and with NaN equal to itself."""
    assert repr(a) == repr(b)
