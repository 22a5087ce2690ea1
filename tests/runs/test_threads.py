"""Threads and re-entrant calls get the right values or a clear error, and never reach freed memory."""

import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from aiomr import DataError
from aiomr.formats.text import read_lines
from aiomr.runs import ClassTable
from aiomr.tasks.base_task import Calls

on_load = []  # Each is called once, in the middle of decoding a value.


def load(n):
    if on_load:
        on_load.pop()()
    time.sleep(0)  # Let another thread run.
    return n


class Loaded:
    def __init__(self, n):
        self.n = n

    def __reduce__(self):
        return load, (self.n,)


def in_four_threads(values):
    with ThreadPoolExecutor(4) as pool:
        return sorted(value for share in pool.map(list, [values] * 4) for value in share)


@pytest.mark.parametrize("make", [Loaded, lambda n: b"%08d" % n * 500], ids=["pickles", "many blocks"])
def test_four_threads_share_a_reducers_values(engine, make):
    runs = [engine.collect([(k, make(n)) for k in "ab" for n in range(i, 600, 3)])[0] for i in range(3)]
    expected = [n if make is Loaded else make(n) for n in range(600)]
    assert {key: in_four_threads(values) for key, values in engine.groups(runs)} == dict.fromkeys(
        "ab", expected
    )


def test_four_threads_share_a_combiners_values(engine):
    def combine(key, values):
        yield key, in_four_threads(values)

    assert engine.grouped([("k", Loaded(n)) for n in range(500)], combine=combine) == [("k", [[*range(500)]])]


@pytest.mark.parametrize("reentered", ["values", "groups"])
def test_a_value_that_reads_on_while_it_is_decoded_is_an_error(engine, reentered):
    groups = engine.groups(engine.collect([("k", Loaded(n)) for n in range(3)]))
    _, values = next(groups)
    on_load.append(lambda: next(values if reentered == "values" else groups))
    with pytest.raises(DataError, match="in the middle of a record"):
        list(values)


def test_a_thread_may_still_be_decoding_when_its_combiner_returns(engine):
    decoding, freed, read = threading.Event(), threading.Event(), []

    @dataclass(frozen=True)
    class Member:
        def __hash__(self):
            return load(0)

    def combine(key, values):
        on_load.append(lambda: (decoding.set(), freed.wait()))
        threads.append(threading.Thread(target=lambda: read.append(next(values))))
        threads[0].start()
        decoding.wait()

    threads = []
    engine.groups(engine.collect([("k", ({Member()}, "tail"))] * 2, combine=combine))  # Unmaps the table.
    freed.set()
    threads[0].join()
    assert read == [({Member()}, "tail")]


def test_a_combiner_cannot_call_its_collector(engine):
    collector = engine.collector(combine=lambda key, values: collector.close())
    collector.extend([("k", 1), ("k", 2)])
    with pytest.raises(DataError, match="in the middle of a record"):
        collector.finish()


def test_a_dict_that_shrinks_while_it_is_encoded_is_an_error(impl):
    @dataclass
    class Point:
        x: int

    class Meddling(ClassTable):
        def describe(self, cls):
            value.clear()
            return super().describe(cls)

    value = {"a": Point(1), "b": 2}
    with pytest.raises(RuntimeError, match="changed size"):
        impl.encode_value(value, Meddling())


def test_a_second_caller_of_a_reader_or_a_hook_is_refused():
    class Reentrant(io.BytesIO):
        def read(self, size=-1):
            return next(lines)

        readinto = read

    lines = read_lines(Reentrant(), 0, 4, "utf-8", "strict")
    pairs = iter(Calls("map", lambda *_: [next(pairs)], [(0, 0), (1, 1)]))
    for iterator in lines, pairs:
        with pytest.raises(ValueError, match="already executing"):
            next(iterator)


def test_values_cannot_be_made_by_hand(engine):
    _, values = next(engine.groups(engine.collect([("k", 1)])))
    with pytest.raises(TypeError):
        type(values)()
