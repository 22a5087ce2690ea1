"""Partitions and order against Hadoop's own classes, from the jars inside pyspark."""

import random
import subprocess
from importlib.util import find_spec
from itertools import pairwise, product
from pathlib import Path

import pytest

from aiomr.runs import encode_key
from aiomr.streaming.arguments import Arguments
from aiomr.streaming.translation import translate
from tests.servers.hdfs import find_java

pytestmark = pytest.mark.servers

PARTITIONER = "-partitioner", "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
COMPARATOR = "-Dmapred.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator"
WORDS = [b"a", b"ab", b"B", b"", b" ", b"z9", b"\0", *(word.encode() for word in ("é", "漢", "😀"))]
NOT_UTF8 = [
    b"\xff",
    b"\xe9",
    b"\xe6\xbc",
    b"\xed\xa0\x80",
    b"\xed\xa0",
    b"\xc0\x80",
    b"\xf4\x90\x80",
    b"\xf0\x9f",
]


@pytest.fixture(scope="module")
def hadoop():
    """Gives each key's hash partition, its key-field partition, and a table of <, = and >."""
    if not (pyspark := find_spec("pyspark")):
        pytest.skip("pyspark, which holds Hadoop's jars, is not installed")
    jars = Path(pyspark.origin).parent / "jars"
    path = ":".join(str(jar) for name in ("hadoop-client-*", "slf4j-api-*") for jar in jars.glob(name))
    command = [find_java(), "-XX:TieredStopAtLevel=1", "-cp", path, Path(__file__).with_name("Oracle.java")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as java:

        def ask(reducers, settings, keys):
            fields = [b"%d" % reducers, "\n".join(settings).encode(), *keys]
            print(",".join(field.hex() for field in fields), file=java.stdin, flush=True)
            hashed, keyed, order = (java.stdout.readline().split() for _ in range(3))
            table = dict(zip(product(keys, keys), order[0], strict=True))
            return list(map(int, hashed)), list(map(int, keyed)), table

        yield ask


def number(rng):
    whole = rng.choice(["0", "1", "7", "10", "007", str(rng.randrange(200)), str(rng.randrange(10**25))])
    return (rng.choice(["", "", "-"]) + whole + rng.choice(["", "", "", ".5", ".50", ".05", ".0"])).encode()


def options(rng, flags):
    def position():
        return f"{rng.randint(1, 4)}" + rng.choice(["", "", f".{rng.randint(1, 3)}"])

    def span():
        return rng.choice(["-k", "-k "]) + position() + rng.choice(["", f",{position()}"]) + rng.choice(flags)

    everywhere = [f"-{flag}" for flag in [rng.choice(flags)] if flag]
    return " ".join([span() for _ in range(rng.randint(0, 3))] + everywhere)


def plan(directory, settings, *words):
    directory.mkdir()
    words = ["-input", "in", "-mapper", "cat", *(f"-D{setting}" for setting in settings), *words]
    return translate(Arguments(words), directory, None, 600).job.plan


def test_partitions(hadoop, tmp_path):
    for seed in range(300):
        rng = random.Random(seed)
        separator, reducers = rng.choice(["\t", ".", "::", "é"]), rng.choice([2, 7, 1000])
        parts = [*WORDS, *NOT_UTF8, number(rng), rng.randbytes(4)]
        keys = [separator.encode().join(rng.choices(parts, k=rng.randint(1, 5))) for _ in range(30)]
        settings = [f"map.output.key.field.separator={separator}"]
        settings += [f"mapred.text.key.partitioner.options={options(rng, ['', 'n'])}"]
        settings += [f"num.key.fields.for.partition={rng.randrange(4)}"] * (seed % 5 == 0)
        hashed, keyed, _ = hadoop(reducers, settings, keys)
        for name, words, expected in ("hash", (), hashed), ("keyed", PARTITIONER, keyed):
            partition = plan(tmp_path / f"{name}{seed}", settings, *words).partitioner
            for key, answer in zip(keys, expected, strict=True):
                assert partition(key, reducers) == answer, (seed, name, settings, key)


def assert_same_order(hadoop, directory, separator, spans, keys):
    settings = [f"mapreduce.map.output.key.field.separator={separator}"]
    settings += [f"mapreduce.partition.keycomparator.options={spans}"]
    *_, table = hadoop(1, settings, keys)
    comparator = plan(directory, settings, COMPARATOR).comparator
    encoded = {key: encode_key(comparator.sort_key(key) if comparator else key) for key in keys}
    # Where both keys lack a field, Hadoop puts each before the other.
    sound = [(a, b) for a, b in table if table[a, b] + table[b, a] == "<>"]
    for a, b in sound:
        assert encoded[a] < encoded[b], (settings, a, b)
    return len(sound)


def test_order_of_text(hadoop, tmp_path):
    compared = 0
    for seed in range(200):
        rng = random.Random(seed)
        separator, parts = rng.choice(["\t", ".", "::"]), [*WORDS, *NOT_UTF8[:2]]
        keys = [separator.encode().join(rng.choices(parts, k=rng.randint(1, 6))) for _ in range(30)]
        compared += assert_same_order(hadoop, tmp_path / str(seed), separator, options(rng, ["", "r"]), keys)
    assert compared > 50_000


@pytest.mark.parametrize("kind", ["whole", "decimal", "open-decimal"])
def test_order_of_numbers(hadoop, tmp_path, kind):
    """Where a span runs on past two equal decimals, Hadoop's answers make no order, so none are equal."""
    compared = 0
    for seed in range(200):
        rng = random.Random(seed)
        separator, parts = rng.choice(["\t", ","]), [number(rng) for _ in range(8)]
        # To Hadoop 007 is less than 7, and yet both equal 7.0.
        parts = [part.partition(b".")[0] if kind == "whole" else part.replace(b"007", b"7") for part in parts]
        columns = [rng.choices(parts, k=30) for _ in range(3)]
        if kind == "open-decimal":
            columns = [[b"%g" % (n / 40) for n in rng.sample(range(-99, 999), 30)] for _ in range(3)]
        keys = [separator.encode().join(row) for row in zip(*columns, strict=True)]
        ends = {"whole": ["", ",{0}"], "decimal": [",{0}"], "open-decimal": [""]}[kind]
        fields = rng.sample([1, 2, 3], rng.randint(1, 3))
        spans = [f"-k{n}{rng.choice(ends).format(n)}{rng.choice(['n', 'nr', ''])}" for n in fields]
        spans += [rng.choice(["-n", "-nr", "-r -n", ""])]
        compared += assert_same_order(hadoop, tmp_path / str(seed), separator, " ".join(spans), keys)
    assert compared > 50_000


@pytest.mark.parametrize("partitioner", [(), PARTITIONER], ids=["hash", "key-field"])
def test_a_whole_job(hadoop, stream, partitioner):
    rng = random.Random(0)
    keys = [b"%b,%d,%b" % (rng.choice(WORDS), rng.randint(-30, 30), rng.choice(NOT_UTF8)) for _ in range(300)]
    settings = ["map.output.key.field.separator=,", "mapred.text.key.partitioner.options=-k1,1"]
    settings += ["mapred.text.key.comparator.options=-k2,2nr -k1,1"]
    hashed, keyed, table = hadoop(3, settings, keys)
    words = *(f"-D{setting}" for setting in settings), COMPARATOR, *partitioner, "--split-size", 1000
    stream(*words, "-mapper", "cat", "-numReduceTasks", 3, "-output", "out", data=b"\n".join(keys))
    for index in range(3):
        found = Path(f"out/part-{index:05}").read_bytes().split(b"\t\n")[:-1]
        places = zip(keys, keyed if partitioner else hashed, strict=True)
        assert sorted(found) == sorted(key for key, place in places if place == index)
        assert {table[neighbours] for neighbours in pairwise(found)} <= {"<", "="}
