import csv
import io
import random
from datetime import date

import pytest

from aiomr.errors import DataError
from aiomr.formats import CSV, csv_rows, read_records
from tests.formats.helpers import read, read_every_way, refusal, reusing_one_dict, values, write

ROWS = [{"name": "Lee, Bo", "n": "1"}, {"name": "Zoë", "n": "2"}]
TABLE = 'name,n\n"Lee, Bo",1\nZoë,2\n'


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r").rstrip(),
        TABLE.replace("\n", "\r\r\n"),
        "name;n\nLee, Bo;1\nZoë;2\n",
        "name\tn\nLee, Bo\t1\nZoë\t2\n",
        "name|n\nLee, Bo|1\nZoë|2\n",
        "sep=:\nname:n\nLee, Bo:1\nZoë:2\n",
        '"name","n"\n"Lee, Bo","1"\n"Zoë","2"\n',
        'name, n\n"Lee, Bo", "1"\nZoë, 2\n',
        'name ,n,\n"Lee, Bo",1,\nZoë,2\n',
        '\n,\nname,n\n\n"Lee, Bo",1\n,\n  \nZoë,2\n,,,\n\n',
        "Staff list\n" + TABLE,
        "Staff list,\n,\n" + TABLE,
        "# Exported: 2021-03-01\n# By: payroll\n" + TABLE,
        "Staff, by name\n\nname;n\nLee, Bo;1\nZoë;2\n",
    ],
)
def test_files_as_people_save_them(text):
    assert values(read_every_way(CSV(), text.encode())) == ROWS


def test_notes_above_a_wider_table():
    assert values(read(CSV(), b"Account,12\nMonth,May\n\na,b,c\n1,2,3\n")) == [{"a": "1", "b": "2", "c": "3"}]


def test_decimal_commas_do_not_make_the_header_a_title():
    assert values(read(CSV(), b"a;b\n1,5;2,5\n3,5;4,5\n"))[0] == {"a": "1,5", "b": "2,5"}


def test_one_column_and_an_unnamed_column():
    assert values(read(CSV(), b'word\nword\n"a,b"\nc;d e\nf\ng\n')) == [
        {"word": word} for word in ("word", "a,b", "c;d e", "f", "g")
    ]
    assert values(read(CSV(), b",a\n0,x\n")) == [{"": "0", "a": "x"}]


@pytest.mark.parametrize("data", [b"", b"\n\n", b"a,b", b"a,b\r\n", b"sep=;\n"])
def test_no_rows(data):
    assert read_every_way(CSV(), data) == []


def test_quoted_line_breaks_and_offsets():
    assert read_every_way(CSV(), b'a,"b\nc"\n1,"x\r\n2,y\n"\n5" nail,""""\n') == [
        (8, {"a": "1", "b\nc": "x\r\n2,y\n"}),
        (20, {"a": '5" nail', "b\nc": '"'}),
    ]


