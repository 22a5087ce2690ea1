"""What is reused and what is not, through the Python API."""

import dataclasses
import gzip
import importlib
import itertools
import os
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aiomr
from aiomr import Dataset, Input, Job, JobFailed, JSONLines, Parquet, Rows, Sum, UsageError
from aiomr.submit.cache import cuts
from tests.cache.helpers import Count, counted, entries, reused, write_days


@pytest.fixture
def run(tmp_path):
    return lambda job, inputs, **options: aiomr.run(
        job, inputs, **{"inline": True, "cache": tmp_path / "cache"} | options
    )


def test_files_added_anywhere_changed_and_removed(run, tmp_path):
    days = write_days(tmp_path, [2, 4, 6])
    steps = [
        (lambda: None, "0/3 0/1"),
        (lambda: None, "3/3 1/1"),
        (lambda: write_days(tmp_path, [1, 5]), "3/5 0/1"),
        (lambda: (days / "04.txt").write_text("other words\n"), "4/5 0/1"),
        ((days / "02.txt").unlink, "4/4 0/1"),
    ]
    for change, expected in steps:
        change()
        result = run(Count(), days)
        assert (dict(result), reused(result)) == (counted(days), expected)
        assert result.counters == run(Count(), days, cache=False).counters


def test_the_reducers_are_kept_until_they_are_far_too_few(run, tmp_path):
    days = write_days(tmp_path, [1, 2])
    run(Count(), days, reducers=3)
    write_days(tmp_path, [3])
    assert reused(run(Count(), days)) == "2/3 0/3"
    assert reused(run(Count(), days, reducers=2)) == "0/3 0/2"
    run(Count(), days, reducers=40, cache=tmp_path / "other")
    (days / "large.txt").write_text("word\n" * 10_000)
    assert reused(run(Count(), days, cache=tmp_path / "other")) == "0/4 0/1"


def test_key_ranges_are_kept_and_the_order_holds(run, tmp_path):
    class Ordered(Count):
        total_order = True

    run(Ordered(), days := write_days(tmp_path, [1, 2, 3]), reducers=3)
    result = run(Ordered(), write_days(tmp_path, [0]), reducers=3)
    assert (list(result), reused(result)) == (sorted(counted(days).items()), "3/4 0/3")


def test_parts_take_the_numbers_of_their_new_tasks(run, tmp_path):
    class Filter(Job):
        output_format = Dataset(JSONLines(keys=False), partition_by=["day"])
        side_outputs = {"never": JSONLines(), "late": Dataset(JSONLines(keys=False))}

        def map(self, offset, line):
            day, word, _ = line.split()
            if day == "day4":
                self.task.write("late", None, word)
            yield None, {"day": day, "word": word}

    def contents(output):
        return {str(p.relative_to(output)): p.read_bytes() for p in output.rglob("part-*")}

    run(Filter(), write_days(tmp_path, [2, 4]), output=tmp_path / "first")
    days = write_days(tmp_path, [1, 3])
    assert reused(run(Filter(), days, output=tmp_path / "partly")) == "2/4 0/0"
    assert reused(run(Filter(), days, output=tmp_path / "wholly")) == "4/4 0/0"
    run(Filter(), days, output=tmp_path / "fresh", cache=tmp_path / "empty")
    assert contents(tmp_path / "partly") == contents(tmp_path / "wholly") == contents(tmp_path / "fresh")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_task_that_asked_for_its_number_is_reused_only_under_it(run, tmp_path, is_async):
    class Plain(Job):
        def map(self, offset, line):
            return [((self.task.index, offset), 0)]

    class Async(Job):
        async def map(self, offset, line):
            return [((self.task.index, offset), 0)]

    job = Async if is_async else Plain
    run(job(), write_days(tmp_path, [1, 3]), split_size="1MB")
    result = run(job(), write_days(tmp_path, [2]), split_size="1MB")
    assert (reused(result), len(dict(result))) == ("1/3 0/0", 21)


