"""Every Parquet file of a job has one schema, and a copy keeps its values and types."""

import os
import random
import subprocess
import sys
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aiomr import Dataset, Identity, Job, JobFailed, Parquet
from tests.datasets.arrow_data import any_array, any_type, raw
from tests.datasets.helpers import Spread, configured, files, run

COPY = {"input_format": Parquet(), "output_format": Parquet(keys=False)}


def schemas(directory):
    return [pq.read_schema(directory / name) for name in files(directory)]


async def test_parts_that_disagree_are_rewritten_by_tasks(client, shared_cluster, tmp_path):
    rows = [
        {"price": 10, "tax": Decimal("1.5"), "note": None},
        {"price": 2.75, "tax": Decimal("12.25"), "note": "x", "extra": [1]},
    ]
    job = configured(Spread(), output_format=Parquet(keys=False))
    await client.run(job, list(enumerate(rows)), output=tmp_path / "out", reducers=3)
    expected = {
        "price": pa.float64(),
        "tax": pa.decimal128(4, 2),
        "note": pa.string(),
        "extra": pa.list_(pa.int64()),
    }
    assert schemas(tmp_path / "out") == [pa.schema(expected)] * 3
    assert pq.read_table(tmp_path / "out").to_pylist() == [rows[0] | {"extra": None}, rows[1]]
    assert "will rewrite them" in shared_cluster.run("logs", shared_cluster.json("jobs")[-1]["id"]).stdout


def test_only_the_parts_that_differ_are_rewritten(tmp_path, monkeypatch):
    from aiomr.formats.parquet_writer import JobSchema

    rewritten, rewrite = [], JobSchema.rewrite
    monkeypatch.setattr(JobSchema, "rewrite", lambda *args: rewritten.append(rewrite(*args)))
    job = configured(Spread(), output_format=Parquet())
    run(job, [(0, 0.5), (1, 1), (2, 2.5)], tmp_path / "out", reducers=3)
    assert len(rewritten) == 1


def test_a_column_that_parts_cannot_share_fails_the_job_by_name(tmp_path):
    job = configured(Spread(), output_format=Parquet(keys=False))
    with pytest.raises(JobFailed, match=r"(?s)column 'id': it mixes number and str.*types="):
        run(job, [(0, {"id": 1}), (1, {"id": "a"})], tmp_path / "out", reducers=2)
    with pytest.raises(JobFailed, match="values of 2 fields in one table with values of 1 field"):
        run(job, [(0, 1), (1, (1, 2))], tmp_path / "out", reducers=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("least", [1998, 5000])
def test_a_filter_that_matches_little_or_nothing_keeps_its_columns(tmp_path, least):
    table = pa.table({"id": pa.array(range(2000), pa.int16())})
    pq.write_table(table, tmp_path / "in", row_group_size=500)
    job = configured(**COPY, map=lambda n, row: [(n, row)] * (row["id"] >= least))
    run(job, tmp_path / "in", tmp_path / "out", split_size=3000)
    assert len(found := schemas(tmp_path / "out")) > 1 and all(schema == table.schema for schema in found)
    assert pq.read_table(tmp_path / "out") == table[least:]


def test_a_column_widens_only_when_its_values_do_not_fit(tmp_path):
    types = {"small": pa.int8(), "single": pa.float32(), "price": pa.decimal128(4, 2)}
    pq.write_table(
        pa.table({"small": [100], "single": [0.5], "price": [Decimal("99.5")]}, pa.schema(types)),
        tmp_path / "in",
    )
    for factor, expected in (1, types), (1000001, {"small": pa.int64(), "price": pa.decimal128(10, 2)}):
        job = configured(**COPY, map=lambda n, row, by=factor: [(n, {k: v * by for k, v in row.items()})])
        run(job, tmp_path / "in", tmp_path / "out", overwrite=True)
        assert schemas(tmp_path / "out") == [pa.schema(types | expected)]


def test_a_map_under_another_name_stays_a_map(tmp_path):
    pq.write_table(pa.table({"m": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))}), tmp_path / "in")
    job = configured(**COPY, map=lambda n, row: [(n, row["m"])], reduce=Identity)
    run(job, tmp_path / "in", tmp_path / "out")
    assert schemas(tmp_path / "out")[0].field("value").type == pa.map_(pa.string(), pa.int64())


