import gzip
import io
from datetime import date, datetime

import numpy as np
import pytest

from aiomr.errors import DataError
from aiomr.formats import Parquet, parquet, read_records
from tests.formats.helpers import read, refusal, reusing_one_dict, values, write

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

ROWS = [{"n": n, "word": f"w{n}", "items": [n] * (n % 3)} for n in range(100)]


@pytest.fixture(scope="module")
def data():
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(ROWS), file, row_group_size=30)
    return file.getvalue()


@pytest.fixture
def a_row_group_for_each_row(monkeypatch):
    monkeypatch.setattr(parquet, "_ROW_GROUP", 1)


def table(format, pairs):
    return pq.read_table(io.BytesIO(write(format, pairs)))


@pytest.mark.parametrize("split_size", [1, 100, 999, None])
def test_each_row_is_read_once(data, split_size):
    assert read(Parquet(), data, split_size=split_size) == list(enumerate(ROWS))


def test_splits_share_the_row_groups(data):
    assert len(list(read_records(Parquet(), io.BytesIO(data), "x", len(data), 0, len(data) // 2))) == 60


def test_chosen_columns(data):
    assert values(read(Parquet(columns=["word"]), gzip.compress(data), "x.gz"))[1] == {"word": "w1"}
    assert "no column 'Word'" in refusal(Parquet(columns=["Word"]), data)


def test_damage_is_refused(data):
    for damaged in (b"", b"text\n" * 9, data[:-9], data[:4] + b"\xff" * 50 + data[54:]):
        assert "cannot be read as Parquet" in refusal(Parquet(), damaged)
    written = write(Parquet(), [(None, "a word that is stored")])
    assert "checksum" in refusal(Parquet(), written.replace(b"stored", b"stared", 1))


@pytest.mark.parametrize(
    ("format", "pairs", "rows"),
    [
        (Parquet(), [("a", np.int64(1))], [{"key": "a", "value": 1}]),
        (
            Parquet(),
            [(("a", 2), (b"x", None))],
            [{"key_1": "a", "key_2": 2, "value_1": b"x", "value_2": None}],
        ),
        (
            Parquet(keys=False),
            [(0, {"d": date(2024, 1, 2)}), (1, {})],
            [{"d": date(2024, 1, 2)}, {"d": None}],
        ),
        (
            Parquet(columns=["n"]),
            [(None, 0.5), (None, 2), (None, None)],
            [{"n": 0.5}, {"n": 2.0}, {"n": None}],
        ),
        (Parquet(types={"value": pa.float64()}), [(None, 1), (None, 1.5)], [{"value": 1.0}, {"value": 1.5}]),
        (Parquet(), [], []),
    ],
)
def test_output(a_row_group_for_each_row, format, pairs, rows):
    assert table(format, pairs).to_pylist() == rows


def test_a_reused_value_is_written_as_it_was():
    assert table(Parquet(), reusing_one_dict())["items"].to_pylist() == [[0], [0, 1], [0, 1, 2]]


@pytest.mark.parametrize(
    "column",
    [[1, 1.5], [None, 1], ["a", 1], [date(2024, 1, 2), datetime(2024, 1, 2, 3)], [{"a": 1}, {"b": 1}]],
)
def test_a_later_row_is_never_bent_to_fit(a_row_group_for_each_row, column):
    with pytest.raises(DataError, match=r"(?s)column 'x'.*types="):
        write(Parquet(), [(None, {"x": value}) for value in column])


@pytest.mark.parametrize(
    "column", [["a", b"b"], [date(2024, 1, 2), datetime(2024, 1, 2, 3)], [2**70], [object()]]
)
def test_columns_that_parquet_cannot_hold(column):
    with pytest.raises(DataError, match="column 'value'"):
        write(Parquet(), [(None, value) for value in column])
