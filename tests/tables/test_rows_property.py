"""`Rows` is only a faster way to yield the pairs of `to_pylist()`, on any table and under any setting."""

import os
import random
import subprocess
import sys
from datetime import datetime, time, timedelta
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aiomr import Dataset, Fields, Identity, JobFailed, Max, Min, Parquet, Rows, Sum
from aiomr.formats.arrow.shapes import in_nanoseconds
from tests.datasets.arrow_data import any_array, any_type, raw
from tests.datasets.helpers import configured, files, run

SEEDS = range(int(os.environ.get("AIOMR_TEST_SEEDS", 60)))
NUMBERS = [pa.int8(), pa.int64(), pa.uint64(), pa.float32(), pa.float64(), pa.bool_(), pa.decimal128(12, 2)]
KEYS = [
    *NUMBERS[:-1],
    *(pa.string(), pa.large_string(), pa.binary(), pa.binary(3), pa.date32(), pa.null(), pa.float16()),
    *(pa.timestamp("ms"), pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.timestamp("ns")),
]


def unusual_array(draw, count):
    """Of a type that Parquet does not have."""
    text, numbers = any_array(draw, pa.string(), count), any_array(draw, pa.int16(), count)
    lists = pa.array(
        [None if n is None else [n] * (n % 3) for n in numbers.to_pylist()], pa.list_(pa.int16())
    )
    sides = pa.array([draw.randrange(2) for _ in range(count)], pa.int8())
    return draw.choice(
        [
            lambda: text.cast(pa.string_view()),
            lambda: text.cast(pa.binary()).cast(pa.binary_view()),
            lambda: numbers.cast(pa.int32()).view(pa.date32()).cast(pa.date64()),
            lambda: numbers.cast(pa.int64()).view(pa.timestamp("s")),
            lambda: pa.array(lists.to_pylist(), pa.list_view(pa.int16())),
            lambda: pa.RunEndEncodedArray.from_arrays(pa.array(range(1, count + 1), pa.int32()), text),
            lambda: pa.UnionArray.from_sparse(sides, [text, numbers]),
            lambda: pa.array([(1, 2, n or 0) for n in numbers.to_pylist()], pa.month_day_nano_interval()),
            lambda: pa.DictionaryArray.from_arrays(pa.array(reversed(range(count)), pa.int32()), numbers),
        ]
    )()


def repeating(draw, kind, count, nullable=True):
    """Few distinct values, so that keys meet, and perhaps as a dictionary."""
    values = any_array(draw, kind, draw.choice([1, 3, 12]), nullable)
    indices = pa.array([draw.randrange(len(values)) for _ in range(count)], pa.int16())
    is_dictionary = draw.random() < 0.25 and kind != pa.null()
    return pa.DictionaryArray.from_arrays(indices, values) if is_dictionary else values.take(indices)


def cut_up(draw, columns):
    """Tables of slices, whose columns have chunks that end at different rows."""

    def chunked(array):
        edges = [0, *sorted(draw.randint(0, len(array)) for _ in range(draw.randrange(3))), len(array)]
        return pa.chunked_array([array[a:b] for a, b in pairwise(edges)], array.type)

    table = pa.table({name: chunked(array) for name, array in columns.items()})[draw.randrange(4) :]
    middle = draw.randint(0, len(table))
    return [table[:middle], table[middle:]]


def pairs_of(table, key, value):
    def selected(row, names):
        return row[names] if isinstance(names, str) else tuple(row[name] for name in names)

    for row in table.to_pylist():
        in_key = [key] if isinstance(key, str) else key or []
        rest = {name: field for name, field in row.items() if name not in in_key}
        yield None if key is None else selected(row, key), rest if value is None else selected(row, value)


def exact(value):
    """With the types that `==` overlooks. pyarrow gives pandas' times where aiomr gives its own."""
    if isinstance(value, datetime):
        return "datetime", in_nanoseconds(value), value.utcoffset()
    if isinstance(value, time | timedelta):
        return in_nanoseconds(value) // (1000 if isinstance(value, time) else 1)  # as to_pylist rounds a time
    if isinstance(value, dict):
        return "dict", exact(list(value.items()))
    if isinstance(value, list | tuple):
        return isinstance(value, tuple), [*map(exact, value)]
    return repr(value)


def job_of(tables, make, **settings):
    return configured(map=lambda index, _: make(tables[index]), **settings)


def outcome(job, count, **options):
    try:
        result = run(job, [(index, None) for index in range(count)], **options)
    except JobFailed as failed:
        return "failed", str(failed)
    stats = [result.stats[name] for name in ("map_output_records", "reduce_input_groups")]
    return exact(list(result)), len(result), stats


