"""The compiled readers and writers against their twins, and both against independent answers."""

import io
import random
import re
import struct
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiomr import CSV
from aiomr.errors import DataError
from aiomr.formats import batches, rows, scan
from aiomr.formats.base import MAX_RECORD
from aiomr.formats.streams import generated
from aiomr.job import Desc
from aiomr.runs import ClassTable, Corrupt

_scan = pytest.importorskip("aiomr.formats._scan")
_rows = pytest.importorskip("aiomr.formats._rows")

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)

PARTS = [b"\n", b"\r", b"\r\n", b"\t", b"a", b"word", "é漢".encode(), b"\xef\xbb\xbf", b"x" * 4093]


class Trickle(io.BytesIO):
    """Hands over a few bytes at a time, so that every boundary falls between two reads."""

    def readinto(self, buffer):
        return super().readinto(buffer[: 1 + self.tell() % 3])


def outcome(function, *arguments):
    try:
        return list(function(*arguments))
    except DataError as error:
        return str(error)


def written(function, pairs, errors="strict"):
    file = io.BytesIO()
    try:
        function(file, iter(pairs), errors)
    except DataError as error:
        return str(error)
    return file.getvalue()


def test_readers_agree():
    draw = random.Random(1)
    for _ in range(2000):
        data = b"".join(draw.choices([*PARTS, b"\xff"], k=draw.randrange(10)))
        start = draw.choice([0, 1, draw.randint(0, len(data))])
        options = start, draw.randint(start, len(data) + 2), draw.choice(["utf-8", "utf-8", "cp1252"])
        errors, kind = draw.choice(["strict", "replace", "ignore"]), draw.choice([io.BytesIO, Trickle])
        for name, *extra in [("read_lines",), ("read_lines", True), ("read_fields",)]:
            expected = outcome(getattr(scan, name), io.BytesIO(data), *options, errors, *extra)
            assert outcome(getattr(_scan, name), kind(data), *options, errors, *extra) == expected


@pytest.mark.parametrize("module", [scan, _scan])
def test_lines_of_a_large_file_match_a_regular_expression(module):
    data = (
        b"a" + b"".join(random.Random(2).choices([*PARTS, b"y" * 300_000], [99] * 8 + [9, 1], k=9000)) + b"\n"
    )
    expected = [(line.start(), line[1].decode()) for line in re.finditer(rb"([^\r\n]*)(?:\r\n|\r|\n)", data)]
    for size in (len(data), 100_003):
        splits = [(io.BytesIO(data), at, at + size, "utf-8", "strict") for at in range(0, len(data), size)]
        assert [line for split in splits for line in module.read_lines(*split)] == expected


@pytest.mark.parametrize("module", [scan, _scan])
def test_an_endless_line_is_refused(module):
    endless = generated(lambda: iter(lambda: b"x" * (1 << 20), None), "endless.txt")
    with pytest.raises(DataError, match=r"endless\.txt, byte 0: the line is over the limit of 64 MiB"):
        next(module.read_lines(endless, 0, sys.maxsize, "utf-8", "strict"))
    assert endless.tell() < 1.2 * MAX_RECORD


def test_a_small_split_reads_little():
    file = io.BytesIO(b"line\n" * 100_000)
    assert len(list(_scan.read_lines(file, 1000, 1100, "utf-8", "strict"))) == 20
    assert file.tell() < 10_000


texts = st.text(st.sampled_from("ab \t\n\r\\\0\x0b\x0e]é😀\udc80"), max_size=30) | st.text(
    "abc\\", min_size=8
)
scalars = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), texts, st.binary(), st.dates(), st.just({1})
)
fields = st.recursive(
    scalars, lambda inner: st.lists(inner).map(tuple) | st.lists(inner) | inner.map(Desc), max_leaves=6
)


@seeded
@given(st.lists(st.tuples(fields, fields), max_size=3), st.sampled_from(["strict", "surrogateescape"]))
def test_tsv_writers_agree(pairs, errors):
    assert written(_rows.write_tsv, pairs, errors) == written(rows.write_tsv, pairs, errors)


