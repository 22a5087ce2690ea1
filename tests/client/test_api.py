import asyncio
import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

import aiomr
from aiomr import CSV, Identity, Input, Job, JobFailed, JSONLines, Result, Sum, UsageError
from aiomr.submit.result_location import location_of
from tests.cluster import manifest, read_parts

LINES = [(0, "a b"), (1, "b")]
COUNTS = {"a": 1, "b": 2}


class WordCount(Job):
    combine = reduce = Sum

    def map(self, offset, line):
        self.task.count("lines")
        for word in line.split():
            yield word, 1


@pytest.fixture(params=["cluster", "embedded", "inline"])
def place(request):
    if request.param == "cluster":
        return {"address": request.getfixturevalue("shared_cluster").address}
    return {"inline": request.param == "inline"}


def test_blocking_run_gives_a_result_that_lasts_until_it_is_dropped(place):
    result = aiomr.run(WordCount(), LINES, reducers=2, **place)
    assert dict(result) == dict(result) == COUNTS
    assert (result.counters["lines"], result.counters["absent"]) == (2, 0)
    expected = {
        "map_input_records": 2,
        "map_output_records": 3,
        "shuffle_records": 2,
        "reduce_output_records": 2,
    }
    assert result.stats.items() >= (expected | {"failed_attempts": 0, "backup_attempts": 0}).items()
    assert dict(aiomr.run(Job(), result, **place)) == COUNTS
    part = Path(location_of(result).parts[0].url)
    assert part.exists()
    del result
    gc.collect()
    assert not part.exists()


async def test_blocking_run_works_inside_an_event_loop(place):
    assert dict(aiomr.run(WordCount(), LINES, **place)) == COUNTS


async def test_a_temporary_result_ends_with_its_client(place):
    client = await aiomr.connect(**place)
    result = await client.run(WordCount(), iter(LINES))
    assert [pair async for pair in result] == [("a", 1), ("b", 2)]
    await client.close()
    with pytest.raises(UsageError, match="went when its client closed"):
        list(result)
    with pytest.raises(UsageError, match="not open"):
        await client.run(WordCount(), LINES)


def test_a_failure_raises_with_the_users_traceback(place):
    class Broken(Job):
        def map(self, key, value):
            yield key, {}[value]

    with pytest.raises(JobFailed, match=r"(?s)yield key, \{\}\[value\].*KeyError: 'a b'"):
        aiomr.run(Broken(), LINES, **place)


async def test_side_data_of_every_kind(place, tmp_path):
    class Lookup(Job):
        counts: Result
        table: Input
        folder: Path
        files: list[Path]

        def map(self, key, word):
            row = {row["word"]: row["meaning"] for _, row in self.table}
            texts = [file.read_text() for file in (self.folder / "deep/note", *self.files)]
            yield word, (dict(self.counts)[word], dict(self.counts) == COUNTS, row[word], texts)

    (tmp_path / "folder/deep").mkdir(parents=True)
    (tmp_path / "folder/deep/note").write_text("note")
    (tmp_path / "_file").write_text("file")
    (tmp_path / "table.csv").write_text("word,meaning\nb,bee\n")
    async with aiomr.connect(**place) as client:
        job = Lookup(
            counts=await client.run(WordCount(), LINES, reducers=2),
            table=Input(tmp_path / "table.csv", CSV()),
            folder=tmp_path / "folder",
            files=[tmp_path / "_file"],
        )
        assert list(await client.run(job, [(0, "b")])) == [("b", (2, True, "bee", ["note", "file"]))]


async def test_a_path_parameter_is_a_copy_on_the_worker(client, tmp_path):
    class Where(Job):
        table: Path

        def map(self, key, value):
            yield str(self.table), self.table.read_text()

    (tmp_path / "table.txt").write_text("content")
    [(path, content)] = await client.run(Where(table=tmp_path / "table.txt"), [(0, 0)])
    assert (Path(path).name, content) == ("table.txt", "content")
    assert not Path(path).is_relative_to(tmp_path)


async def test_each_input_has_its_own_format_and_name(client, tmp_path):
    class Tag(Job):
        def map(self, key, value):
            yield self.task.input_name, value

    (tmp_path / "users.csv").write_text("id,name\n1,Ada\n")
    (tmp_path / "orders.jsonl").write_text('{"user": 1}\n')
    inputs = [
        Input(tmp_path / "users.csv", CSV(), name="users"),
        Input(tmp_path / "orders.jsonl", JSONLines(), name="orders"),
        Input(await client.run(Job(), [(0, 5)]), name="earlier"),
        tmp_path / "orders.jsonl",
    ]
    assert list(await client.run(Tag(), inputs)) == [
        ("users", {"id": "1", "name": "Ada"}),
        ("orders", {"user": 1}),
        ("earlier", 5),
        (None, '{"user": 1}'),
    ]