def test_cached_parquet_parts_join_the_schema_of_a_new_file(run, tmp_path):
    class Numbers(Job):
        output_format = Parquet(keys=False)

        def map(self, offset, line):
            yield None, {"x": eval(line)}

    (days := tmp_path / "in").mkdir()
    (days / "a").write_text("1\n")
    run(Numbers(), days, output=tmp_path / "first")
    (days / "b").write_text("2.5\n")
    for name, expected in ("second", "1/2 0/0"), ("third", "2/2 0/0"):
        assert reused(run(Numbers(), days, output=tmp_path / name)) == expected
        tables = [pq.read_table(part) for part in sorted((tmp_path / name).glob("part-*"))]
        assert pa.concat_tables(tables).to_pydict() == {"x": [1.0, 2.5]}


def test_cached_rows_keep_their_types_for_a_fold_that_replaces_a_method(run):
    class Base(Job):
        def map_table(self, table):
            yield Rows(table, key="k")

    frame, job = pa.table({"k": pa.array([1, 1], pa.int8()), "n": pa.array([2, 3], pa.int16())}), Base()
    job.reduce = lambda key, values: [(key, len(list(values)))]
    run(job, frame)
    job.reduce = aiomr.Fields(n=aiomr.Max)
    result = run(job, frame)
    assert (reused(result), result.to_arrow()) == ("1/1 0/1", run(job, frame, cache=False).to_arrow())


def test_skipped_records_and_files_count_against_each_runs_limit(run, tmp_path):
    class Parse(Job):
        def map(self, offset, line):
            yield int(line), 1

    (days := tmp_path / "in").mkdir()
    for name, text in ("a", "1\nx\n"), ("b", "y\n2\n"), ("c", "3\n"):
        (days / name).write_text(text)
    (days / "d.gz").write_bytes(gzip.compress(b"4\n" * 100)[:-9])
    first = run(Parse(), days, skip_bad_records=2, skip_bad_files=1)
    again = run(Parse(), days, skip_bad_records=5, skip_bad_files=1)
    assert (reused(again), list(again.side("skipped"))) == ("4/4 0/0", list(first.side("skipped")))
    assert (len(again.side("skipped")), dict(again)) == (3, {1: 1, 2: 1, 3: 1})
    for records, files, message in (1, 1, "more bad records"), (0, 1, "ValueError"), (2, 0, "d.gz"):
        with pytest.raises(JobFailed, match=message):
            run(Parse(), days, skip_bad_records=records, skip_bad_files=files)


@pytest.mark.parametrize("records", [3, 100])
@pytest.mark.parametrize("source", ["pairs", "lines", "gzip", "parquet"])
def test_a_batch_job_has_sixteen_tasks_where_it_has_the_records(run, tmp_path, source, records):
    class Batches(Job):
        def map_batch(self, pairs):
            return pairs

    text = "".join(f"{n}\n" for n in range(records))
    (tmp_path / "lines").write_text(text)
    (tmp_path / "lines.gz").write_bytes(gzip.compress(text.encode()))
    pq.write_table(pa.table({"n": range(records)}), tmp_path / "parquet")
    inputs = {
        "pairs": list(enumerate(range(records))),
        "lines": tmp_path / "lines",
        "gzip": tmp_path / "lines.gz",
    }
    inputs = inputs.get(source) or Input(tmp_path / "parquet", Parquet())
    result, fresh = run(Batches(), inputs), run(Batches(), inputs, cache=False)
    tasks = min(16, records)
    assert (list(result), result.stats["map_tasks"]) == (list(fresh), tasks)
    assert result.stats["input_bytes"] == fresh.stats["input_bytes"]
    assert reused(run(Batches(), inputs)) == f"{tasks}/{tasks} 0/0"


