import bz2
import gzip
import io
import lzma
import pickle
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from aiomr.errors import DataError, UsageError
from aiomr.formats import (
    CSV,
    TSV,
    FixedRecords,
    InputFormat,
    JSONLines,
    Lines,
    Parquet,
    Records,
    WholeFiles,
    keys_are_offsets,
    read_records,
    with_encoding,
)
from aiomr.formats.streams import position_in
from tests.formats.helpers import read, read_every_way, refusal, values, write

COMPRESSORS = {
    "a.gz": gzip.compress,
    "a.BZ2": bz2.compress,
    "a.txt.xz": lambda data: lzma.compress(data, preset=0),
    "a.Zst": zstandard.ZstdCompressor(write_checksum=True).compress,
}
each_compressor = pytest.mark.parametrize(("name", "compress"), COMPRESSORS.items(), ids=list(COMPRESSORS))


@each_compressor
def test_every_member_is_read(name, compress):
    data = compress(b"one\ntw") + compress(b"") + compress(b"o\nthree") + bytes(4)
    assert read(Lines(), data, name, split_size=1) == [(0, "one"), (4, "two"), (8, "three")]
    assert read(Lines(), b"", name) == read(WholeFiles(), b"", name) == []


@each_compressor
def test_a_large_compressed_file(name, compress):
    lines = [random.Random(n).randbytes(20).hex() * (n % 50) for n in range(1000)]
    assert values(read(Lines(), compress("\n".join(lines).encode()), name)) == lines


@each_compressor
def test_every_cut_is_an_error(name, compress):
    first, second = compress(b"one\n"), compress(b"two\n")
    for size in range(1, len(second)):
        assert "cut short" in refusal(Lines(), second[:size], name)
        assert "cut short" in refusal(Lines(), first + second[:size], name)


@each_compressor
def test_damage_is_an_error(name, compress):
    whole = compress(b"one\n")
    for data in (
        b"this is not compressed\n",
        bytes(99),
        whole + b"X" + whole[1:],
        whole.replace(whole[-6:], b"X" * 6),
    ):
        assert "not valid" in refusal(Lines(), data, name)


@each_compressor
def test_a_missing_ending_is_named(name, compress):
    assert name[name.rindex(".") :].lower() in refusal(Lines(), compress(b"text"), "plain")


def test_highly_compressed_data_is_expanded_a_little_at_a_time():
    data = zstandard.compress(b"line\n" * (1 << 20)) * 400
    tracemalloc.start()
    try:
        assert next(read_records(Lines(), io.BytesIO(data), "a.zst", len(data), 0, len(data))) == (0, "line")
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def test_every_format_can_be_compressed():
    assert values(read(CSV(encoding="utf-16"), gzip.compress("a,b\n1,2".encode("utf-16")), "x.gz")) == [
        {"a": "1", "b": "2"}
    ]
    assert read(Records(), gzip.compress(write(Records(), [(1, 2)])), "x.gz") == [(1, 2)]
    assert read(FixedRecords(2), gzip.compress(b"abcd"), "x.gz") == [(0, b"ab"), (2, b"cd")]
    assert read(WholeFiles(), gzip.compress(b"abcd"), "x.gz") == [("x.gz", b"abcd")]


@pytest.mark.parametrize("name", ["a.txt", "a.bz2"])
def test_a_failing_disk_is_not_blamed_on_the_data(name):
    class Failing(io.BytesIO):
        def readinto(self, buffer):
            raise OSError(5, "Input/output error")

    with pytest.raises(OSError, match="Input/output"):
        list(read_records(Lines(), Failing(), name, 10, 0, 10))


class Probe(InputFormat):
    def read(self, file, start, end):
        return [((file.name, file.tell(), start, end), (file.read(end - start), file.seek(0, io.SEEK_END)))]


class SplitProbe(Probe):
    splittable = True