async def test_save_writes_the_same_parts_as_running_with_an_output(client, tmp_path):
    pairs = [(0, r"back\slash a b c d e")]
    direct = await client.run(WordCount(), pairs, reducers=3, output=tmp_path / "direct")
    await client.save(await client.run(WordCount(), pairs, reducers=3), tmp_path / "saved")
    await client.save(direct, tmp_path / "copied")
    for name in "saved", "copied":
        assert read_parts(tmp_path / name) == read_parts(tmp_path / "direct")
        for field in "parts", "counters":
            assert manifest(tmp_path / name)[field] == manifest(tmp_path / "direct")[field]
    assert dict(direct)["a"] == "1"


async def test_several_jobs_at_once(client):
    class Scale(Job):
        factor: int
        reduce = Identity

        def map(self, key, value):
            yield key, value * self.factor

    results = await asyncio.gather(*(client.run(Scale(factor=n), [("k", 1)]) for n in range(12)))
    assert [dict(result)["k"] for result in results] == list(range(12))


async def test_custom_formats(client, tmp_path):
    class Paragraphs(aiomr.InputFormat):
        def read(self, file, start, end):
            return enumerate(file.read().decode().split("\n\n"))

    class Shout(aiomr.OutputFormat):
        def write(self, file, pairs):
            for _, text in pairs:
                file.write(text.upper().encode() + b"!")

    class Lazy(aiomr.OutputFormat):
        def write(self, file, pairs):
            next(iter(pairs))

    class Custom(Job):
        input_format, output_format = Paragraphs(), Shout()

    (tmp_path / "in").write_text("a\nb\n\nc")
    result = await client.run(Custom(), tmp_path / "in", output=tmp_path / "out", split_size=1)
    assert read_parts(tmp_path / "out") == "A\nB!C!"
    with pytest.raises(UsageError, match="only writes"):
        list(result)
    job = Custom()
    job.output_format = Lazy()
    with pytest.raises(JobFailed, match="before it had taken every pair"):
        await client.run(job, tmp_path / "in", output=tmp_path / "short")


def test_a_run_changes_nothing_of_the_users(place):
    class Stateful(Job):
        seen: list
        shared = []

        def map(self, key, value):
            self.seen.append(value)
            self.shared.append(value)
            yield key, (len(self.seen), len(self.shared))

    job, method = Stateful(seen=[]), Stateful.map
    for _ in range(2):
        assert list(aiomr.run(job, [(0, "x")], **place)) == [(0, (1, 1))]
    assert (vars(job), Stateful.shared, Stateful.map) == ({"seen": []}, [], method)


def job_with(**members):
    return type("J", (Job,), members)()


async def async_hook(self, key, value):
    yield key, value


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (
            job_with(reduce=Sum, partition=lambda self, key, n: 0, partition_by=1),
            "partition and partition_by",
        ),
        (
            job_with(reduce=Sum, partition=lambda self, key, n: 0, total_order=True),
            "partition and total_order",
        ),
        (job_with(reduce=Sum, combine=Sum, sort_values=True), "sort_values and combine"),
        (job_with(reduce=Sum, group_by=1, partition_by=2), "scatter"),
        (job_with(combine=Sum), "combine but no reduce"),
        (job_with(total_order=True), "total_order but no reduce"),
        (job_with(reduce=Sum, partition_by=0), "partition_by cannot be 0"),
        (job_with(reduce=sum), "aiomr's Sum"),
        (job_with(map=lambda self, line: None), r"def map\(self, key, value\)"),
        (job_with(reduce=async_hook), "is async"),
        (job_with(input_format=CSV), "with its brackets"),
        (job_with(reducer=lambda self, key, values: []), "reducer, which nothing uses. Did you mean reduce"),
        (job_with(redcue=Sum), "Did you mean reduce"),
        (job_with(Map=lambda self, key, value: []), "Did you mean map"),
        (job_with(mapper_final=lambda self: []), "Did you mean map_cleanup"),
        (job_with(reduce=Sum, groupby=1), "Did you mean group_by"),
        (job_with(reduce=Sum, reducer=4), "Did you mean reducers"),
        (job_with(INPUT_FORMAT=CSV()), "Did you mean input_format"),
        (asyncio.sleep, "is a workflow"),
        (WordCount, r"Give an instance: WordCount\(\)"),
    ],
)
def test_settings_that_make_no_sense_are_refused(job, message):
    with pytest.raises(UsageError, match=message):
        aiomr.run(job, LINES, inline=True)


