"""Times these jobs on every engine, and compares their rows."""

import sys
from pathlib import Path

import duckdb

from benchmarks.timing import AIOMR, take_turns
from tests.cluster import EXAMPLES

HERE = Path(__file__).parent
JOBS = {  # the inputs, and the peers
    "sessions": (["logs"], "daft ray spark polars"),
    "dedup": (["corpus"], "daft ray spark datatrove"),
    "rollup": (["weights.parquet"], "daft ray spark polars duckdb"),
    "join": (["boats.parquet", "catches.parquet"], "daft ray spark polars duckdb"),
    "join_shuffle": (["boats.parquet", "catches.parquet"], "spark"),
}
ENGINES = ["aiomr", "aiomr-rows", "daft", "ray", "spark", "polars", "duckdb", "datatrove"]


def aiomr_jobs(name, paths, output):
    """The arguments of `aiomr submit`, for each way in which aiomr does the job."""
    rows, saved = HERE / "on_aiomr.py", ["-o", output]
    return {
        "sessions": {"aiomr": [f"{rows}:Sessions", *paths, *saved]},
        "dedup": {"aiomr": [rows, *paths, "-p", f"output={output}"]},
        "rollup": {
            "aiomr": [EXAMPLES / "rollup.py", *paths, *saved],
            "aiomr-rows": [f"{rows}:Rollup", *paths, *saved],
        },
        "join": {"aiomr": [EXAMPLES / "join_broadcast.py", paths[-1], "-p", f"boats={paths[0]}", *saved]},
        "join_shuffle": {
            "aiomr": [EXAMPLES / "join_shuffle.py", *paths, *saved],
            "aiomr-rows": [f"{rows}:Join", *paths, *saved],
        },
    }[name]


def compare(name, chosen, runs, inputs, scratch):
    output, paths = scratch / "output", [inputs[input] for input in JOBS[name][0]]
    commands = {
        engine: [AIOMR, "submit", *job, "--slots", "2"]
        for engine, job in aiomr_jobs(name, paths, output).items()
    }
    for peer in JOBS[name][1].split():
        commands[peer] = [sys.executable, HERE / f"on_{peer}.py", name, output, *paths]
    answers = []

    def check(engine):
        answers.append(found := _digest(output, is_json=name == "dedup"))
        # datatrove has its own hashes, so only its count can agree, and only nearly.
        return abs(found[0] / answers[0][0] - 1) < 0.005 if engine == "datatrove" else found == answers[0]

    return take_turns(name, {e: commands[e] for e in chosen if e in commands}, runs, output, check)


def _digest(output, is_json):
    """The number of rows and the sum of their hashes, whatever their order and their integer types."""
    files = [str(path) for path in output.glob("[!_.]*") if path.stat().st_size]
    rows = duckdb.read_json(files, format="newline_delimited") if is_json else duckdb.read_parquet(files)
    fields = ", ".join(f'"{column}"::VARCHAR' for column in sorted(rows.columns))
    return rows.aggregate(f"count(*), sum(hash({fields}))").fetchall()[0]