def test_each_bad_record_of_a_file_cut_by_records_is_skipped_once(run, tmp_path):
    class Batches(Job):
        input_format = JSONLines()

        def map_batch(self, pairs):
            return pairs

    lines = ["{" if n % 3 == 0 else str(n) for n in range(100)]
    (path := tmp_path / "in.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    result, fresh = (run(Batches(), path, skip_bad_records=34, cache=c) for c in (tmp_path / "cache", False))
    assert list(result) == list(fresh)
    assert [row for _, row in result.side("skipped")] == [row for _, row in fresh.side("skipped")]
    assert (result.stats["map_tasks"], result.stats["skipped_records"]) == (16, 34)


def test_very_many_new_files_share_tasks_which_later_files_leave_alone(run, tmp_path, monkeypatch):
    monkeypatch.setattr(cuts, "MAX_NEW_TASKS", 4)
    assert reused(run(Count(), write_days(tmp_path, range(10, 22)))) == "0/4 0/1"
    result = run(Count(), days := write_days(tmp_path, [1, 30]))
    assert (dict(result), reused(result)) == (counted(days), "4/6 0/1")


async def test_a_step_is_reused_if_its_input_has_the_same_contents_however_that_was_made(tmp_path):
    class Lengths(Job):
        reduce = Sum

        def map(self, word, count):
            yield len(word), count

    days = write_days(tmp_path, [1, 2])
    async with aiomr.connect(inline=True, cache=tmp_path / "cache") as client:
        seen = []
        for cache in True, True, False:
            first = await client.run(Count(), days, cache=cache)
            seen.append((reused(first), reused(await client.run(Lengths(), first))))
    assert seen == [("0/2 0/1", "0/1 0/1"), ("2/2 1/1", "1/1 1/1"), ("0/1 0/1", "1/1 1/1")]


def test_classes_that_a_function_makes_are_told_apart(run):
    def job_for(factor):
        @dataclasses.dataclass
        class Scaled:
            n: int

            def value(self):
                return self.n * factor

        class Wrap(Job):
            def map(self, key, n):
                yield key, Scaled(n)

        return Wrap()

    results = [run(job_for(factor), [(0, 1)]) for factor in (2, 3, 2)]
    assert [(r.head()[0][1].value(), r.stats["cached_maps"]) for r in results] == [(2, 0), (3, 0), (2, 1)]


def test_an_inline_job_whose_module_was_saved_after_its_import_keeps_nothing_stale(
    run, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (path := tmp_path / "saved_later.py").write_text("def f(): return 'old'")
    module = importlib.import_module("saved_later")

    class Call(Job):
        def map(self, key, value):
            yield key, module.f()

    try:
        path.write_text("def f(): return 'new'")
        assert run(Call(), [(0, 0)]).head() == [(0, "old")]
        assert run(Call(), [(0, 0)], inline=False, slots=1).head() == [(0, "new")]
        importlib.reload(module)
        assert run(Call(), [(0, 0)]).head() == [(0, "new")]
    finally:
        del sys.modules["saved_later"]


def test_a_job_that_changes_while_it_is_sent_runs_without_the_cache(run, tmp_path, capsys):
    class Restless:
        def __reduce__(self, numbers=itertools.count()):  # noqa: B008
            return int, (next(numbers),)

    job = Count()
    job.value = Restless()
    assert dict(run(job, [(0, "a")])) == {"a": 1}
    assert "Count runs without the cache, since it cannot be fingerprinted" in capsys.readouterr().err
    assert entries(tmp_path / "cache") == []


def test_a_cache_in_a_bad_place_is_refused(run, tmp_path):
    days = write_days(tmp_path, [1])
    with pytest.raises(UsageError, match="is not a directory"):
        run(Count(), days, cache=days / "01.txt")
    with pytest.raises(UsageError, match="lies in the output"):
        run(Count(), days, output=tmp_path / "out", cache=tmp_path / "out/cache")
    with pytest.raises(UsageError, match="no cache to trust"):
        run(Count(), days, cache=False, trust_cache=True)
    run(Count(), days, cache=days / "cache")
    with pytest.raises(UsageError, match="one of the cache's own files"):
        run(Count(), days, cache=days / "cache")


def test_a_cache_that_cannot_be_written_costs_only_a_notice(run, tmp_path, capsys):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/Count").write_text("in the way")
    assert dict(run(Count(), days := write_days(tmp_path, [1]))) == counted(days)
    assert "Cannot write to the cache" in capsys.readouterr().err


def test_a_step_that_names_an_earlier_steps_output_by_its_path_is_reused(run, tmp_path):
    days, seen = write_days(tmp_path, [1]), []
    for is_edited in False, False, True:
        run(Count(), days, output=tmp_path / "step", overwrite=True)
        if is_edited:
            before = (part := tmp_path / "step/part-00000").stat()
            part.write_text(part.read_text().upper())
            os.utime(part, ns=(before.st_atime_ns, before.st_mtime_ns))
        result = run(Count(), tmp_path / "step")
        seen.append((reused(result), "ALL" in dict(result)))
    assert seen == [("0/1 0/1", False), ("1/1 1/1", False), ("0/1 0/1", True)]
