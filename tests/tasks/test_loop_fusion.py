"""A hook with its loop inside does just what calling it on each record does."""

import random
import runpy
import textwrap
import traceback
import warnings
from itertools import chain, starmap

import pytest

from aiomr.tasks.loop_fusion import fuse_loop

RECORDS = [(key, f"line {key}") for key in range(6)]

PRELUDE = """
import math, sys
from contextlib import suppress
log, x = [], "global"

class Noted:
    def __init__(self, name): self.name = name; log.append(("made", name))
    def __del__(self): log.append(("freed", self.name))
    def __repr__(self): return f"Noted({self.name})"

class Base:
    def map(self, key, line): yield "base", key

def make(outer):
    class Job(Base):
        __private = "mangled"
        def __repr__(self): return "the job"
        def map(self, key, line):
"""


@pytest.fixture
def load(tmp_path):
    def load(body):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.py"
        path.write_text(f"{PRELUDE}{textwrap.indent(body, ' ' * 12)}\n    return Job()\n")
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            return runpy.run_path(str(path))["make"]("closed over").map

    return load


def on_each(hook):
    return lambda records: chain.from_iterable(starmap(hook, records))


class Sink:
    """Logs a pair just as `happenings` logs one that is yielded."""

    def __init__(self, log):
        self.log, self.added = log, 0

    def add(self, key, value):
        self.added += 1
        self.log.append(repr((key, value)))

    def add_fields(self, first, second, value):
        self.add((first, second), value)

    def add_item(self, key, name, number):
        self.add(key, {name: number})


def happenings(hook, loop):
    """Pairs, objects made and freed, and the error with its line, in order."""
    log = hook.__globals__["log"]
    try:
        for pair in loop(iter(RECORDS)):
            log.append(repr(pair))
            del pair
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.name == "map"]
        return [*log, repr(error), lines]
    return list(log)


@pytest.mark.parametrize(
    "body",
    [
        "if key == 0:\n    word = line\nyield key, word",
        "try:\n    yield key, word\nexcept NameError:\n    word = line\n    yield key, 'unset'",
        "if key % 2:\n    return\nyield key, line",
        "yield key, line\nreturn log.append('returned')",
        "try:\n    return\nfinally:\n    yield key, 'finally'",
        "first = Noted(1)\nsecond = Noted(1)\nyield key, line",
        "line = Noted(1)\nyield key, line",
        "yield key, self\nself = None",
        "del key, line\nyield 1, 2",
        "yield from super().map(key, line)",
        "__hidden = self.__private\nyield __hidden, outer",
        "nonlocal outer\nouter += '!'\nyield key, outer",
        "global x\nx += '!'\nyield key, x",
        "def twice(n):\n    return 2 * n\nyield twice(key), math.sqrt(key)",
        "yield key, [word for word in line.split()]",
        "yield key, next(iter(()))",
        "yield (Noted(1), log.append(2)), log.append(3)",
        "yield (key, line, 3), 4\nyield (*line[:2], key), 5\nyield *line[:1], key",
        "yield key, {line: 1}\nyield key, {**{1: 2}}\nyield key, {}",
        "sent = yield key, line\nyield key, sent",
        "def inner():\n    yield 1, 2\nyield key, list(inner())",
        "yield (key, (yield 1, 2)), (yield 3, 4)",
    ],
)
@pytest.mark.parametrize("has_sink", [False, True])
def test_it_does_the_same(load, body, has_sink):
    plain, hook = load(body), load(body)
    sink = Sink(hook.__globals__["log"]) if has_sink else None
    assert happenings(hook, fuse_loop(hook, sink)) == happenings(plain, on_each(plain))


@pytest.mark.parametrize(
    ("body", "added"),
    [
        ("yield key, line\nyield (key, 1), line", 12),
        ("pair = key, line\nyield pair", 0),
        ("try:\n    yield key, line\nexcept Exception:\n    pass", 0),
        ("with suppress(Exception):\n    yield key, line", 0),
    ],
)
def test_pairs_go_to_the_sink_unless_the_hook_could_catch_its_errors(load, body, added):
    sink = Sink([])
    yielded = list(fuse_loop(load(body), sink)(iter(RECORDS)))
    assert (sink.added, len(yielded)) == (added, 0 if added else len(RECORDS))


def test_a_comprehension_does_not_hide_a_global(load):
    hook = load("yield [x for x in range(2)], x")
    assert set(happenings(hook, fuse_loop(hook) or on_each(hook))) == {"([0, 1], 'global')"}


@pytest.mark.parametrize(
    "body",
    [
        "return [(key, line)]",
        "yield key, lambda: line",
        "for word in line:\n    return\nyield key, line",
        "yield key, sorted(locals())",
    ],
)
def test_a_hook_that_a_loop_might_change_gets_none(load, body):
    assert fuse_loop(load(body)) is None


@pytest.mark.parametrize("edit", [("1.5", "2.5"), ("def map", "def other"), ("yield", "yield yield (")])
def test_a_file_that_has_changed_is_not_used(load, tmp_path, edit):
    hook = load("yield key, 1.5")
    [file] = tmp_path.iterdir()
    file.write_text(file.read_text().replace(*edit))
    assert fuse_loop(hook) is None


SIMPLE = [
    *("{a} = key", "{a} = Noted(key)", "{a} = {b}", "del {a}", "yield key, {a}", "yield key, {n}"),
    *("return", "return log.append({n})", "raise ValueError({n})", "yield from [(key, {n})] * 2"),
    "log.append(repr(sys.exception()))",
]
COMPOUND = [
    "if key % {n}:\n{one}",
    "if key > {n}:\n{one}\nelse:\n{other}",
    "for {a} in range({n}):\n{one}\n    if key > 2: break\nelse:\n{other}",
    "try:\n{one}\nexcept Exception as {a}:\n{other}",
    "try:\n{one}\nfinally:\n{other}",
    "with suppress(Exception):\n{one}",
    "match key:\n  case {n}:\n{one}\n  case {a}:\n{other}",
]


def random_block(rng, depth):
    def statement():
        form = rng.choice(COMPOUND if depth and rng.random() < 0.6 else SIMPLE)
        blocks = (textwrap.indent(random_block(rng, depth - 1), "    ") if depth else "" for _ in range(2))
        one, other = blocks
        return form.format(
            a=rng.choice("abc"), b=rng.choice("abc"), n=rng.randint(1, 4), one=one, other=other
        )

    return "\n".join(statement() for _ in range(rng.randint(1, 3)))


@pytest.mark.parametrize("has_sink", [False, True])
def test_random_hooks_do_the_same(load, has_sink):
    compared = 0
    for seed in range(400):
        block = textwrap.indent(random_block(random.Random(seed), 2), "    ")
        body = f"if key < 0:\n    a = b = c = yield\nwith suppress(NameError):\n{block}"
        if has_sink:  # which a `with` would keep from being used
            body = f"a = b = c = None\nif key < 0:\n    yield\nelse:\n{block}"
        plain, hook = load(body), load(body)
        if loop := fuse_loop(hook, Sink(hook.__globals__["log"]) if has_sink else None):
            assert happenings(hook, loop) == happenings(plain, on_each(plain)), body
            compared += 1
    assert compared > 250
