"""What `map_table` is given by each kind of input, and what may be made of it with `Rows`."""

import gzip
import json
import subprocess
import sys
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import aiomr
from aiomr import (
    CSV,
    TSV,
    Dataset,
    Fields,
    Identity,
    Input,
    Job,
    JobFailed,
    JSONLines,
    Lines,
    Max,
    Parquet,
    Records,
    Rows,
    Sum,
    UsageError,
)
from tests.cluster import aiomr as command
from tests.cluster import write_job
from tests.datasets.helpers import configured, files, json_lines, run, values


class Tables(Job):
    def map_table(self, table):
        yield self.task.input_file, table


def tables(inputs, options={}, **settings):  # noqa: B006
    return values(run(configured(Tables(), **settings), inputs, **options))


def yielding(*items, **settings):
    return configured(map=lambda *_: list(items), **settings)


ONE = [(0, None)]
TYPED = pa.table(
    {"id": pa.array(range(1000), pa.int16()), "at": pa.array(range(1000), pa.timestamp("ns", "UTC"))}
)


@pytest.mark.parametrize("source", ["file", "frame", "result"])
def test_columns_arrive_with_their_types_in_order_and_within_the_batch_size(tmp_path, source):
    pq.write_table(TYPED, tmp_path / "in", row_group_size=130)
    inputs = {"file": tmp_path / "in", "frame": TYPED, "result": run(yielding(Rows(TYPED, "id")), ONE)}[
        source
    ]
    found = tables(inputs, {"split_size": 3000}, input_format=Parquet(), batch_size=70)
    assert pa.concat_tables(found) == TYPED and all(0 < len(table) <= 70 for table in found)


@pytest.mark.parametrize(
    ("format", "content", "rows"),
    [
        (Lines(), "\ufeffé\r\n\nb\rc", [{"line": text} for text in ("é", "", "b", "c")]),
        (CSV(), "n;name\r\n007;\r\n", [{"n": "007", "name": ""}]),
        (
            JSONLines(),
            '{"a": 1}\n\n{"b": [2.5], "a": null}\n',
            [{"a": 1, "b": None}, {"a": None, "b": [2.5]}],
        ),
        (JSONLines(), "1\n2\n", [{"value": 1}, {"value": 2}]),
        (TSV(), "k\tv\tw\n", [{"key": "k", "value": "v\tw"}]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"skip_bad_records": 1}, {"split_size": 3}])
def test_each_text_format_gives_the_columns_of_to_arrow(tmp_path, format, content, rows, options):
    (tmp_path / "plain").write_bytes(content.encode())
    (tmp_path / "packed.gz").write_bytes(gzip.compress(content.encode()))
    (tmp_path / "void").touch()
    found = pa.concat_tables(tables(tmp_path, options, input_format=format), promote_options="default")
    assert found.to_pylist() == rows * 2 and found == Input(tmp_path, format).to_arrow()


def test_folders_give_their_columns_and_old_times_stay_exact(tmp_path):
    times = pa.array([datetime(1200, 1, 1)], pa.timestamp("us"))
    for day, int96 in (1, False), (2, True):
        (tmp_path / f"day={day}").mkdir()
        pq.write_table(
            pa.table({"at": times}), tmp_path / f"day={day}/x", use_deprecated_int96_timestamps=int96
        )
    assert tables(tmp_path, input_format=Parquet()) == [
        pa.table({"at": times, "day": pa.array([day], pa.int32())}) for day in (1, 2)
    ]
    assert [t.to_pylist() for t in tables(tmp_path, input_format=Parquet(columns=["day"]))] == [
        [{"day": 1}],
        [{"day": 2}],
    ]


@pytest.mark.parametrize("format", [Parquet(), Lines()])
def test_no_table_is_over_64_mib(tmp_path, format):
    lines = ["x"] * 100 + ["y" * 2**20] * 70
    pq.write_table(pa.table({"line": lines}), tmp_path / "in")
    if format == Lines():
        (tmp_path / "in").write_text("\n".join(lines))
    job = configured(input_format=format, map_table=lambda table: [(len(table), table.nbytes)])
    counts, sizes = zip(*run(job, tmp_path / "in"), strict=True)
    assert sum(counts) == 170 and max(sizes) <= 64 * 2**20


@pytest.mark.parametrize("other", ["x", True, 2**60 + 1])
def test_json_values_that_no_type_holds_are_an_error(tmp_path, other):
    (tmp_path / "in").write_bytes(json_lines([{"n": 0.5}, {"n": other}]))
    with pytest.raises(JobFailed, match=r"(?s)Reading .*in failed.*map_table cannot be given the column 'n'"):
        tables(tmp_path / "in", input_format=JSONLines())