def test_a_jobs_own_names_may_be_close_to_aiomrs():
    class Helped(Job):
        partitions = 2

        def setup(self, key):
            return key % self.partitions

        def map(self, key, value):
            return [(self.setup(key), item) for item in value]

    assert list(aiomr.run(Helped(), [(3, "x")], inline=True)) == [(1, "x")]


def test_a_client_needs_async_with():
    with pytest.raises(UsageError, match="async with"), aiomr.connect():
        pass


@pytest.mark.parametrize("hook", ["combine", "reduce"])
def test_values_are_not_a_list(hook):
    job = job_with(**{"reduce": Sum, hook: lambda self, key, values: [(key, len(values))]})
    with pytest.raises(aiomr.JobFailed, match=r"values = list\(values\)"):
        aiomr.run(job, [(0, 1), (0, 1)], inline=True)


def test_an_unknown_parameter_is_refused():
    with pytest.raises(UsageError, match="has no parameter 'window'"):
        WordCount(window=3)


SCRIPT = """
import aiomr
from dataclasses import dataclass

@dataclass
class Tally:
    n: int

class WordCount(aiomr.Job):
    def map(self, offset, line):
        for word in line.split():
            yield word, Tally(1)
    def reduce(self, word, tallies):
        yield word, Tally(sum(tally.n for tally in tallies))

assert dict(aiomr.run(WordCount(), [(0, "a b"), (1, "b")])) == {"a": Tally(1), "b": Tally(2)}
print("right")
"""


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "-W", "error", tmp_path / "script.py"], capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("right\n", "")


def test_a_real_jupyter_kernel(tmp_path):
    from jupyter_client.manager import start_new_kernel

    environment = os.environ | {"IPYTHONDIR": str(tmp_path), "JUPYTER_RUNTIME_DIR": str(tmp_path)}
    manager, kernel = start_new_kernel(env=environment, cwd=tmp_path)

    def cell(code):
        shown = []
        reply = kernel.execute_interactive(
            code, timeout=120, output_hook=lambda m: shown.append(m["content"])
        )
        return reply["content"], "".join(content.get("text", "") for content in shown)

    try:
        assert "right" in cell(SCRIPT)[1]
        cell("client = await aiomr.connect()")
        assert "Tally(n=2)" in cell("print(dict(await client.run(WordCount(), [(0, 'b b')])))")[1]
        cell("class WordCount(aiomr.Job):\n    def map(self, offset, line):\n        yield 1 / offset, line")
        reply, _ = cell("await client.run(WordCount(), [(0, 'x')])")
        assert (reply["ename"], "yield 1 / offset, line" in reply["evalue"]) == ("JobFailed", True)
        assert cell("await client.close()")[0]["status"] == "ok"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.parametrize(
    ("format", "value", "expected"),
    [
        (CSV(), {"n": 1}, {"key": "ant", "n": "1"}),
        (CSV(columns=["a", "b"], keys=False), (1, 2), {"a": "1", "b": "2"}),
        (CSV(keys=False), {"one;column": "a;b"}, {"one;column": "a;b"}),
    ],
)
async def test_csv_with_a_header_reads_back_whole(client, tmp_path, format, value, expected):
    job = Job()
    job.output_format = format
    result = await client.run(job, [("ant", value)] * 2, output=tmp_path / "out")
    assert [row for _, row in result] == [expected] * 2


async def test_csv_with_no_header_does_not_lose_its_first_row_to_one(client, tmp_path):
    job, pairs = Job(), [("ant", 1), ("bee", 2)]
    job.output_format = CSV()
    written = await client.run(job, pairs, output=tmp_path / "written")
    saved = await client.save(await client.run(job, pairs), tmp_path / "saved")
    for result in written, saved, await client.save(written, tmp_path / "copied"):
        with pytest.raises(UsageError, match="CSV with no header"):
            list(result)
    named = await client.run(Job(), Input(written, CSV(columns=["name", "n"])))
    assert [row["name"] for _, row in named] == ["ant", "bee"]


def test_every_runner_gives_the_same_stats(shared_cluster):
    places = {"inline": True}, {"address": shared_cluster.address}
    inline, cluster = (aiomr.run(WordCount(), LINES, **place).stats for place in places)
    assert inline.keys() == cluster.keys()


def test_side_data_from_an_iterator_or_through_links(place, tmp_path):
    class Lookup(Job):
        table: Input
        folder: Path

        def map(self, key, value):
            yield dict(self.table)[key], (self.folder / "link/note").read_text()

    for name in "folder", "elsewhere":
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/note").write_text("linked")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "folder")
    (tmp_path / "folder/link").symlink_to(tmp_path / "elsewhere")
    job = Lookup(table=Input(zip("ab", "AB", strict=True)), folder=tmp_path / "folder")
    for _ in range(2):
        assert list(aiomr.run(job, [("b", None)], **place)) == [("B", "linked")]
