"""Batches and async maps: their order, their limits, and what a failed call leaves behind."""

import asyncio
import os
import random
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aiomr
from aiomr import Job, JobFailed, JSONLines, Parquet, Rows, Sum, UsageError
from tests.cluster import wait_until
from tests.datasets.helpers import configured, run, values


def lines(directory, **files):
    for name, numbers in files.items():
        (directory / name).write_text("".join(f"{n}\n" for n in numbers))
    return [directory / name for name in files]


def test_a_batch_is_of_one_file_and_in_order(tmp_path):
    job = configured(map_batch=lambda pairs: [(None, [int(line) for _, line in pairs])])
    result = run(job, lines(tmp_path, a=range(300), b=[], c=range(3)))
    assert values(result) == [[*range(256)], [*range(256, 300)], [0, 1, 2]]
    assert result.stats["map_input_records"] == 303


class Picky(Job):
    """Leaves traces of every record before it fails on a bad one."""

    bad: set
    crashes: bool = False
    batch_size, concurrency = 16, 3
    side_outputs = {"seen": JSONLines()}

    def map_setup(self):
        self.count = self.task.count

    def work(self, numbers):
        for n in numbers:
            self.count("records")
            self.task.write("seen", os.path.basename(self.task.input_file), n)
            yield (n, -n) if n % 2 else Rows({"n": [n], "m": [-n]}, "n", "m")
        if self.bad.intersection(numbers):
            if self.crashes:
                os.kill(os.getpid(), signal.SIGSEGV)
            raise ValueError("a bad record")


class InBatches(Picky):
    def map_batch(self, pairs):
        return self.work([int(pairs.pop(0)[1]) for _ in range(len(pairs))])


class InTables(Picky):
    def map_table(self, table):
        return self.work(table["line"].cast(pa.int64()).to_pylist())


class AsyncBatches(Picky):
    async def map_batch(self, pairs):
        for item in self.work([int(line) for _, line in pairs]):
            for _ in range(random.randrange(3)):
                await asyncio.sleep(0)
            yield item


class AsyncMap(Picky):
    async def map(self, offset, line):
        for _ in range(random.randrange(9)):
            await asyncio.sleep(0)
        return await asyncio.to_thread(list, self.work([int(line)]))


FORMS = [InBatches, InTables, AsyncBatches, AsyncMap]


