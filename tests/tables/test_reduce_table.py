"""`reduce_table` is given whole groups in order, under one schema in every reducer."""

from itertools import groupby, pairwise

import pyarrow as pa
import pytest

import aiomr
from aiomr import Desc, Job, JobFailed, Rows, Sum
from tests.datasets.helpers import configured, run, values


class Tables(Job):
    """Its input's values are what its map yields."""

    def map(self, _, items):
        return [Rows(*item) if isinstance(item, list) else item for item in items]

    def reduce_table(self, table):
        yield self.task.index, table


def tables(*tasks, options={}, **settings):  # noqa: B006
    return values(run(configured(Tables(), **settings), list(enumerate(tasks)), split_size=20, **options))


def test_groups_are_whole_and_sorted_and_their_values_keep_input_order():
    rows = pa.table({"k": [n * n % 101 for n in range(2000)], "n": range(2000)})
    found = tables([[rows[:900], "k"]], [[rows[900:], "k"]], batch_size=100)
    assert pa.concat_tables(found) == rows.sort_by("k") and all(100 <= len(t) < 150 for t in found[:-1])
    assert all(one["k"][-1] != other["k"][0] for one, other in pairwise(found))


async def test_every_reducer_has_the_columns_of_every_input(client):
    left = pa.table({"k": pa.array(range(20), pa.int16()), "a": pa.array(range(20), pa.timestamp("ns"))})
    right = pa.table({"k": pa.array([3], pa.int32()), "b": ["x"]})
    empty = pa.table({"k": pa.array([], pa.int16()), "c": pa.array([], pa.float32())})
    inputs = list(enumerate([[table, "k"]] for table in (left, right, empty)))
    found = values(await client.run(configured(Tables(), batch_size=2), inputs, reducers=4, split_size=20))
    schema = pa.schema({"k": pa.int32(), "a": pa.timestamp("ns"), "b": pa.string(), "c": pa.float32()})
    assert {table.schema for table in found} == {schema}
    whole = pa.concat_tables(found)
    assert [len(whole) - column.null_count for column in whole.columns] == [21, 20, 1, 0]


def test_plain_pairs_are_named_and_typed_as_in_parquet():
    found = tables([(("a", Desc(1)), {"n": 1})], [(("b", Desc(2)), {"n": 0.5, "s": "x"})], batch_size=1)
    schema = pa.schema({"key_1": pa.string(), "key_2": pa.int64(), "n": pa.float64(), "s": pa.string()})
    assert found == [
        pa.Table.from_pylist([row], schema)
        for row in ({"key_1": "a", "key_2": 1, "n": 1}, {"key_1": "b", "key_2": 2, "n": 0.5, "s": "x"})
    ]


@pytest.mark.parametrize(
    ("settings", "key", "value"),
    [
        ({"group_by": 1}, ["user", "time"], ["time", "page"]),
        ({"sort_values": True}, "user", ["time", "page"]),
    ],
)
def test_a_secondary_sort_gives_each_column_once(settings, key, value):
    rows = pa.table({"user": list("babab"), "time": [3, 2, 1, 1, 2], "page": list("vwxyz")})
    found = tables([[rows, key, value]], batch_size=1, **settings)
    ordered = rows.sort_by([("user", "ascending"), ("time", "ascending")]).to_pylist()
    assert [table.to_pylist() for table in found] == [
        [*own] for _, own in groupby(ordered, lambda r: r["user"])
    ]


def test_a_combiners_totals_keep_their_names_and_may_outgrow_their_type():
    rows = pa.table({"k": ["a"] * 3, "n": pa.array([100] * 3, pa.int8())})
    for combine in Sum, lambda key, totals: [(key, sum(totals))]:
        assert tables([[rows, "k", "n"]], combine=combine) == [pa.table({"k": ["a"], "n": [300]})]


@pytest.mark.parametrize("together", [True, False])
def test_conflicting_types_are_an_error_even_if_they_never_meet(together):
    sides = [{"k": [1], "v": [1]}, "k"], [{"k": [2], "v": ["x"]}, "k"]
    with pytest.raises(
        JobFailed, match="reduce_table cannot be given the column 'v': it mixes number and str"
    ):
        tables(*([sides] if together else [[side] for side in sides]), options={"reducers": 5})


def test_a_group_that_is_too_large_is_named():
    job = configured(Tables(), map=lambda *_: Rows({"k": ["small"] + ["huge"] * 20, "v": "x" * 2**20}, "k"))
    with pytest.raises(JobFailed, match="The group of the key 'huge' is too large for reduce_table"):
        run(job, [(0, None)], memory="1MiB")


def test_an_error_shows_the_tables_range():
    with pytest.raises(JobFailed, match=r"reduce_table failed on the 3 rows from \{'k': 1\} to \{'k': 3\}"):
        tables([[{"k": [3, 1, 2]}, "k"]], reduce_table=lambda table: 1 / 0)


def test_check_notices_a_result_that_depends_on_which_groups_meet():
    class Total(Job):
        def reduce_table(self, table):
            yield "rows", len(table)

    with pytest.raises(aiomr.CheckFailed, match="which groups reduce_table is given together"):
        aiomr.check(Total(), list(enumerate("abcdefgh")))