def test_a_sample_cuts_tables_short_and_counts_rows(tmp_path):
    pq.write_table(TYPED, tmp_path / "in", row_group_size=100)
    result = run(configured(Tables(), input_format=Parquet()), tmp_path / "in", sample=50)
    assert 45 <= sum(map(len, values(result))) == result.stats["map_input_records"] <= 55


def test_a_dict_of_columns_takes_scalars_lists_arrays_and_series():
    columns = {
        "text": "ab",
        "nothing": None,
        "day": date(2026, 1, 2),
        "small": pa.scalar(7, pa.int8()),
        "big": [2**70, 1],
        "vector": np.array([[1, 2], [3, 4]], np.float32),
        "pandas": pd.Series([1.5, None]),
        "polars": pl.Series(["x", "y"]),
        "range": range(2),
    }
    table = run(yielding(Rows(columns)), ONE).to_arrow()
    first = {
        "text": "ab",
        "nothing": None,
        "day": date(2026, 1, 2),
        "small": 7,
        "big": 2**70,
        "vector": [1, 2],
    }
    assert table.to_pylist()[0] == first | {"pandas": 1.5, "polars": "x", "range": 0} and len(table) == 2
    assert (table["small"].type, table["vector"].type) == (pa.int8(), pa.list_(pa.float32(), 2))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"k": [3, 1, 2], "v": list("cab")}).sort_values("k"),
        pl.DataFrame({"k": [1, 2, 3], "v": list("abc")}),
    ],
)
def test_frames_are_rows_too(frame):
    assert list(run(configured(map=lambda *_: Rows(frame, "k")), ONE)) == [
        (1, {"v": "a"}),
        (2, {"v": "b"}),
        (3, {"v": "c"}),
    ]


@pytest.mark.parametrize("settings", [{}, {"reduce": Identity}, {"reduce_table": lambda table: Rows(table)}])
@pytest.mark.parametrize("skips", [0, 1])
def test_an_array_may_be_changed_once_it_has_been_yielded(tmp_path, settings, skips):
    def reusing(*_):
        array = np.zeros(2, np.int64)
        for n in range(3):
            array[:] = n
            yield Rows({"n": array})

    job = configured(map=reusing, output_format=Parquet(), **settings)
    run(job, ONE, tmp_path / "out", skip_bad_records=skips)
    assert pq.read_table(tmp_path / "out")["n"].to_pylist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Rows(TYPED, key="ID"), "key of Rows names 'ID', which is not a column"),
        (lambda: Rows(TYPED, key=TYPED["id"]), "which is not a column"),
        (lambda: Rows({"a": [1], "b": [1, 2]}), "differ in length"),
        (lambda: Rows({"a": [1, "x"]}), "Rows cannot take the column 'a': it mixes int and str"),
        (lambda: Rows([{"a": 1}]), "Rows cannot take the list"),
        (lambda: Rows(pa.table([[1], [2]], ["a", "a"])), "two columns named 'a'"),
        (
            lambda: Rows({"at": pa.array([2**60], pa.timestamp("us"))}),
            "'at' holds a value that Python cannot",
        ),
        (lambda: Rows({"s": pa.array([b"\xff"]).view(pa.string())}), "'s' holds a value that Python cannot"),
        (lambda: TYPED, r"yielded a Table.\nWrite `yield Rows"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(JobFailed, match=message):
        run(configured(map=lambda *_: [make()], reduce=Identity), ONE, skip_bad_records=5)


ROWS = Rows(
    {"k": pa.array([2, 1], pa.int8()), "a": ["x", "y"], "b": pa.array([0.5, 1], pa.float32())},
    "k",
    ["a", "b"],
)


@pytest.mark.parametrize(
    ("format", "schema"),
    [
        (Parquet(), {"k": pa.int8(), "a": pa.string(), "b": pa.float32()}),
        (Parquet(keys=False), {"a": pa.string(), "b": pa.float32()}),
        (Parquet(columns=["p", "q"]), {"k": pa.int8(), "p": pa.string(), "q": pa.float32()}),
        (Parquet(types={"k": pa.uint64()}), {"k": pa.uint64(), "a": pa.string(), "b": pa.float32()}),
        (Dataset(Parquet(), partition_by=["a"]), {"k": pa.int8(), "b": pa.float32()}),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"reduce": Identity}])