def test_what_a_users_format_is_given():
    assert read(Probe(), b"abc", "d e.bin", 1) == [(("d e.bin", 0, 0, 3), (b"abc", 3))]
    assert read(SplitProbe(), gzip.compress(b"abc"), "x.gz", 1) == [(("x.gz", 0, 0, 3), (b"abc", 3))]
    assert read(SplitProbe(), b"abc", "x", 2) == [(("x", 0, 0, 2), (b"ab", 3)), (("x", 2, 2, 3), (b"c", 3))]


def test_an_unsplittable_file_belongs_to_its_first_piece():
    pieces = [list(read_records(WholeFiles(), io.BytesIO(b"abc"), "x", 3, at, at + 1)) for at in range(3)]
    assert pieces == [[("x", b"abc")], [], []]
    assert read(WholeFiles(), b"", "empty") == [("empty", b"")]


def test_a_huge_whole_file_is_refused_unread():
    with pytest.raises(DataError, match="1,024 MiB"):
        list(read_records(WholeFiles(), io.BytesIO(), "x", 1 << 40, 0, 1 << 40))


def test_fixed_records():
    assert read_every_way(FixedRecords(3), b"ab\ncd\0efg") == [(0, b"ab\n"), (3, b"cd\0"), (6, b"efg")]
    assert "byte 3: the last record has 1 byte, not 3" in refusal(FixedRecords(3), b"abcd", split_size=1)
    assert write(FixedRecords(3), [(b"a", b"bc"), (None, bytearray(b"def"))]) == b"abcdef"
    for pair in [(b"a", b"b"), ("a", "bc")]:
        with pytest.raises(DataError):
            write(FixedRecords(3), [pair])


def test_keys_are_offsets():
    assert all(keys_are_offsets(format, "a") for format in (Lines(), JSONLines(), CSV(), FixedRecords(1)))
    assert not any(
        keys_are_offsets(f, "a") for f in (TSV(), Records(), SplitProbe(), Lines(encoding="utf-16"))
    )
    assert not keys_are_offsets(Lines(), "a.GZ")


def test_with_encoding():
    format = CSV(delimiter=";", errors="replace")
    assert with_encoding(format, "cp1252", None) == CSV(delimiter=";", encoding="cp1252", errors="replace")
    assert format.encoding == "utf-8"
    assert with_encoding(Records(), None, None) == Records()
    for arguments in [(Records(), "utf-8", None), (Lines(), "nonsense", None), (Lines(), None, "nonsense")]:
        with pytest.raises(UsageError):
            with_encoding(*arguments)


@pytest.mark.parametrize(
    "source",
    [
        "Lines()",
        "TSV(unescape=True)",
        "JSONLines(keys=False)",
        "CSV(columns=('a',))",
        "Parquet()",
        "FixedRecords(size=3)",
        "WholeFiles()",
        "Records()",
    ],
)
def test_formats_pickle_and_show_themselves(source):
    assert repr(pickle.loads(pickle.dumps(eval(source)))) == source


@pytest.mark.parametrize(
    ("format", "options"),
    [
        (Lines, {"encoding": "hex"}),
        (Lines, {"encoding": None}),
        (TSV, {"unescape": "no"}),
        (JSONLines, {"errors": "skip"}),
        (CSV, {"delimiter": "\\t"}),
        (CSV, {"columns": "abc"}),
        (CSV, {"skip_lines": -1}),
        (Parquet, {"types": {"a": int}}),
        (FixedRecords, {"size": 0}),
    ],
)
def test_bad_options_are_refused_at_once(format, options):
    with pytest.raises(UsageError):
        format(**options)


def test_importing_is_light():
    script = "import sys, aiomr.formats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pyarrow", "zstandard", "msgspec", "numpy", "cloudpickle"}.intersection(loaded)


def test_watching_the_position_from_another_thread_does_not_disturb_seeks(tmp_path):
    draw = random.Random(0)
    (tmp_path / "in").write_bytes(data := draw.randbytes(1 << 14))
    with open(tmp_path / "in", "rb", buffering=4096) as file, ThreadPoolExecutor(1) as thread:
        watching = thread.submit(lambda: max(position_in(file) for _ in range(50_000)))
        while not watching.done():
            at = file.seek(draw.randrange(len(data)))
            assert file.read(100) == data[at : at + 100]
        assert watching.result() <= len(data)