@seeded
@given(st.lists(st.tuples(st.none(), scalars), max_size=3), st.sampled_from(["strict", "backslashreplace"]))
def test_line_writers_agree(pairs, errors):
    assert written(_rows.write_lines, pairs, errors) == written(rows.write_lines, pairs, errors)


@seeded
@given(st.lists(st.tuples(fields, fields | st.just("null")), max_size=3), st.booleans())
def test_json_writers_agree(pairs, keys):
    assert written(_rows.write_json, pairs, keys) == written(rows.write_json, pairs, keys)


cells = scalars | st.text('a1=-,;" \t|', max_size=4)
records = st.fixed_dictionaries({"a": cells, "b": cells}) | st.dictionaries(st.sampled_from("abc"), cells)


@seeded
@given(
    st.lists(st.tuples(cells | fields, records), max_size=3)
    | st.lists(st.tuples(fields, fields), max_size=3),
    st.builds(
        CSV,
        delimiter=st.sampled_from(",;\t:"),
        keys=st.booleans(),
        escape=st.sampled_from([None, "\\"]),
        escape_formulas=st.booleans(),
    ),
)
def test_csv_writers_agree(pairs, format):
    outcomes = []
    for module in rows, _rows:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("aiomr.formats.csv.write_csv", module.write_csv)
            outcomes.append(written(lambda file, pairs, _: format.write(file, pairs), pairs))
    assert outcomes[0] == outcomes[1]


@seeded
@given(st.lists(st.tuples(fields, fields), max_size=3), st.sampled_from([1, 1, 1, 400]))
def test_records_batches_agree(pairs, padding):
    _batches = pytest.importorskip("aiomr.formats._batches")
    pairs = [*pairs, (None, bytes(200))] * (1 if len(pairs) > 1 else padding)
    classes, ours, theirs = ClassTable(), iter(pairs), iter(pairs)
    found = []
    while payload := batches.pack(ours, classes)[0]:
        assert _batches.pack(theirs, classes) == (payload, None)
        found += _batches.unpack(payload, classes)
        for module in (batches, _batches):
            with pytest.raises(Corrupt):
                module.unpack(payload[:-1], classes)
    assert _batches.pack(theirs, classes) == (b"", None)
    assert repr(found) == repr(pairs)


def test_writers_agree_across_flushes():
    pairs = [(n, "\\" * (n * n % 1000 if n % 500 else 400_000)) for n in range(2000)]
    assert written(_rows.write_tsv, pairs) == written(rows.write_tsv, pairs)
    assert written(_rows.write_lines, pairs) == written(rows.write_lines, pairs)


@pytest.mark.parametrize("module", [rows, _rows])
def test_deep_tuples_are_refused(module):
    key = ()
    for _ in range(101):
        key = (key,)
    assert "nested more than 100 deep" in written(module.write_tsv, [(key, 1)])


def test_floats_are_written_as_repr_writes_them():
    draw = random.Random(3)
    patterns = [draw.getrandbits(64) for _ in range(50_000)]
    patterns += [((exponent << 52) + step) % 2**64 for exponent in range(2049) for step in range(-2, 3)]
    numbers = [struct.unpack("d", struct.pack("Q", bits))[0] for bits in patterns]
    numbers += [float(f"{digits}e{power}") for digits in (1, 2, 5, 9, 123) for power in range(-325, 309)]
    numbers += [a / b for a in range(1, 100) for b in range(1, 200)]
    numbers += [draw.getrandbits(53) / 2 ** draw.randrange(8) for _ in range(10_000)]
    assert written(_rows.write_tsv, [(n, None) for n in numbers]).decode().split() == list(map(repr, numbers))


def test_no_references_leak():
    def work():
        data = written(_rows.write_tsv, [((f"é{n}", n, None), (n / 7, [n], 2**70 + n)) for n in range(2000)])
        written(_rows.write_lines, _scan.read_lines(io.BytesIO(data), 0, len(data), "utf-8", "strict"))
        written(_rows.write_tsv, _scan.read_fields(io.BytesIO(data), 0, len(data), "utf-8", "strict"))
        return sys.getallocatedblocks()

    before = work()
    assert max(work() for _ in range(5)) - before < 2000