async def test_the_options_of_parquet_apply_to_rows_at_once_or_when_saved(tmp_path, format, schema, settings):
    job = yielding(ROWS, output_format=format, **settings)
    async with aiomr.connect(inline=True) as client:
        await client.run(job, ONE, output=tmp_path / "written")
        await client.save(await client.run(job, ONE), tmp_path / "saved")
    for directory in tmp_path / "written", tmp_path / "saved":
        parts = [pq.ParquetFile(directory / name).read() for name in files(directory)]
        assert {part.schema for part in parts} == {pa.schema(schema)} and sum(map(len, parts)) == 2


def test_other_formats_get_plain_pairs(tmp_path):
    run(yielding(ROWS, (3, ("z", 2.0)), output_format=JSONLines()), ONE, tmp_path / "out")
    [lines] = files(tmp_path / "out").values()
    assert [*map(json.loads, lines.splitlines())] == [
        {"key": key, "value": value} for key, value in [(2, ["x", 0.5]), (1, ["y", 1.0]), (3, ["z", 2.0])]
    ]


def test_rows_in_a_records_file_are_read_once_whatever_the_splits(tmp_path):
    job = yielding((-1, "before"), Rows(TYPED, "id", "id"), (-2, "after"), output_format=Records())
    run(job, ONE, tmp_path / "out")
    found = run(configured(input_format=Records()), tmp_path / "out", split_size=500)
    assert list(found) == [(-1, "before"), *((n, n) for n in range(1000)), (-2, "after")]


@pytest.mark.parametrize("settings", [{}, {"reduce": Identity}])
@pytest.mark.parametrize("format", [Parquet(), Dataset(Parquet())])
def test_an_output_with_no_rows_has_their_columns(tmp_path, format, settings):
    job = configured(
        map_table=lambda t: Rows(t.rename_columns(["a", "b"])[:0]), output_format=format, **settings
    )
    run(job, TYPED, tmp_path / "out", split_size=4000)
    schema = TYPED.rename_columns(["a", "b"]).schema
    assert pq.read_table(tmp_path / "out") == schema.empty_table() == run(job, TYPED).to_arrow()


async def test_a_result_with_no_rows_in_any_task_can_be_saved(tmp_path):
    job = configured(map_table=lambda table: Rows(table[:0]), output_format=Dataset(Parquet()))
    async with aiomr.connect(inline=True) as client:
        await client.save(await client.run(job, TYPED, split_size=4000), tmp_path / "out")
    assert pq.read_table(tmp_path / "out") == TYPED[:0] and len(files(tmp_path / "out")) == 1


@pytest.mark.parametrize("combines", [True, False])
def test_sums_widen_and_never_overflow(tmp_path, combines):
    numbers = {
        "small": pa.array([100] * 4, pa.int8()),
        "large": pa.array([2**63 - 1] * 4),
        "most": pa.array([1] * 4, pa.uint8()),
    }
    fold = Fields(small=Sum, large=Sum, most=Max)
    job = yielding(
        Rows({"k": [0, 1, 1, 1]} | numbers, "k"),
        combine=fold if combines else None,
        reduce=fold,
        output_format=Parquet(),
    )
    expected = {k: {"small": 100 * n, "large": (2**63 - 1) * n, "most": 1} for k, n in [(0, 1), (1, 3)]}
    assert repr(dict(run(job, ONE))) == repr(expected)
    run(job, ONE, tmp_path / "out", reducers=2)
    table = pq.read_table(tmp_path / "out").sort_by("k")
    assert table.to_pylist() == [{"k": k} | row for k, row in expected.items()]
    assert table.schema.types == [pa.int64(), pa.int64(), pa.decimal128(20, 0), pa.uint8()]


def test_many_keys_spill_and_come_out_in_total_order(tmp_path):
    keys = np.random.default_rng(0).integers(0, 30_000, 300_000)
    job = configured(combine=Sum, reduce=Sum, total_order=True, output_format=Parquet())
    job.map_table = lambda table: [Rows({"k": pc.cast(table["k"], pa.string()), "n": 1}, "k", "n")]
    result = run(job, pa.table({"k": keys}), tmp_path / "out", reducers=3, memory="256KiB")
    expected = sorted(zip(*map(list, np.unique(keys.astype(str), return_counts=True)), strict=True))
    assert [tuple(row.values()) for row in pq.read_table(tmp_path / "out").to_pylist()] == expected
    assert result.stats["spills"] > 0 and result.stats["map_output_records"] == len(keys)
    assert all(pq.read_metadata(tmp_path / "out" / name).num_rows > 8000 for name in files(tmp_path / "out"))


