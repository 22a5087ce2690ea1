import json
import math
import random
import sys
from collections import Counter
from itertools import accumulate

import pytest

import aiomr
from aiomr.submit.inputs import NoInputs
from aiomr.submit.job_file import load
from tests.cluster import EXAMPLES, read_parts, rows
from tests.examples import answers
from tests.examples.table import DATASETS, NEED_MORE, SOUND, TABLES, UNSOUND, Example

DATA = EXAMPLES / "data"
OWN_INPUTS = {
    "mean": ["weights.tsv"],
    "secondary_sort": ["gauges.csv"],
    "inverted_index": ["market.txt", "harbour.txt"],
    "join": ["boats.csv", "catches.jsonl"],
    "graph": ["ferries.txt"],
    "bfs": ["ferries.txt"],
    "pagerank": ["ferries.txt"],
}


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


class Dividing:
    """A client that gives every job several splits and reducers."""

    def __init__(self, client, split_size):
        self._client, self._split_size = client, split_size
        self.stats = []

    async def run(self, job, inputs):
        reducers = 3 if job.reduce else None
        result = await self._client.run(job, inputs, reducers=reducers, split_size=self._split_size)
        self.stats.append(result.stats)
        return result


async def run(client, example, paths=(), split_size=64):
    work, client = load(example.path, example.parameters), Dividing(client, split_size)
    inputs = NoInputs(map(str, paths))
    result = await (client.run(work, inputs) if isinstance(work, aiomr.Job) else work(client, inputs))
    assert client.stats[0]["map_tasks"] > 1 and client.stats[0]["reduce_tasks"] == 3
    return result


def name_of(example):
    return example.target.partition(".")[0]


def assert_right(result, example, paths, **options):
    name = name_of(example)
    options |= dict(parameter.split("=") for parameter in example.parameters)
    found, expected = list(result), getattr(answers, name)(paths, **options)
    assert expected
    if name in ("sort", "sorted_bigrams"):
        assert found == expected
    elif name in ("pmi", "pagerank"):
        assert len(found) == len(expected)
        assert dict(found) == {key: pytest.approx(value, abs=1e-12) for key, value in expected}
    else:
        assert sorted(found, key=repr_of_key) == sorted(expected, key=repr_of_key)
    if name == "pagerank":
        assert [rank for _, rank in found] == sorted((rank for _, rank in found), reverse=True)
    if name == "secondary_sort":
        assert sorted(found, key=lambda pair: pair[0][0]) == expected


def repr_of_key(pair):
    return repr(pair[0])


def test_the_table_has_every_example():
    files = {path.name for path in EXAMPLES.glob("*.py")} - {"words.py"}
    assert {example.target.partition(":")[0] for example in SOUND + DATASETS + TABLES + NEED_MORE} == files
    assert not set(SOUND) & set(UNSOUND)


@pytest.mark.parametrize("example", SOUND, ids=str)
async def test_on_its_own_data(client, example):
    paths = [DATA / name for name in OWN_INPUTS.get(name_of(example), ["harbour.txt"])]
    options = {"name": lambda path: f"data/{path.name}"} if name_of(example) == "inverted_index" else {}
    assert_right(await run(client, example), example, paths, **options)


def made_up_inputs(name):
    """Lines for each file, with what the samples lack: skew, repeats, odd characters and loose ends."""
    draw = random.Random(3)
    if name == "mean":
        return [[f"k{int(draw.expovariate(0.2))}\t{draw.randint(-(10**6), 10**6)}" for _ in range(900)]]
    if name == "secondary_sort":
        times = [f"2024-03-{day:02}T{hour:02}:30" for day in range(1, 20) for hour in range(24)]
        readings = [f"s{draw.randrange(9)},{time},{draw.random()}" for time in draw.sample(times, 400)]
        return [["sensor,time,reading", *readings]]
    if name == "join":
        catches = [{"boat": draw.randrange(50), "fish": "cod", "kg": kg} for kg in range(300)]
        return [["id,name,port", *(f"{n},b{n},p{n % 3}" for n in range(10, 70))], map(json.dumps, catches)]
    if name in ("graph", "bfs", "pagerank"):  # an edge list; the nodes from 150 up are only targets
        return [["1\t1", *(f"{draw.randrange(150)}\t{draw.randrange(200)}" for _ in range(500)), "", "201"]]
    vocabulary = [
        "The",
        "the,",
        "it's",
        "--",
        "été",
        "a\\b",
        "x\ty",
        *(a + b for a in "abcde" for b in "fghij"),
    ]
    return [[" ".join(draw.choices(vocabulary, k=draw.randrange(9))) for _ in range(150)] for _ in "ab"]


