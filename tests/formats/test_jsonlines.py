import json
from datetime import date

import numpy as np
import pytest

from aiomr.errors import DataError
from aiomr.formats import JSONLines
from aiomr.job import Desc
from tests.formats.helpers import read, read_every_way, refusal, values, write

AWKWARD = [
    2**64,
    -(2**63) - 1,
    10**40 + 1,
    float("nan"),
    -float("inf"),
    -0.0,
    1e22,
    "\ud800",
    "null\u2028",
    None,
]


def test_offsets_and_empty_lines():
    data = b'\xef\xbb\xbf{"a": 1}\r\n\n  \n[2]\nnull\n\xef\xbb\xbf"joined"'
    assert read_every_way(JSONLines(), data) == [(0, {"a": 1}), (17, [2]), (21, None), (26, "joined")]


@pytest.mark.parametrize("value", AWKWARD, ids=ascii)
def test_values_are_exact_both_ways(value):
    nested = {"x": [value, 1.5]}
    assert repr(values(read(JSONLines(), json.dumps(nested).encode()))) == repr([nested])
    assert repr(json.loads(write(JSONLines(), [(value, nested)]))) == repr({"key": value, "value": nested})


def test_stand_ins():
    pair = (Desc("a"), date(2024, 1, 2)), {"n": np.int64(1), "x": np.array([np.nan, 1]), 3: np.float64(0.5)}
    assert write(JSONLines(), [pair]) == b'{"key":["a","2024-01-02"],"value":{"n":1,"x":[NaN,1.0],"3":0.5}}\n'
    assert write(JSONLines(keys=False), [(object(), "é")]) == '"é"\n'.encode()


def circular():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize("value", [object(), {(1, 2): 3}, circular(), [None, 1j]])
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises(DataError, match=r"Records\(\)"):
        write(JSONLines(), [(1, value)])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (json.dumps({"a": [1, 2]}, indent=2).encode(), "pretty-printed"),
        (b'[{"a": 1},\n{"a": 2}]', "jq -c"),
        (b'1\n{"a": 1,}', "no comma"),
        (b"// note\n1", "comments"),
        (b'1\n{"a": "cut', "byte 2: the line is not one JSON value: Unterminated string"),
        (b"[" * 200_000, "nested too deeply"),
        (b"1" * 5000, "too many digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(data, cause):
    assert cause in refusal(JSONLines(), data)
