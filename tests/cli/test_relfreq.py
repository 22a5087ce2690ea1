"""The main job, end to end."""

import os
import socket
import string
from collections import Counter
from itertools import pairwise

import pytest

from tests.cluster import EXAMPLES, ROOT, aiomr, manifest, read_parts, rows


def bigram_counts(path):
    counts = Counter()
    for line in path.read_text().split("\n"):
        stripped = (
            word.strip("".join(set(word) - set(string.ascii_lowercase))) for word in line.lower().split()
        )
        counts.update(pairwise(filter(None, stripped)))
    return counts


def frequencies(counts):
    totals = Counter()
    for (a, _), n in counts.items():
        totals[a] += n
    return {(a, b): n / totals[a] for (a, b), n in counts.items()}


def parse(text):
    table = {(a, b): float(frequency) for a, b, frequency in rows(text)}
    assert len(table) == len(rows(text))
    return table


SAMPLE = frequencies(bigram_counts(EXAMPLES / "data/harbour.txt"))


def test_the_three_commands(cluster, tmp_path):
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", 7460)) == 0:
            pytest.skip("the default port is in use")
    options = {"env": os.environ | {"AIOMR_HOME": str(tmp_path / "home")}, "cwd": ROOT}
    cluster.start("coordinator", **options).wait_for("aiomr worker --connect")
    cluster.start("worker", "--connect", "localhost", **options)
    done = aiomr("submit", "examples/relfreq.py", **options)
    assert "on the cluster at 127.0.0.1:7460" in done.stderr
    assert parse(done.stdout) == SAMPLE


@pytest.mark.parametrize(("flags", "where"), [((), "on an embedded cluster"), (("--inline",), "inline")])
def test_submit_alone(flags, where):
    done = aiomr("submit", "examples/relfreq.py", *flags, cwd=ROOT)
    assert f"Running {where}" in done.stderr
    assert parse(done.stdout) == SAMPLE


def test_the_python_twin_gives_the_same_and_says_so():
    pure = os.environ | {"AIOMR_PURE_PYTHON": "1"}
    done = aiomr("submit", EXAMPLES / "relfreq.py", "--reducers", 2, env=pure)
    assert parse(done.stdout) == SAMPLE
    assert "pure Python" in done.stderr
    assert "pure Python" in aiomr("--version", env=pure).stdout


@pytest.mark.skipif(not os.environ.get("AIOMR_REQUIRE_COMPILED"), reason="the compiled path is optional here")
def test_the_data_path_is_compiled():
    assert "compiled" in aiomr("--version").stdout


def test_shakespeare_on_three_workers_with_spills(cluster, shakespeare, tmp_path):
    cluster.start_coordinator()
    cluster.start_workers(3, "--memory", "4MB")
    cluster.run("submit", EXAMPLES / "relfreq.py", shakespeare, "--reducers", 5, "-o", tmp_path / "out")
    result = parse(read_parts(tmp_path / "out"))
    assert result == frequencies(bigram_counts(shakespeare))
    published = {"again": 2, "and": 2, "are": 1, "as": 1, "away": 2}
    assert {word: result["dream", word] for word in published} == {w: n / 79 for w, n in published.items()}
    record = manifest(tmp_path / "out")
    assert (len(record["parts"]), record["settings"]["budget"]) == (5, 4_000_000)
    assert record["stats"]["spills"] >= record["stats"]["map_tasks"] == 3