VARIED = [
    *(example for example in SOUND if example.target not in ("pagerank.py", "mean.py")),
    Example("cooccur_pairs.py", ("window=1",)),
    Example("pmi.py", ("threshold=1",)),
    Example("pagerank.py", ("iterations=4", "jump=0.3")),
]


@pytest.mark.parametrize("example", VARIED, ids=str)
async def test_on_other_data(client, example, tmp_path):
    paths = []
    for number, lines in enumerate(made_up_inputs(name_of(example))):
        paths.append(tmp_path / f"{9 - number}.txt")
        paths[-1].write_text("".join(f"{line}\n" for line in lines))
    assert_right(await run(client, example, paths, split_size=1500), example, paths)


@pytest.mark.parametrize("target", ["pagerank.py", "pmi.py", "cooccur_stripes.py"])
def test_floats_and_dicts_come_out_as_the_same_bytes_on_every_run(shared_cluster, target):
    arguments = EXAMPLES / target, "--split-size", 40, "--reducers", 4
    first, second = (shared_cluster.run("submit", *arguments).stdout for _ in range(2))
    assert first == second != ""


def test_stripes_give_the_rows_of_order_inversion(shared_cluster):
    pairs, stripes = (
        shared_cluster.run("submit", EXAMPLES / name).stdout for name in ("relfreq.py", "relfreq_stripes.py")
    )
    assert pairs == stripes
    assert ["boats", "came", repr(1 / 3)] in rows(pairs)


def test_sorted_parts_hold_the_lines_unchanged(shared_cluster, tmp_path):
    lines = ["b\tc", "", "a\\n", "é", "Z", "b\tc"]
    (tmp_path / "in").write_text("\n".join(lines))
    shared_cluster.run(
        "submit", EXAMPLES / "sort.py", tmp_path / "in", "--reducers", 3, "-o", tmp_path / "out"
    )
    assert read_parts(tmp_path / "out").splitlines() == sorted(lines)


async def test_in_mapper_combining_flushes_at_its_limit(client):
    emitted = []
    for limit in 1, 1000:
        job = load(str(EXAMPLES / "wordcount_inmapper.py"), [f"limit={limit}"])
        emitted.append((await client.run(job, [(0, "a b a"), (1, "b a")])).stats["map_output_records"])
    assert emitted == [4, 2]


async def test_the_join_counts_catches_of_unknown_boats(client):
    assert (await run(client, Example("join.py"))).counters == {"catches of unknown boats": 1}


async def test_search_refuses_a_source_that_is_not_in_the_graph(client):
    with pytest.raises(aiomr.UsageError, match="no node 'atlantis'"):
        await run(client, Example("bfs.py", ("source=atlantis",)))


async def test_search_gives_the_published_figures(client, public_data):
    example = Example("bfs.py", ("source=367",))
    result = await run(client, example, [public_data / "p2p-Gnutella08-adj.txt"], split_size=60_000)
    at_distance = Counter(distance for _, distance in result)
    reached = list(accumulate(at_distance[distance] for distance in sorted(at_distance)))
    assert reached == [1, 9, 65, 257, 808, 1934, 3479, 4790, 5444, 5797, 5920, 5990, 6018, 6026, 6028]


async def test_pagerank_gives_the_published_figure(client, public_data):
    graph = public_data / "p2p-Gnutella08-adj.txt"
    ranks = list(await run(client, Example("pagerank.py"), [graph], split_size=60_000))
    assert (len(ranks), ranks[0][0], round(math.log(ranks[0][1]), 5)) == (6301, "367", -6.03734)
    assert math.fsum(rank for _, rank in ranks) == pytest.approx(1, abs=1e-12)


async def test_bigrams_give_the_published_figures(client, shakespeare):
    result = await run(client, Example("sorted_bigrams.py"), [shakespeare], split_size="2MB")
    after_dream = [(b, count) for (a, b), count in result if a == "dream"]
    assert after_dream[:5] == [("again", 2), ("and", 2), ("are", 1), ("as", 1), ("away", 2)]
    assert sum(count for _, count in after_dream) == 79


def test_both_passes_of_pmi_read_standard_input(shared_cluster):
    piped = shared_cluster.run("submit", EXAMPLES / "pmi.py", "-", input=(DATA / "harbour.txt").read_text())
    assert piped.stdout == shared_cluster.run("submit", EXAMPLES / "pmi.py").stdout != ""