def test_a_fixed_size_is_given_up_where_pyarrow_could_not_read_it_back(tmp_path):
    table = pa.table({"s": pa.array([{"v": [1, 2]}, None], pa.struct({"v": pa.list_(pa.int8(), 2)}))})
    assert run(configured(**COPY), table, tmp_path / "out").to_arrow().to_pylist() == table.to_pylist()


def test_ordered_categories_keep_their_order(tmp_path):
    sizes = pa.DictionaryArray.from_arrays(pa.array([2, 0, None, 1], "int8"), ["S", "M", "L"], ordered=True)
    run(configured(**COPY), pa.table({"size": sizes}), tmp_path / "out", split_size=200)
    assert len(files(tmp_path / "out")) > 1
    found = pq.read_table(tmp_path / "out").to_pandas()["size"]
    assert (list(found.cat.categories), found.cat.ordered, list(found.cat.codes)) == (
        ["S", "M", "L"],
        True,
        [2, 0, -1, 1],
    )


async def test_types_pass_through_a_workflow(client, tmp_path):
    table = pa.table({"n": pa.array([1], pa.uint8()), "v": pa.array([[0.5]], pa.list_(pa.float32(), 1))})
    second = await client.run(configured(output_format=Parquet(keys=False)), await client.run(Job(), table))
    assert second.to_arrow() == table == (await client.save(second, tmp_path / "out")).to_arrow()


@pytest.mark.parametrize("seed", range(int(os.environ.get("AIOMR_TEST_SEEDS", 150))))
def test_any_table_comes_back_with_the_same_values_and_types(tmp_path, seed):
    draw = random.Random(seed)
    count, types = draw.choice([0, 1, 7, 40]), [any_type(draw) for _ in range(4)]
    table = pa.table({f"c{at}": any_array(draw, kind, count) for at, kind in enumerate(types)})
    pq.write_table(table, tmp_path / "in", row_group_size=draw.choice([1, 5, 100]))
    job = configured(
        input_format=Parquet(),
        output_format=draw.choice([Parquet(keys=False), Dataset(Parquet(keys=False), part_size="1KiB")]),
    )
    options = {"split_size": draw.choice([500, 5000, 10**6])}
    if draw.random() < 0.4:
        job.reduce, job.total_order, options["reducers"] = Identity, True, draw.randint(1, 5)
    run(job, draw.choice([tmp_path / "in", table]), tmp_path / "out", **options)
    parts = [pq.ParquetFile(tmp_path / "out" / name).read() for name in files(tmp_path / "out")]
    assert all(part.schema == table.schema for part in parts)
    for name in table.column_names:
        assert [raw(value) for part in parts for value in part[name]] == list(map(raw, table[name])), name


WITH_OR_WITHOUT_PANDAS = """
import sys
if sys.argv[1] == "without":
    class Absent:
        def find_spec(name, *_):
            if name == "pandas":
                raise ModuleNotFoundError(name)
    sys.meta_path.insert(0, Absent)
import aiomr

class Copy(aiomr.Job):
    input_format = output_format = aiomr.Parquet(keys=False)

    def map(self, number, row):
        print(repr(row))
        yield number, row | {"later": row["ns"] + row["span"]}

aiomr.run(Copy(), "in", output=sys.argv[1], inline=True)
"""


def test_no_result_depends_on_whether_pandas_is_installed(tmp_path):
    kinds = {"ns": pa.timestamp("ns"), "zoned": pa.timestamp("ns", "Asia/Tokyo"), "span": pa.duration("ns")}
    pq.write_table(
        pa.table({name: pa.array([1999, 0], kind) for name, kind in kinds.items()}), tmp_path / "in"
    )
    printed = [
        subprocess.check_output([sys.executable, "-c", WITH_OR_WITHOUT_PANDAS, how], cwd=tmp_path)
        for how in ("with", "without")
    ]
    assert printed[0] == printed[1] and files(tmp_path / "with") == files(tmp_path / "without")
    assert pq.read_table(tmp_path / "with")["later"].cast(pa.int64()).to_pylist() == [3998, 0]