def assert_only_these_are_missing(result, bad):
    good = [n for n in range(100, 200) if n not in bad]
    assert list(result) == [(n, -n) for n in good]
    assert list(result.side("seen")) == [("a" if n < 150 else "b", n) for n in good]
    assert (result.counters, result.stats["map_input_records"]) == ({"records": len(good)}, 100)
    skipped = [(row["file"][-1], row["offset"], row["bytes"]) for row in values(result.side("skipped"))]
    assert skipped == [("a" if n < 150 else "b", n % 50 * 4, b"%d" % n) for n in sorted(bad)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bad", [set(), {100, 101, 117, 149, 150, 199}])
def test_only_the_bad_records_of_a_batch_are_skipped(tmp_path, form, bad):
    inputs = lines(tmp_path, a=range(100, 150), b=range(150, 200))
    assert_only_these_are_missing(run(form(bad=bad), inputs, skip_bad_records=len(bad)), bad)


@pytest.mark.parametrize("form", FORMS)
async def test_so_are_those_that_crash_the_process(client, tmp_path, form):
    bad, inputs = {100, 121, 125, 199}, lines(tmp_path, a=range(100, 150), b=range(150, 200))
    assert_only_these_are_missing(
        await client.run(form(bad=bad, crashes=True), inputs, skip_bad_records=4), bad
    )


@pytest.mark.parametrize("form", FORMS)
def test_without_the_flag_the_error_names_the_file_and_range(tmp_path, form):
    where = "a at offset 80" if form is AsyncMap else "a, with the 16 records from offset 64 to offset 124"
    inputs = lines(tmp_path, a=range(100, 150), b=range(150, 200))
    with pytest.raises(JobFailed, match=rf"(?s)map\w* failed on .*/{where}.*in work.*a bad record"):
        run(form(bad={120, 160}), inputs)
    with pytest.raises(JobFailed, match="more bad records than the 1 that"):
        run(form(bad={120, 160}), inputs, skip_bad_records=1)


def test_a_row_of_parquet_is_named_by_its_number(tmp_path):
    pq.write_table(pa.table({"n": ["1"] * 40 + ["x"] + ["1"] * 9}), tmp_path / "in", row_group_size=20)
    job = configured(input_format=Parquet(), batch_size=10, reduce=Sum)
    job.map_table = lambda table: Rows({"n": table["n"].cast(pa.int64())}, value="n")
    with pytest.raises(JobFailed, match="in, with the 10 records from row 40 to row 49"):
        run(job, tmp_path / "in")
    result = run(job, tmp_path / "in", skip_bad_records=1)
    [skipped] = values(result.side("skipped"))
    assert (list(result), skipped["offset"], skipped["bytes"]) == ([(None, 49)], 40, b'{"n":"x"}')


def test_a_retry_sees_records_that_the_failed_call_has_not_changed():
    def doubling(pairs):
        for _, row in pairs:
            row["n"] = 2 * (row["n"] or None)
        return pairs

    result = run(configured(map_batch=doubling), [(n, {"n": n}) for n in (1, 2, 0)], skip_bad_records=1)
    assert values(result) == [{"n": 2}, {"n": 4}]


class Together(Job):
    """No call ends until `concurrency` have begun, and then they end in reverse."""

    concurrency: int = 25

    async def process_setup(self):
        self.barrier, self.loop = asyncio.Barrier(self.concurrency), asyncio.get_running_loop()

    async def map_setup(self):
        self.running = self.most = 0
        yield "same loop", self.loop is asyncio.get_running_loop()

    async def map(self, offset, line):
        self.running += 1
        self.most = max(self.most, self.running)
        for _ in range(self.concurrency - await self.barrier.wait()):
            await asyncio.sleep(0)
        self.running -= 1
        yield int(line), os.path.basename(self.task.input_file)

    async def map_cleanup(self):
        return [("most", self.most)]


@pytest.mark.parametrize("where", [{"inline": True}, {"slots": 1}])
def test_calls_overlap_up_to_the_concurrency_across_files_and_keep_their_order(tmp_path, where):
    inputs = lines(tmp_path, a=range(110), b=range(110, 200), c=range(200, 400))
    result = aiomr.run(Together(), inputs, split_size=800, **where)
    first, second = ([(n, "abc"[(n >= 110) + (n >= 200)]) for n in range(at, at + 200)] for at in (0, 200))
    assert list(result) == [
        pair for own in (first, second) for pair in [("same loop", True), *own, ("most", 25)]
    ]


@pytest.mark.parametrize("form", [InBatches, InTables, AsyncMap])
async def test_progress_is_that_of_the_calls_and_not_of_reading(shared_cluster, client, tmp_path, form):
    class Waits(form):
        batch_size = 25

        def work(self, numbers):
            wait_until(lambda: numbers[0] < 175 or (tmp_path / "go").exists())
            yield from ()

    def is_three_quarters_done():
        jobs = [job for job in shared_cluster.json("jobs") if job["state"] == "running"]
        return any(0.7 < job["maps"]["fraction"] <= 0.75 for job in jobs)

    inputs = lines(tmp_path, a=range(100, 150), b=range(150, 200))
    running = asyncio.create_task(client.run(Waits(bad=set()), inputs, speculation=False))
    try:
        await asyncio.to_thread(wait_until, is_three_quarters_done)
    finally:
        (tmp_path / "go").touch()
        await running


def test_a_failure_cancels_the_other_calls(tmp_path):
    class Stuck(Job):
        async def map(self, key, value):
            if key == 0:
                await asyncio.sleep(0)
                raise KeyError(key)
            try:
                await asyncio.Future()
            finally:
                (tmp_path / str(key)).touch()

    with pytest.raises(JobFailed, match="KeyError"):
        run(Stuck(), list(enumerate("abc")))
    assert sorted(os.listdir(tmp_path)) == ["1", "2"]


def test_a_timeout_shows_where_the_oldest_call_waits():
    class Hangs(Job):
        async def map(self, key, value):
            yield key, await self.ask()

        async def ask(self):
            await asyncio.Future()

    with pytest.raises(JobFailed, match=r"(?s)no progress.*in map\n.*in ask\n"):
        aiomr.run(Hangs(), [(0, 0)], slots=1, task_timeout=0.5)


def test_large_results_of_concurrent_calls_wait_on_disk_and_stay_apart():
    class Large(Job):
        async def map(self, key, value):
            for n in range(6):
                await asyncio.sleep(0)
                yield (key, n), value * 100_000

    expected = [((key, n), value * 100_000) for key, value in enumerate("abc") for n in range(6)]
    assert list(run(Large(), list(enumerate("abc")))) == expected


async def nothing(*_):
    pass


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reduce": nothing}, "reduce is async, but only map and map_batch can be"),
        ({"map_table": nothing}, "map_table is async, but only map and map_batch can be"),
        ({"map_setup": nothing}, "map_setup is async, but the job's map is not"),
        ({"map": nothing, "concurrency": 0}, "concurrency cannot be 0"),
        ({"map": nothing, "concurrency": 10**6}, "concurrency is over the limit"),
        ({"map_batch": lambda: None}, "map_batch does not take the right arguments"),
    ],
)
def test_what_cannot_work_is_refused_at_once(settings, message):
    with pytest.raises(UsageError, match=message):
        run(configured(**settings), [(0, 0)])