def test_a_job_has_one_map_hook_and_a_helper_of_that_name_stays_a_helper():
    class Both(Tables):
        def map(self, key, value):
            yield key, value

    class Released(Job):
        batch_size = "any"

        def map_setup(self):
            self.process_setup("its own argument")

        def process_setup(self, argument):
            self.argument = argument

        def map(self, key, value):
            return self.map_batch(key, self.reduce_table())

        def map_batch(self, key, value):
            return [(key, value)]

        def reduce_table(self):
            return self.argument

    with pytest.raises(UsageError, match="Both has both map and map_table"):
        run(Both(), ONE)
    with pytest.raises(UsageError, match="batch_size cannot be 0"):
        run(configured(Tables(), batch_size=0), ONE)
    assert list(run(Released(), ONE)) == [(0, "its own argument")]


def test_check_sees_the_inputs_types_and_notices_a_result_that_depends_on_batches(tmp_path):
    class Mean(Job):
        reduce = Max

        def map_table(self, table):
            assert table.schema == TYPED.schema
            yield "mean", pc.mean(table["id"]).as_py()

    with pytest.raises(aiomr.CheckFailed, match="which records map_table is given together"):
        aiomr.check(Mean(), TYPED)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"map_tables": print}, "Did you mean map_table"),
        ({"map_batches": print}, "Did you mean map_batch"),
        ({"reduce_tables": print}, "Did you mean reduce_table"),
        ({"map_table": Tables.map_table, "batchsize": 5}, "Did you mean batch_size"),
        ({"map_table": Tables.map_table, "proces_setup": print}, "Did you mean process_setup"),
        ({"map_table": Tables.map_table, "task_gpus": 1}, "Give --task-gpus to aiomr submit"),
    ],
)
def test_a_misspelled_hook_is_not_ignored(members, message):
    with pytest.raises(UsageError, match=message):
        run(type("Misspelled", (Job,), members)(), ONE)


def test_what_pandas_holds_in_its_own_ways_is_not_lost():
    frame = pd.DataFrame({"year": [2022, 2023], "kg": 5}).set_index("year")
    frame.index = pd.RangeIndex(2022, 2024, name="year")
    expected = [{"kg": 5, "year": 2022}, {"kg": 5, "year": 2023}]
    assert values(run(configured(map=lambda *_: Rows(frame)), ONE)) == values(run(Job(), frame)) == expected
    for column in pd.Categorical(["x", None]), pd.Series(["x", None]).array, pd.Index(["x", None]):
        assert values(run(yielding(Rows({"c": column}, value="c")), ONE)) == ["x", None]


WORKFLOW = """
    class Totals(Job):
        reduce = Fields(kg=Sum)

        def map_table(self, table):
            yield Rows({"fish": table["line"], "kg": 1}, key="fish")

    class Folders(Job):
        output_format = Dataset(Parquet(), partition_by=["fish"])

        def map_table(self, table):
            yield Rows(table, key="fish")

    async def main(client, inputs):
        return await client.run(Folders(), await client.run(Totals(), inputs))
"""


def test_check_passes_the_names_of_columns_from_job_to_job(tmp_path):
    done = command("check", write_job(tmp_path, WORKFLOW), "-", input="cod\neel\ncod\n")
    assert done.stdout.count(" passes, on") == 2


def test_a_profile_lists_the_hook(tmp_path):
    job = write_job(tmp_path, "\nclass J(Job):\n    def map_table(self, table):\n        yield Rows(table)")
    done = command("submit", job, "-", "--profile", "--local", input="a\n")
    assert "J.map_table" in done.stderr and done.stdout == '{"line":"a"}\n'


WITHOUT_TABLES = """
import sys, aiomr
from aiomr import *

class J(Job):
    combine = reduce = Fields(n=Sum, most=Max)
    def process_setup(self): pass
    async def map_batch(self, pairs): return pairs

result = aiomr.run(J(), [(0, {"n": 1, "most": 2})] * 2, inline=True, skip_bad_records=1)
print(list(result), "pyarrow" in sys.modules)
"""


def test_a_job_without_tables_does_not_import_pyarrow():
    done = subprocess.run([sys.executable, "-c", WITHOUT_TABLES], capture_output=True, text=True)
    assert done.stdout == "[(0, {'n': 2, 'most': 2})] False\n", done.stderr
