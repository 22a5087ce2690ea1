"""The compiled line protocol against its twin, and lines against Python's own."""

import io
import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiomr.runs import encode_key
from aiomr.streaming import fields, protocol
from aiomr.streaming.lines import LineBlocks, WholeLines

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def joined(*parts, **sizes):
    return st.lists(st.sampled_from(parts), **sizes).map(b"".join)


PARTS = b"\t", b".", b"..", b"a", b"-", b"0", b"17", b"\0", b"\xff", "é".encode()
texts = joined(*PARTS)
blocks = st.lists(texts).map(lambda lines: b"".join(line + b"\n" for line in lines))
separators = joined(*PARTS, min_size=1, max_size=2)
files = joined(b"\n", b"\r", b"\r\n", b"a", b"\xff\x85", b"\x0b")


@pytest.fixture(scope="module")
def compiled():
    return pytest.importorskip("aiomr.streaming._protocol")


@seeded
@given(blocks, separators, st.integers(1, 4), texts)
def test_twins_cut_lines_alike(compiled, block, separator, key_fields, joiner):
    cut = block, separator, key_fields
    assert compiled.split_lines(*cut) == protocol.split_lines(*cut)
    assert compiled.rejoin_lines(*cut, joiner) == protocol.rejoin_lines(*cut, joiner)


@seeded
@given(texts, texts, texts, st.lists(texts), st.integers(0, 60))
def test_twins_add_lines_alike(compiled, start, key, joiner, values, limit):
    def outcome(twin):
        block, rest = bytearray(start), iter(values)
        return twin.add_lines(block, key, joiner, rest, limit), block, list(rest)

    assert outcome(compiled) == outcome(protocol)


@seeded
@given(st.binary(), st.integers(0, 2**31 - 1))
def test_twins_hash_alike(compiled, data, state):
    assert compiled.java_hash(data, state) == protocol.java_hash(data, state)


def test_twins_read_key_fields_alike():
    compiled, rng = pytest.importorskip("aiomr.streaming._fields"), random.Random(0)
    for _ in range(20_000):
        key, separator = (b"".join(rng.choices(PARTS, k=k)) for k in (rng.randrange(14), rng.randint(1, 2)))
        bounds = (1, 3), (1, 3), (0, 4), (0, 3), (0, 1), (0, 1)
        spans = [fields.Span(*(rng.randint(*pair) for pair in bounds)) for _ in range(rng.randrange(4))]
        case = key, separator, spans
        assert compiled.hash_spans(*case) == fields.hash_spans(*case), case
        assert encode_key(compiled.rank_spans(*case)) == encode_key(fields.rank_spans(*case)), case


def as_block(data):
    return b"".join(line + b"\n" for line in data.splitlines())


@seeded
@given(st.lists(files.filter(bool)))
def test_lines_do_not_depend_on_how_the_bytes_arrive(portions):
    lines = WholeLines("A test")
    assert b"".join(map(lines.add, [*portions, b""])) == as_block(b"".join(portions))


@seeded
@given(files, st.booleans(), st.lists(st.integers(0, 30)))
def test_each_line_is_in_one_piece(text, marked, cuts):
    data = b"\xef\xbb\xbf" * marked + text
    edges = sorted({0, len(data), *(cut for cut in cuts if cut < len(data))})
    pieces = [LineBlocks().read(io.BytesIO(data), *span) for span in pairwise(edges)]
    assert b"".join(block for piece in pieces for _, block in piece) == as_block(text)