def test_awkward_quoting_agrees_with_the_csv_module_at_any_split_size():
    draw = random.Random(1)
    cells = ["x", 'x"', '""', '"\n"', '",\n"', '"\n,"', '"""\n"""', '"\nx,x\n"', '"\r"', "y" * 300]
    for _ in range(60):
        chosen = draw.sample(cells, draw.randint(1, 4))
        text = "a,b\n" + "".join(",".join(draw.choices(chosen, k=2)) + "\n" for _ in range(150))
        expected = [row for row in csv.DictReader(io.StringIO(text, newline="")) if any(row.values())]
        assert values(read(CSV(), text.encode(), split_size=len(text) // draw.randint(2, 12))) == expected


@pytest.mark.parametrize("row", [b"1,plain\n", b'1,"two\nlines"\n'])
def test_a_late_split_does_not_read_from_the_start(row):
    class Counting(io.BytesIO):
        count = 0

        def readinto(self, buffer):
            self.count += (size := super().readinto(buffer))
            return size

    data = b"a,b\n" + row * 200_000
    file = Counting(data)
    assert len(list(read_records(CSV(), file, "x", len(data), len(data) - 100 * len(row), len(data)))) == 100
    assert file.count < len(data) / 10


def test_a_big_field():
    field = "line\n" * 100_000
    assert values(read(CSV(), f'a,b\n1,"{field}"\n2,c\n'.encode(), split_size=200_000)) == [
        {"a": "1", "b": field},
        {"a": "2", "b": "c"},
    ]


@pytest.mark.parametrize("split_size", [50, 1000, None])
def test_a_row_past_the_limit_is_refused_however_it_is_split(monkeypatch, split_size):
    monkeypatch.setattr(csv_rows, "MAX_ROW_SPAN", 100)
    assert "byte 4: the row is over" in refusal(
        CSV(), b'a,b\n1,"' + b"2,3\n" * 99 + b'"\n', split_size=split_size
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a,b\n1,2\n3\n", "byte 8: the row ['3'] has 1 field"),
        (b"a,b\n1,2\n3,4,5\n", "has 3 fields"),
        (b"a,b\nx,y,z\nu,v,w\n", "has 3 fields"),
        (b"a,b\n\nx,y,z\n", "skip_lines=2"),
        (b"a,b,a\n1,2,3\n", "two columns named 'a'"),
        (b'a,b\n1,"open\n2,3\n', "byte 4: bad quoting in this row: a quote is never closed"),
        (b'a,b\n1,"x"y\n', "bad quoting"),
        (b"1,2\n3,4\n", "header seems missing"),
        (b"a,b;c\n1,2;3\n", "could be ',' or ';'"),
        (b"\ntags\nred|big\nblue|small\ngreen|big\n", "skip_lines=2"),
        (b"name\nAnn\nBo\nLee, Cy\n", "cannot tell"),
        (b"a,b\n1,2\n\xef\xbb\xbfa,b\n3,4\n", "repeats the header"),
    ],
)
@pytest.mark.parametrize("split_size", [1, None])
def test_refusals_name_the_cause(data, cause, split_size):
    assert cause in refusal(CSV(), data, split_size=split_size)


@pytest.mark.parametrize(
    ("format", "data", "row"),
    [
        (CSV(delimiter=";"), b"a,b;c\n1,2;3\n", {"a,b": "1,2", "c": "3"}),
        (CSV(columns=["x", "y"]), b"1;2\n", {"x": "1", "y": "2"}),
        (CSV(columns=["x", "y"], skip_lines=1), b"a,a\n1,2\n", {"x": "1", "y": "2"}),
        (CSV(skip_lines=0), b"0,1\n5,6\n", {"0": "5", "1": "6"}),
        (CSV(skip_lines=1), b'"Odd, title\na,b\n1,2\n', {"a": "1", "b": "2"}),
        (CSV(pad_rows=True), b"a,b\n1\n", {"a": "1", "b": ""}),
        (CSV(encoding="utf-16"), "a\tb\r\né\t2\r\n".encode("utf-16"), {"a": "é", "b": "2"}),
    ],
)
def test_options(format, data, row):
    assert values(read_every_way(format, data)) == [row]


@pytest.mark.parametrize(
    ("format", "pairs", "text"),
    [
        (CSV(), [("k", {"a": 1, "b": 0.5}), ("l", {"b": None})], "key,a,b\r\nk,1,0.5\r\nl,,\r\n"),
        (CSV(), [(("k", None), {"a": date(2024, 1, 2)})], "key_1,key_2,a\r\nk,,2024-01-02\r\n"),
        (CSV(), [(None, {"a": [1, 2]})], 'a\r\n"[1,2]"\r\n'),
        (CSV(keys=False, delimiter=";"), [(7, {"a": 1, "b": 2})], "a;b\r\n1;2\r\n"),
        (CSV(), [(("a", "b"), (1, -2)), ("c", None), ("", None)], 'a,b,1,-2\r\nc\r\n""\r\n'),
        (CSV(columns=["a", "b"]), [(None, {"b": 1}), (None, {"a": 2})], "a,b\r\n,1\r\n2,\r\n"),
        (CSV(columns=["n"]), [("word", 3)], "key,n\r\nword,3\r\n"),
        (CSV(), [], ""),
        (CSV(escape_formulas=False), [("=1", None)], "=1\r\n"),
        (CSV(encoding="utf-8-sig"), [("é", None)], "\ufeffé\r\n"),
    ],
)
def test_output(format, pairs, text):
    assert write(format, pairs).decode() == text


def test_text_stays_text_in_a_spreadsheet():
    formulas, harmless = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1"], ["-5", "+1.5", 'a"\n=b']
    data = write(CSV(), [(None, {"=name": text}) for text in formulas + harmless])
    cells = [cell for [cell] in csv.reader(io.StringIO(data.decode(), newline=""))]
    assert cells == ["'=name", *("'" + text for text in formulas), *harmless]


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([(1, {"a": 1}), (2, {"b": 1})], "columns="),
        ([(1, {"a": 1}), (2, 3)], "every value a dict"),
        ([(1, {"a": 1}), ((1, 2), {"a": 1})], "same number of fields"),
        ([(1, {"key": 1})], "keys=False"),
        ([(1, b"x")], "bytes"),
    ],
)
def test_output_refusals(pairs, cause):
    with pytest.raises(DataError, match=cause):
        write(CSV(), pairs)


def test_a_reused_value_is_written_as_it_was():
    assert [row["items"] for row in values(read(CSV(), write(CSV(), reusing_one_dict())))] == [
        "[0]",
        "[0,1]",
        "[0,1,2]",
    ]


def test_a_quoted_empty_value_is_a_row_of_a_one_column_file():
    data = b'email\r\na@example.org\r\n""\r\n\r\n" "\r\nb@example.org\r\n'
    assert [row["email"] for row in values(read_every_way(CSV(), data))] == [
        "a@example.org",
        "",
        " ",
        "b@example.org",
    ]


@pytest.mark.parametrize("above", ["Details,,Values", ",Details,Values", "Details,Values,"])
def test_a_header_of_two_rows_is_refused_with_the_option_that_reads_it(above):
    data = f"{above}\nname,city,amount\nAnn,Leeds,12.50\nBo,York,8.25\n".encode()
    assert "CSV(skip_lines=1)" in refusal(CSV(), data)
    assert values(read(CSV(skip_lines=1), data))[0] == {"name": "Ann", "city": "Leeds", "amount": "12.50"}


def test_the_unnamed_index_of_pandas_is_no_second_header():
    assert values(read(CSV(), b",city\nAnn,Leeds\nBo,York\n"))[0] == {"": "Ann", "city": "Leeds"}


def test_quotes_that_are_escaped_with_a_backslash():
    data = b'id,text\n1,"say \\"hi\\", \\\\"\n2,C:\\dir\\\n3,"a\\\\\n\\"b\\n"\n'
    assert r'CSV(escape="\\")' in refusal(CSV(), data)
    rows = values(read_every_way(CSV(escape="\\"), data))
    assert [row["text"] for row in rows] == ['say "hi", \\', "C:\\dir\\", 'a\\\n"b\\n']
    assert values(read(CSV(escape="\\"), write(CSV(escape="\\"), [(None, row) for row in rows]))) == rows


def test_an_entry_that_is_a_column_only_as_text_says_so():
    with pytest.raises(DataError, match="entry 301, of type int, and the column is the text '301'"):
        CSV(columns=["200", "301"]).write(io.BytesIO(), [("/", {301: 1})])
