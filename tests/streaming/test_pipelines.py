"""Jobs against their `cat | map | sort | reduce` pipelines."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster import manifest

SCRIPTS = {
    "map.py": f"""#!{sys.executable}
import sys
for line in sys.stdin.buffer:
    sys.stdout.buffer.writelines(word + b"\\t1\\n" for word in line.split())
""",
    "sum.py": f"""#!{sys.executable}
import itertools, sys
rows = (line.split(b"\\t") for line in sys.stdin.buffer)
for word, group in itertools.groupby(rows, lambda row: row[0]):
    sys.stdout.buffer.write(b"%b\\t%d\\n" % (word, sum(int(row[1]) for row in group)))
""",
    "map.awk": '{ for (i = 1; i <= NF; i++) print tolower($i) "\\t1" }',
    "sum.awk": """BEGIN { FS = "\\t" }
NR > 1 && $1 "" != word { print word "\\t" n; n = 0 }
{ word = $1 ""; n += $2 }
END { if (NR) print word "\\t" n }""",
}
PYTHON, AWK = ("./map.py", "./sum.py"), ("awk -f map.awk", "awk -f sum.awk")


@pytest.fixture(autouse=True)
def scripts(here):
    for name, source in SCRIPTS.items():
        Path(name).write_text(source)
        Path(name).chmod(0o755)


@pytest.fixture
def small(tmp_path):
    words = [b"the", b"The", b"then", b"tide", b"10", b"1e1", b"a\\tb", b"caf\xe9", "café".encode(), b"'"]
    rng = random.Random(1)
    lines = (b" ".join(rng.choices(words, k=rng.randrange(9))) + b"\n" for _ in range(3000))
    (tmp_path / "small.txt").write_bytes(b"".join(lines))
    return tmp_path / "small.txt"


@pytest.fixture(params=["small", "shakespeare"])
def text(request):
    return request.getfixturevalue(request.param)


def shell(pipeline):
    return subprocess.run(["bash", "-eo", "pipefail", "-c", pipeline], capture_output=True, check=True).stdout


def job(text, mapper, reducer):
    splits = "--split-size", text.stat().st_size // 3
    return "-input", text, "-mapper", mapper, "-reducer", reducer, "-file", *SCRIPTS, *splits


@pytest.mark.parametrize(("mapper", "reducer"), [PYTHON, AWK], ids=["python", "awk"])
def test_word_count(stream, text, mapper, reducer):
    assert stream(*job(text, mapper, reducer)).stdout == shell(f"cat {text} | {mapper} | sort | {reducer}")


def test_cat_and_wc(stream, text):
    """A line with no tab gains one on its way to the reducer, and again on its way out, as in Hadoop."""
    tab = "sed '/\\t/!s/$/\\t/'"
    expected = shell(f"cat {text} | {tab} | sort | wc | {tab}")
    assert stream(*job(text, "/bin/cat", "wc")).stdout == expected


def test_a_combiner_and_several_reducers(stream, small):
    stream(*job(small, *AWK), "-combiner", AWK[1], "-numReduceTasks", 3, "-output", "out")
    expected = shell(f"cat {small} | {AWK[0]} | sort | {AWK[1]}")
    assert shell("sort -m out/part-00000 out/part-00001 out/part-00002") == expected
    stats = manifest("out")["stats"]
    assert stats["map_input_records"] == 3000
    assert stats["map_output_records"] == len(small.read_bytes().split())
    assert stats["reduce_output_records"] == expected.count(b"\n")
    assert stats["shuffle_records"] <= 4 * expected.count(b"\n")


@pytest.mark.parametrize("where", [["--inline"], ["--local", "--slots", "2"]], ids=["inline", "local"])
def test_without_a_cluster(stream, small, where):
    expected = shell(f"cat {small} | {AWK[0]} | sort | {AWK[1]}")
    assert stream(*job(small, *AWK), where=where).stdout == expected


def test_in_pure_python(stream, small, monkeypatch):
    monkeypatch.setenv("AIOMR_PURE_PYTHON", "1")
    done = stream(*job(small, *AWK), "-combiner", AWK[1], where=["--inline"])
    assert "pure Python" in done.stderr
    assert done.stdout == shell(f"cat {small} | {AWK[0]} | sort | {AWK[1]}")


@pytest.mark.parametrize("no_reducer", [["-reducer", "NONE"], ["-D", "mapred.reduce.tasks=0"]], ids=str)
def test_a_map_only_job_keeps_its_order(stream, small, no_reducer):
    shell(f"gzip -k {small}")
    words = "-input", small, "-input", f"{small}.gz", "-mapper", AWK[0], "-file", "map.awk", *no_reducer
    assert stream(*words, "--split-size", 20_000).stdout == shell(f"cat {small} {small} | {AWK[0]}")
