"""The examples that work on tables, beside the same work by rows, on DuckDB and on Daft; and an async map."""

import asyncio
import os
import shutil
import sys
from statistics import median

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from aiohttp import web

from benchmarks.growth import one_worker, peak_memory
from benchmarks.speed import AIOMR, HERE, timed
from tests.cluster import EXAMPLES

BOATS, FISH = 500_000, 1_000_000
ROWS = {"rollup": 20_000_000, "join": 5_000_000}


def make_inputs(directory):
    draw = np.random.default_rng(4)
    names = pa.array([f"boat {n:x}" for n in draw.integers(0, 2**40, BOATS)])
    ports = pa.array([f"port {n}" for n in draw.integers(0, 200, BOATS)])
    pq.write_table(
        pa.table({"boat": draw.permutation(BOATS), "name": names, "port": ports}), directory / "boats.parquet"
    )
    fish = pa.array([f"fish {n:011x}" for n in draw.integers(0, 2**44, FISH)])
    for job, rows in ROWS.items():
        columns = {"boat": draw.integers(0, BOATS, rows), "fish": fish.take(draw.integers(0, FISH, rows))}
        table = pa.table(columns | {"kg": draw.integers(0, 100_000, rows)})
        pq.write_table(
            table.drop_columns(["boat"] * (job == "rollup")), directory / f"{job}.parquet", 250_000
        )


def table_jobs(job, catches, boats):
    """The arguments of `aiomr submit` for each way to do the job by tables."""
    if job == "rollup":
        return {"tables": [EXAMPLES / "rollup.py", catches]}
    return {
        "tables, broadcast": [EXAMPLES / "join_broadcast.py", catches, "-p", f"boats={boats}"],
        "tables, shuffled": [EXAMPLES / "join_shuffle.py", boats, catches],
    }


def digest(output):
    rows = duckdb.read_parquet([str(path) for path in output.glob("[!_]*")])
    fields = ", ".join(f"{column}::varchar" for column in sorted(rows.columns))
    return rows.aggregate(f"count(*), sum(hash({fields}))").fetchall()[0]


def compare(runs, scratch):
    os.environ["DO_NOT_TRACK"] = "1"
    make_inputs(scratch)
    output, boats = scratch / "output", scratch / "boats.parquet"
    for job in ROWS:
        catches = scratch / f"{job}.parquet"
        by_rows = [f"{HERE}/shapes.py:{job.title()}ByRows", *[boats] * (job == "join"), catches]
        jobs = table_jobs(job, catches, boats) | {"rows": by_rows}
        commands = {
            f"aiomr by {name}": [AIOMR, "submit", *own, "-o", output, "--local"] for name, own in jobs.items()
        }
        for peer in "daft", "duckdb":
            commands[peer] = [sys.executable, HERE / "peers/columnar.py", peer, job, catches, boats, output]
        times, digests = {name: [] for name in commands}, set()
        for _ in range(runs):
            for name, command in commands.items():
                times[name].append(timed(command, output))
                digests.add(digest(output))
        assert len(digests) == 1, "the engines disagree"
        for name, seconds in times.items():
            print(f"{job:8}{name:28}{median(seconds):6.2f} s", flush=True)


def tenfold(scratch):
    make_inputs(scratch)
    output, copies = scratch / "output", scratch / "copies"
    for job in ROWS:
        for count in 1, 10:
            copies.mkdir()
            for number in range(count):
                (copies / str(number)).hardlink_to(scratch / f"{job}.parquet")
            for name, arguments in table_jobs(job, copies, scratch / "boats.parquet").items():
                with one_worker(scratch, "128MB") as cluster, peak_memory(cluster) as peaks:
                    seconds = timed(
                        [AIOMR, "submit", *arguments, "-o", output, "--connect", cluster.address], output
                    )
                print(
                    f"{job:8}{name:20}{count * ROWS[job]:12,} rows {seconds:6.1f} s, {peaks['task']:.0f} MB",
                    flush=True,
                )
            shutil.rmtree(copies)


async def service(runs, scratch, calls=1000):
    """The whole command, with one slot, against a service that takes 200 ms to answer."""

    async def answer(request):
        await asyncio.sleep(0.2)
        return web.json_response(request.query["q"])

    await (server := web.ServerRunner(web.Server(answer))).setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    (scratch / "calls").write_text("call\n" * calls)
    job = f"{HERE}/shapes.py:Ask", scratch / "calls", "-p", f"url=http://127.0.0.1:{server.addresses[0][1]}/"
    command = [AIOMR, "submit", *job, "--slots", "1", "-o", scratch / "output"]
    times = [await asyncio.to_thread(timed, command, scratch / "output") for _ in range(runs)]
    assert (scratch / "output/part-00000").read_text() == "call\tcall\n" * calls
    await server.cleanup()
    print(f"{calls:,} calls of 200 ms, 100 at a time: {median(times):.2f} s")