def assert_same(draw, columns, key, value, settings):
    tables, as_stream = cut_up(draw, columns), draw.random() < 0.3
    options = {"split_size": draw.choice([20, 10**6])}
    if settings:
        options |= {"reducers": 1 if settings.get("total_order") else draw.randint(1, 3)}
    plain = outcome(job_of(tables, lambda t: pairs_of(t, key, value), **settings), 2, **options)
    fast = job_of(tables, lambda t: [Rows(t.to_reader(5) if as_stream else t, key, value)], **settings)
    found = outcome(fast, 2, skip_bad_records=draw.randrange(2), **options)
    if plain[0] == "failed":
        assert found[0] == "failed", plain[1]
    else:
        assert found == plain, found[0] == "failed" and found[1]


def any_key(draw, count, least=0):
    columns = {f"k{at}": repeating(draw, draw.choice(KEYS), count) for at in range(draw.randint(least, 2))}
    names = list(columns)
    return columns, names[0] if len(names) == 1 and draw.random() < 0.7 else names or None


@pytest.mark.parametrize("seed", SEEDS)
def test_any_values_pass_through(seed):
    draw = random.Random(seed)
    count = draw.choice([4, 9, 40])
    columns, key = any_key(draw, count)
    columns |= {name: any_array(draw, any_type(draw), count) for name in "ab"} | {
        "c": unusual_array(draw, count)
    }
    value = draw.choice([None, None, "a", "c", draw.sample(list(columns), 2)])
    settings = draw.choice([{}, {"reduce": Identity}, {"reduce": lambda key, values: [(key, list(values))]}])
    assert_same(draw, columns, key, value, settings)


@pytest.mark.parametrize("seed", SEEDS)
def test_folds_give_the_same_totals_however_large(seed):
    draw = random.Random(seed)
    count = draw.choice([9, 60])
    columns, key = any_key(draw, count)
    columns |= {name: repeating(draw, draw.choice(NUMBERS), count, draw.random() < 0.1) for name in "ab"}
    one, other = draw.choices([Sum, Sum, Min, Max], k=2)
    value, fold = draw.choice(
        [
            ("a", one),
            (["a", "b"], one),
            (None, Sum),
            (["b", "a"], Fields(one, other)),
            (None, Fields(a=one, b=other)),
        ]
    )
    combine = draw.choice([None, fold, lambda key, values: fold(key, values)])
    reduce = draw.choice([fold, fold, lambda key, values: fold(key, values)])
    assert_same(draw, columns, key, value, {"combine": combine, "reduce": reduce})


@pytest.mark.parametrize("seed", SEEDS)
def test_every_shuffle_setting_holds(seed):
    draw = random.Random(seed)
    count = draw.choice([9, 40])
    columns, key = any_key(draw, count, least=1)
    columns |= {name: repeating(draw, draw.choice(KEYS), count) for name in "ab"}
    choices = {"group_by": 1, "partition_by": 1, "sort_values": True, "total_order": True}
    settings = dict(draw.sample(sorted(choices.items()), draw.randint(1, 2)))
    if settings.keys() <= {"sort_values", "group_by"} and draw.random() < 0.3:
        settings["partition"] = lambda key, reducers: len(repr(key)) % reducers
    settings["reduce"] = draw.choice([Identity, lambda key, values: [(key, list(values))]])
    assert_same(draw, columns, key, draw.choice([None, "a", ["a", "b"], ["b", "k0"]]), settings)


@pytest.mark.parametrize("seed", SEEDS)
def test_columns_keep_their_names_types_and_precision(tmp_path, seed):
    draw = random.Random(seed)
    count = draw.choice([4, 9, 40])
    kind = draw.choice([pa.int32(), pa.uint64(), pa.timestamp("ms"), pa.timestamp("ns", "Europe/Berlin")])
    order = (
        pa.array(range(0, 1000 * count, 1000)).cast(pa.int64() if hasattr(kind, "unit") else kind).cast(kind)
    )
    tables = cut_up(draw, {"id": order} | {name: any_array(draw, any_type(draw), count) for name in "abc"})
    settings = draw.choice([{}, {"reduce": Identity}, {"reduce_table": lambda table: [Rows(table)]}])
    settings |= {"total_order": True, "reducers": draw.randint(1, 3)} if settings else {}
    format = draw.choice([Parquet(), Dataset(Parquet(), part_size="1KiB")])
    job = job_of(tables, lambda table: [Rows(table, key="id")], output_format=format, **settings)
    expected, inputs = pa.concat_tables(tables), [(0, None), (1, None)]
    run(job, inputs, tmp_path / "out", split_size=draw.choice([20, 10**6]))
    parts = [pq.ParquetFile(tmp_path / "out" / name).read() for name in files(tmp_path / "out")]
    for found in parts, [run(job, inputs).to_arrow()]:
        assert [table.schema for table in found] == [expected.schema] * len(found)
        for name in expected.column_names:
            assert [raw(field) for table in found for field in table[name]] == [*map(raw, expected[name])], (
                name
            )


@pytest.mark.skipif(os.environ.get("AIOMR_PURE_PYTHON") is not None, reason="the path has been chosen")
def test_the_plain_python_path_does_the_same():
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", __file__]
    environment = os.environ | {"AIOMR_PURE_PYTHON": "1", "AIOMR_TEST_SEEDS": str(len(SEEDS) // 3)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
