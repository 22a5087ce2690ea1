"""Whole-process times, beside the peers and for other shapes of job."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from benchmarks.timing import AIOMR, take_turns, timed

HERE = Path(__file__).parent
EXAMPLES = HERE.parent.parent / "examples"


class Work(NamedTuple):
    input: str
    job: str  # the class in jobs.py
    peers_job: str
    peers: str


WORK = {
    "wordcount": Work("text.txt", "WordCount", "wordcount", "spark dask hadoop"),
    "pairs": Work("text.txt", "Pairs", "pairs", "aiomr-1-slot aiomr-spark spark dask hadoop duckdb"),
    "pairs-own-combiner": Work("text.txt", "PairsOwnCombiner", "pairs", "spark"),
    "stripes": Work("text.txt", "Stripes", "stripes", "spark"),
    "mean": Work("ints.tsv", "Mean", "mean", "spark dask"),
    "sort": Work("records.txt", "Sort", "sort", "spark hadoop"),
    "tiny": Work("small.txt", "Pairs", "pairs", "spark dask hadoop"),
}
PLACES = {
    "aiomr": ["--workers", "1", "--slots", "2"],
    "aiomr-tcp": ["--workers", "2", "--slots", "1"],
    "aiomr-1-slot": ["--workers", "1", "--slots", "1"],
    "aiomr-spark": ["--spark", "local[2]"],
}
ALWAYS = ["floor", "aiomr", "aiomr-tcp"]
ENGINES = ["floor", *PLACES, "spark", "dask", "hadoop", "duckdb"]

SHAPES = {
    "Word count with no combiner": (f"{HERE}/shapes.py:NoCombiner", "text.txt"),
    "Word count of one gzip file": (f"{HERE}/jobs.py:WordCount", "text.txt.gz"),
    "Inverted index": (EXAMPLES / "inverted_index.py", "text.txt"),
    "PMI, two jobs": (EXAMPLES / "pmi.py", "text.txt"),
    "Sums from JSON Lines": (f"{HERE}/shapes.py:SalesFromJSON", "orders.jsonl"),
    "Sums from CSV": (f"{HERE}/shapes.py:SalesFromCSV", "orders.csv"),
    "Sums of nested dicts": (f"{HERE}/shapes.py:NestedSums", "orders.jsonl"),
    "Dicts through the shuffle": (f"{HERE}/shapes.py:DictValues", "orders.jsonl"),
    "Objects through the shuffle": (f"{HERE}/shapes.py:ObjectValues", "orders.jsonl"),
    "Grouped into JSON Lines": (f"{HERE}/shapes.py:ToJSON", "orders.jsonl"),
    "Grouped into CSV": (f"{HERE}/shapes.py:ToCSV", "orders.jsonl"),
}


def rows_of(output):
    for part in sorted(output.glob("part-*")):
        with part.open("rb") as rows:
            yield from rows


def digest(output, *, ordered, escaped):
    """Covers every row. Engines spell floats differently, and put rows in other parts unless they sort."""
    total, previous = 0, b""
    for row in rows_of(output):
        if escaped:  # aiomr's TSV doubles a backslash
            row = row.replace(b"\\\\", b"\\")
        key, _, value = row.rpartition(b"\t")
        if ordered and key < previous:
            sys.exit(f"The rows of {output} are out of order at {key}.")
        total += xxh3_64_intdigest(row if ordered else b"%b\t%r" % (key, float(value)))
        previous = key
    return total


def _command(engine, work, source, output):
    if engine == "floor":
        return [sys.executable, HERE / "floor.py", work.job, source]
    if engine in PLACES:
        return [AIOMR, "submit", f"{HERE}/jobs.py:{work.job}", source, "-o", output, *PLACES[engine]]
    if engine != "hadoop":
        return [sys.executable, HERE / f"peers/on_{engine}.py", work.peers_job, source, output]
    jars, classes = Path(find_spec("pyspark").origin).with_name("jars") / "*", output.with_name("classes")
    if not classes.exists():
        source_file = HERE / "peers/OnHadoop.java"
        subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", classes, source_file], check=True)
    return ["java", "-Xmx4g", "-cp", f"{classes}:{jars}", "OnHadoop", work.peers_job, source, output]


def compare(name, chosen, runs, inputs, scratch):
    work, output, answers = WORK[name], scratch / "output", set()
    engines = [engine for engine in chosen if engine in ALWAYS + work.peers.split()]

    def check(engine):
        if engine != "floor":
            answers.add(digest(output, ordered=name == "sort", escaped=engine in PLACES))
        return len(answers) <= 1

    commands = {engine: _command(engine, work, inputs[work.input], output) for engine in engines}
    return take_turns(name, commands, runs, output, check)


def time_shapes(runs, inputs, scratch):
    output = scratch / "output"
    for name, (job, source) in SHAPES.items():
        command = [AIOMR, "submit", job, inputs[source], "-o", output, *PLACES["aiomr"]]
        seconds = median(timed(command, output) for _ in range(runs))
        pairs = json.loads((output / "_SUCCESS").read_text())["stats"]["map_output_records"]
        print(f"{name:30} {seconds:6.2f} s {pairs / 1e6:6.1f} million pairs from map", flush=True)
