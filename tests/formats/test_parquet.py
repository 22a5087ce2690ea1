import gzip
import io
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from aiomr.errors import DataError
from aiomr.formats import Parquet, read_records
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
    monkeypatch.setattr("aiomr.formats.parquet_writer.BATCH", 1)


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


@pytest.fixture(params=["one row group", "a row group for each row"])
def any_row_groups(request):
    if request.param != "one row group":
        request.getfixturevalue("a_row_group_for_each_row")


BERLIN, NOON = ZoneInfo("Europe/Berlin"), datetime(2024, 1, 2, 12)


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        ([1, 1.5], pa.float64()),
        ([None, 1], pa.int64()),
        ([1, 2**63], pa.uint64()),
        ([-1, 2**63], pa.decimal128(19, 0)),
        ([2**70], pa.decimal128(22, 0)),
        ([Decimal("9.99"), Decimal("1234.5"), 7], pa.decimal128(6, 2)),
        ([Decimal(10**50 + 1), Decimal("0.5")], pa.decimal256(52, 1)),
        ([[], [None], [1], [2.5]], pa.list_(pa.float64())),
        ([np.ones(2, "f"), None], pa.list_(pa.float32())),
        ([np.float32(0.1), 3], pa.float32()),
        ([np.float32(0.5), 0.1], pa.float64()),
        ([NOON.replace(tzinfo=BERLIN)], pa.timestamp("us", "Europe/Berlin")),
        ([NOON.replace(tzinfo=BERLIN), NOON.replace(tzinfo=UTC)], pa.timestamp("us", "UTC")),
        ([NOON, pd.Timestamp(NOON) + pd.Timedelta(1)], pa.timestamp("ns")),
        ([timedelta(1), pd.Timedelta(1)], pa.duration("ns")),
        ([UUID(int=7)], pa.uuid()),
    ],
    ids=repr,
)
def test_a_column_gets_the_narrowest_type_that_holds_it(any_row_groups, column, kind):
    written = table(Parquet(), [(None, {"x": value}) for value in column])["x"]
    assert written.type == kind
    assert written.to_pylist() == [
        value.tolist() if isinstance(value, np.ndarray) else value for value in column
    ]


def test_later_rows_may_add_columns_and_fields(any_row_groups):
    rows = [{"x": {}}, {"x": {"a": 1}}, {"x": {"b": "y"}, "z": True}]
    assert table(Parquet(), [(None, row) for row in rows]).to_pylist() == [
        {"x": {"a": None, "b": None}, "z": None},
        {"x": {"a": 1, "b": None}, "z": None},
        {"x": {"a": None, "b": "y"}, "z": True},
    ]


def test_the_nulls_of_pandas_are_null():
    assert table(Parquet(), [(None, v) for v in ("a", pd.NA, pd.NaT)])["value"].to_pylist() == [
        "a",
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["a", 1], "mixes.*types="),
        (["a", b"b"], "mixes"),
        ([True, 1], "mixes"),
        ([date(2024, 1, 2), NOON], "mixes"),
        ([NOON, NOON.replace(tzinfo=UTC)], "time zone"),
        ([0.5, 2**53 + 1], r"past 2\*\*53"),
        ([0.5, Decimal(1)], "float and Decimal"),
        ([[1], ["a"]], "mixes"),
        ([10**80], "76 digits"),
        ([Decimal("NaN")], "Yield None"),
        ([datetime.max, pd.Timestamp(1)], "nanoseconds"),
        ([object()], "Records"),
        (["cut \ud83d"], "lone surrogate.*Replace it"),
    ],
)
def test_a_column_that_no_type_holds_is_refused_by_name(any_row_groups, column, message):
    with pytest.raises(DataError, match=f"(?s)column 'x'.*{message}"):
        write(Parquet(), [(None, {"x": value}) for value in column])


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (pa.map_(pa.string(), pa.int8()), {"a": 1}, [("a", 1)]),
        (pa.map_(pa.string(), pa.int8()), [("a", 1)], [("a", 1)]),
        (pa.float32(), 0.1, float(np.float32(0.1))),
        (pa.timestamp("ms"), 1000, datetime(1970, 1, 1, 0, 0, 1)),
        (pa.int8(), 3.0, 3),
        (pa.struct({"a": pa.int8(), "b": pa.int8()}), {"a": 1}, {"a": 1, "b": None}),
    ],
)
def test_types_fixes_a_column(kind, value, expected):
    written = table(Parquet(types={"x": kind}), [(None, {"x": value})])["x"]
    assert (written.type, written.to_pylist()) == (kind, [expected])


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.int64(), 1.5),
        (pa.int8(), 300),
        (pa.date32(), NOON),
        (pa.struct({"a": pa.int8()}), {"a": 1, "b": 2}),
    ],
)
def test_no_value_is_cut_to_fit_a_fixed_type(kind, value):
    with pytest.raises(DataError, match="column 'x'"):
        write(Parquet(types={"x": kind}), [(None, {"x": value})])


def stored(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def test_int96_is_exact_in_every_year():
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    far = [datetime(9999, 12, 31), datetime(1, 1, 1), None, datetime(1969, 12, 31, 23, 59, 59, 999999)]
    rows = values(read(Parquet(), stored({"t": far, "l": [[t] for t in far]}, **options)))
    assert rows == [{"t": t, "l": [t]} for t in far]
    [row] = values(read(Parquet(), stored({"t": pa.array([1_000_000_123], pa.timestamp("ns"))}, **options)))
    assert row["t"].isoformat() == "1970-01-01T00:00:01.000000123"


def test_a_footer_that_counts_no_rows():
    data, total = stored({"v": [1, 2, 3]}), b"\x16\x06\x19\x1c"  # num_rows, and then the list of row groups
    wrong = data.replace(total, b"\x16\x00\x19\x1c")
    assert pq.read_metadata(io.BytesIO(wrong)).num_rows == 0
    assert values(read(Parquet(), wrong, split_size=100)) == [{"v": 1}, {"v": 2}, {"v": 3}]


@pytest.mark.parametrize("name", ["x.parquet.gz", "x.parquet.zst", "x.parquet.snappy"])
def test_a_file_that_is_named_after_the_codec_of_its_pages(name):
    assert values(read(Parquet(), stored({"v": [1]}, compression="gzip"), name)) == [{"v": 1}]


def test_a_date_that_python_lacks_is_named_by_column_and_row():
    message = refusal(Parquet(), stored({"n": [1, 2], "valid_to": pa.array([0, 2**31 - 1], pa.date32())}))
    assert "row 1: the column 'valid_to'" in message and "columns=" in message and "Copy" not in message


def test_a_row_that_a_job_keeps_or_changes_never_shows_in_another(tmp_path):
    pq.write_table(pa.table({"n": range(60), "m": range(60)}), tmp_path / "in")
    kept = []
    with open(tmp_path / "in", "rb") as file:
        for number, row in Parquet().read(file, 0, file.seek(0, 2)):
            assert list(row.items()) == [("n", number), ("m", number)]
            if number % 5 == 0:
                kept.append(row)
            elif number % 5 < 3:
                row["n" if number % 5 == 1 else "other"] = row.pop("n")
    assert kept == [{"n": n, "m": n} for n in range(0, 60, 5)]
