"""Time and memory as inputs and clusters grow, on real daemons. Reads /proc, so it needs Linux."""

import asyncio
import re
import shutil
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median, quantiles

import psutil

import aiomr
from benchmarks.modern.compare import JOBS, aiomr_jobs
from benchmarks.speed import HERE, WORK, rows_of
from benchmarks.timing import AIOMR, timed
from tests.cluster import Cluster, manifest
from tests.namespaces import Network

TENFOLD = {"text.txt": "text-10.txt", "records.txt": "records-10.txt"}


@contextmanager
def one_worker(scratch, memory):
    directory = scratch / "cluster"
    with Cluster(directory, show_logs=False) as cluster:
        cluster.start_coordinator()
        cluster.start_worker("worker", "--memory", memory, slots=2)
        yield cluster
    shutil.rmtree(directory)


@contextmanager
def peak_memory(cluster):
    """Fills a dict with the kernel's high-water marks, in MB, of the largest task process and daemon."""
    peaks, done = Counter(), threading.Event()

    def note(kind, pid):
        with suppress(OSError, TypeError):  # it has just ended
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
            peaks[kind] = max(peaks[kind], int(found[1]) * 1024 / 1e6)

    def watch():
        while not done.wait(0.2):
            for daemon in cluster.coordinator, *cluster.workers.values():
                note("daemon", daemon.popen.pid)
                for child in daemon.descendants():
                    note("task", child.pid)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def _submit(cluster, job, source, output):
    return _measure(cluster, [job, source, "-o", output], output)


def _measure(cluster, arguments, output):
    with peak_memory(cluster) as peaks:
        seconds = timed([AIOMR, "submit", *arguments, "--connect", cluster.address], output)
    return seconds, f"task {peaks['task']:.0f} MB, daemon {peaks['daemon']:.0f} MB"


def tenfold(names, runs, inputs, scratch):
    output = scratch / "output"
    for name in names:
        work, times, pairs = WORK[name], [], []
        for source in inputs[work.input], inputs[TENFOLD[work.input]]:
            with one_worker(scratch, "128MB") as cluster:
                results = [
                    _submit(cluster, f"{HERE}/jobs.py:{work.job}", source, output) for _ in range(runs)
                ]
            times.append(median(seconds for seconds, _ in results))
            stats = manifest(output)["stats"]
            pairs.append(stats["map_output_records"])
            print(
                f"{name:10} {source.stat().st_size / 1e6:6,.0f} MB {times[-1]:7.2f} s "
                f"{times[-1] / times[0]:5.1f} times  {results[-1][1]}, "
                f"{stats['reduce_output_records']:,} rows",
                flush=True,
            )
        assert pairs[1] == 10 * pairs[0]


def tenfold_copies(inputs, scratch):
    """Tables, a dataset and the cache, on one copy of an input and on ten."""
    output, copies, cache = scratch / "output", inputs.directory / "copies", ["--cache", scratch / "cache"]
    cases = [
        (
            name,
            JOBS[name][0][-1],
            [aiomr_jobs(name, [inputs["boats.parquet"]] * (name != "rollup") + [copies], output)["aiomr"]],
        )
        for name in ("rollup", "join", "join_shuffle")
    ]
    cases.append(("dataset", "orders.jsonl", [[f"{HERE}/shapes.py:ToDataset", copies, "-o", output]]))
    cases.append(("cache", "text.txt", [[f"{HERE}/jobs.py:WordCount", copies, "-o", output, *cache]] * 2))
    for name, source, commands in cases:
        for count in 1, 10:
            for directory in copies, cache[1]:
                shutil.rmtree(directory, ignore_errors=True)
            copies.mkdir()
            for number in range(count):
                (copies / str(number)).hardlink_to(inputs[source])
            with one_worker(scratch, "128MB") as cluster:
                for turn, arguments in enumerate(commands):
                    seconds, peaks = _measure(cluster, arguments, output)
                    print(f"{name + ', again' * turn:14} x{count:<3}{seconds:6.2f} s  {peaks}", flush=True)
    shutil.rmtree(copies)


def heavy_key(scratch):
    source, output = scratch / "counts.txt", scratch / "output"
    source.write_text("1000\n" * 1000)
    with one_worker(scratch, "32MB") as cluster:
        seconds, peaks = _submit(cluster, f"{HERE}/shapes.py:OneHeavyKey", source, output)
    assert list(rows_of(output)) == [b"key\t1000000000\n"]
    print(f"One key with 1 GB of values at a budget of 32 MB: {seconds:.1f} s, {peaks}")


def many_workers(scratch, workers=16, maps=2000, reducers=200, lines=10_000):
    """Each map counts numbers for every reducer, so all maps x reducers runs are fetched."""
    source, output = scratch / "numbers.txt", scratch / "output"
    block = "".join(f"{number % 1000:04}\n" for number in range(lines))
    source.write_text(block * maps)
    names = [f"w{number}" for number in range(workers)]
    with Network("head", *names) as network, Cluster(scratch / "cluster", show_logs=False) as cluster:
        head = network["head"]
        cluster.address = f"{head.ip}:7460"
        coordinator = psutil.Process(cluster.start_coordinator(prefix=head.prefix).popen.pid)
        for name in names:
            cluster.start_worker(name, prefix=network[name].prefix)
        job = [f"{HERE}/jobs.py:WordCount", source, "-o", output, "--connect", cluster.address]
        shape = ["--split-size", str(len(block)), "--reducers", str(reducers)]
        busy = -sum(coordinator.cpu_times()[:2])
        with peak_memory(cluster) as peaks:
            seconds = timed([*head.prefix, AIOMR, "submit", *job, *shape], output)
        busy += sum(coordinator.cpu_times()[:2])
    assert sorted(rows_of(output)) == [b"%04d\t%d\n" % (n, maps * lines // 1000) for n in range(1000)]
    stats = manifest(output)["stats"]
    print(
        f"{workers} workers, {stats['map_tasks']:,} maps and {stats['reduce_tasks']} reducers: "
        f"{seconds:.1f} s. The coordinator used {busy:.1f} s, {busy / seconds:.0%} of a core; "
        f"no daemon passed {peaks['daemon']:.0f} MB."
    )


def latency(inputs, scratch, repeats=100):
    import pyarrow as pa
    import pyarrow.parquet as pq

    from benchmarks.jobs import WordCount

    pq.write_table(pa.table({"n": range(7)}), table := scratch / "seven.parquet")
    copy = aiomr.Job()
    copy.input_format = copy.output_format = aiomr.Parquet(keys=False)

    async def measure(address, job, input, output):
        times = []
        async with aiomr.connect(address) as client:
            for number in range(repeats):
                began = time.perf_counter()
                assert dict(await client.run(job, input, output=output and output / str(number)))
                times.append(1000 * (time.perf_counter() - began))
        return times

    jobs = {
        "Word count of 2,000 lines": (WordCount(), inputs["small.txt"], None),
        "Copy of seven rows of Parquet": (copy, table, scratch / "copies"),
    }
    with one_worker(scratch, "256MiB") as cluster:
        for name, job in jobs.items():
            times = asyncio.run(measure(cluster.address, *job))
            print(
                f"{name} on running daemons, {repeats} times: median {median(times):.0f} ms, "
                f"95th percentile {quantiles(times, n=20)[-1]:.0f} ms, the first {times[0]:.0f} ms"
            )
