import gzip
import itertools
import random
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import aiomr
from aiomr import CSV, CheckFailed, Identity, Input, Job, JobFailed, JSONLines, Lines, Max, Sum, UsageError
from aiomr.submit.job_file import load
from tests import cluster
from tests.cluster import EXAMPLES
from tests.examples.table import SOUND

NUMBERS = list(enumerate(zip(itertools.cycle("aabacabdaeab"), [n * n % 23 + 1 for n in range(60)])))
ONE_KEY = list(enumerate([("a", 1), ("a", 2), ("a", 6)]))


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


class Total(Job):
    reduce = Sum

    def map(self, _, pair):
        yield pair[0], pair[1]


def job_with(base=Total, **members):
    return type("Mine", (base,), members)()


def one_line(text):
    return " ".join(str(text).split())


def finding(job, inputs=NUMBERS):
    with pytest.raises(CheckFailed) as caught:
        aiomr.check(job, inputs)
    return one_line(caught.value)


def example(target, *parameters):
    return load(str(EXAMPLES / target), parameters)


# The examples


@pytest.mark.parametrize("sound", SOUND, ids=str)
def test_sound_examples_pass(sound):
    account = aiomr.check(load(sound.path, sound.parameters))
    assert "passes" in account and "says" not in account


@pytest.mark.parametrize("target", ["cooccur_stripes.py", "pmi.py", "sort.py"])
def test_sound_examples_pass_on_a_sample_of_a_compressed_book(public_data, target):
    assert "300 from" in aiomr.check(example(target), public_data / "shakespeare.txt.gz", sample=300)


def test_mean_v2_has_a_combiner_of_another_type():
    done = cluster.aiomr("check", EXAMPLES / "mean.py:V2", expect=1)
    text = one_line(done.stderr)
    assert "With no combiner, 1 split, 1 reducer, reduce failed on the key 'cod'" in text
    assert "output type differs from the mapper's" in text
    assert "map yields a number (4) and combine yields a tuple of 2, (49, 6)" in text
    assert "mean.py" in text and "trials.py" not in text and not done.stdout


def test_the_reducer_as_combiner_takes_a_mean_of_means():
    text = finding(example("mean.py:ReducerAsCombiner"), [("k", "1"), ("k", "2"), ("k", "6")])
    assert "The first key whose result differs is 'k'." in text
    assert "no combiner, 1 split, 1 reducer: 3.0" in text and "2 splits, 1 reducer: 2.5" in text
    assert "The reducer is used as the combiner" in text


def test_relfreq_needs_its_partitioner():
    job = example("relfreq.py")
    job.partition_by = None
    text = finding(job, None)
    assert "The partitioner separates keys that share their first field" in text
    assert "Set partition_by = 1." in text


def test_relfreq_needs_its_partitioner_even_where_nothing_raises():
    job = job_with(type(example("relfreq.py")), partition_by=None, marginal=1)
    text = finding(job, None)
    assert "The first key whose result differs is (" in text and "Set partition_by = 1." in text


def test_the_command_says_what_it_tried():
    done = cluster.aiomr("check", EXAMPLES / "cooccur_pairs.py", "-p", "window=1")
    assert done.stdout.splitlines() == [
        "Pairs passes, on 7 records (all of data/harbour.txt).",
        "  The result is the same with 1, 2 and 7 splits; 1, 2 and 13 reducers; "
        "the combiner applied zero, one and several times.",
        "  It is also the same in a real task process.",
    ]


async def test_it_works_inside_a_running_event_loop():
    assert "passes" in aiomr.check(example("wordcount.py"))
    assert "PMI passes" in aiomr.check(example("pmi.py"))
    assert "used as the combiner" in finding(example("mean.py:ReducerAsCombiner"), None)


# Causes


def count(self, key, values):
    yield key, sum(1 for _ in values)


def over_twenty(self, key, values):
    if (total := sum(values)) > 20:
        yield key, total


def remember(self, _, pair):
    self.seen = getattr(self, "seen", 0) + 1
    yield pair[0], self.seen


def running_total(self, key, values):
    self.total = getattr(self, "total", 0) + sum(values)
    yield key, self.total


def at_random(*_):
    return random.randrange(2**60)


WRONG = {
    "loses something that reduce needs": {"combine": Sum, "reduce": count},
    "Combining in stages": {"combine": count, "map": lambda self, _, pair: [(pair[0], 1)]},
    "The combiner drops values": {"combine": over_twenty, "reduce": lambda *a: over_twenty(*a)},
    "yielded the key 'A'": {"combine": lambda self, key, values: [(key.upper(), sum(values))]},
    "The combiner fails": {"combine": lambda self, key, values: [(key, self.missing)]},
    "combine yields a list": {"combine": lambda self, key, values: [(key, list(values))]},
    "where the input is cut into splits": {"map": remember},
    "Every map task runs map_cleanup": {"map_cleanup": lambda self: [("tasks", 1)]},
    "Add a reduce that merges": {"map_cleanup": lambda self: [("tasks", 1)], "reduce": None},
    "Every reducer runs reduce_cleanup": {"reduce_cleanup": lambda self: [("end", 1)]},
    "which keys the partitioner sends to the same reducer": {"reduce": running_total},
    "to more than one reducer": {"partition": lambda self, key, reducers: at_random() % reducers},
    "non-deterministic": {"map": lambda self, _, pair: [(pair[0], at_random())], "combine": Sum},
    "Sort the list": {
        "combine": lambda self, key, values: [(key, value) for value in sorted(values)],
        "reduce": lambda self, key, values: [(key, list(values))],
    },
}


@pytest.mark.parametrize("cause", WRONG)
def test_the_cause_is_named(cause):
    assert cause in finding(job_with(**WRONG[cause]))


def test_a_partitioner_that_deals_keys_out_in_turn_is_named_though_reducers_are_pinned():
    def partition(self, key, reducers):
        self.turn = getattr(self, "turn", 0) + 1
        return self.turn % reducers

    assert "to more than one reducer" in finding(job_with(partition=partition, reducers=3))


def test_a_combiner_is_tried_on_keys_with_one_value():
    doubling = job_with(combine=lambda self, key, values: [(key, 2 * sum(values))])
    assert "1 reducer: 10" in finding(doubling, [(0, ("a", 5))])


def test_a_combiner_is_tried_on_its_own_output():
    job = job_with(combine=count, map=lambda self, _, pair: [(pair[0], 1)])
    assert "applied again to its own output, 1 split, 1 reducer: 1" in finding(job, ONE_KEY)


def test_a_job_that_differs_only_now_and_then_is_not_blamed_on_its_combiner():
    runs = iter(range(10**6))
    job = job_with(combine=Sum, reduce_setup=lambda self: [("odd", 1)] if next(runs) == 7 else [], reducers=1)
    text = finding(job)
    assert "non-deterministic" in text and "Run again" in text


def test_a_long_value_is_shown_where_it_differs():
    def stripe(self, key, values):
        yield key, {f"column {n}": 0 for n in range(50)} | {"last": sum(1 for _ in values)}

    text = finding(job_with(combine=Sum, reduce=stripe), ONE_KEY)
    assert "3 at ['last']" in text and "1 at ['last']" in text


def test_one_line_among_many_is_shown():
    def line(self, key, values):
        yield None, f"{key} has {sum(1 for _ in values)}"

    text = finding(job_with(combine=Sum, reduce=line), [*ONE_KEY, *((0, (key, 1)) for key in "bcdef")])
    assert "among them 'a has 3'" in text and "among them 'a has 1'" in text


# What may vary


class Box:
    def __init__(self, content):
        self.content, self.itself = content, self


WRAPPINGS = {
    "alone": lambda x: x,
    "nested": lambda x: {"a": [(1, x)], "nan": float("nan")},
    "set": lambda x: {x, "other"},
    "object": Box,
    "array": lambda x: np.array([[x, 1.0]]),
    "decimal": Decimal,
    "complex": lambda x: complex(1, x),
    "text": lambda x: f"total: {x}",
}


def floats(scale=1.0):
    draw = random.Random(1)
    return [(n, (f"k{n % 7}", draw.random() * scale)) for n in range(200)]


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
@pytest.mark.parametrize("in_key", [False, True])
def test_rounding_is_no_difference_but_a_millionth_is(wrap, in_key):
    def reduce(self, key, values):
        total = wrap(list(itertools.accumulate(values))[-1])
        yield (total, key) if in_key else (key, total)

    assert "passes" in aiomr.check(job_with(combine=Sum, reduce=reduce), floats())
    leaky = job_with(combine=lambda self, key, values: [(key, sum(values) * 0.999999)], reduce=reduce)
    assert "fails the check" in finding(leaky, floats())


def test_what_cancels_out_may_leave_its_rounding():
    ledger = floats(1e9) + [(n, (key, -amount)) for n, (key, amount) in floats(1e9)]
    assert "passes" in aiomr.check(job_with(combine=Sum), ledger)


def test_single_precision_rounds_more():
    job = job_with(combine=Sum, map=lambda self, _, pair: [(pair[0], np.float32([pair[1]]))])
    assert "passes" in aiomr.check(job, floats())


def test_tiny_floats_and_huge_ints_still_differ():
    assert finding(job_with(combine=Max), floats(1e-20))
    off_by_one = job_with(combine=lambda self, key, values: [(key, sum(values) + 1)])
    assert finding(off_by_one, [(0, ("a", 10**30))])


def reusing(self, key, values):
    box = []
    for value in values:
        box[:] = value
        yield key, box


SOUND_JOBS = {
    "a combiner that relies on input order": {
        "map": lambda self, _, pair: [(pair[0], str(pair[1]))],
        "combine": lambda self, key, values: [(key, "".join(values))],
        "reduce": lambda self, key, values: [(key, "".join(values))],
    },
    "a combiner that reuses its value": {
        "map": lambda self, _, pair: [(pair[0], [pair[1]])],
        "combine": reusing,
        "reduce": Identity,
    },
    "a combiner that drops zeros": {"combine": lambda self, key, values: [(key, v) for v in values if v]},
    "a counter of tasks": {"map_setup": lambda self: self.task.count("tasks")},
    "pinned reducers": {"reduce": running_total, "reducers": 1},
    "a partitioner for pinned reducers": {"partition": lambda self, key, _: 1 + (key < "c"), "reducers": 3},
    "a dict in another order": {
        "combine": lambda self, key, values: [(key, value) for value in sorted(values)],
        "reduce": lambda self, key, values: [(key, dict.fromkeys(values))],
    },
}


@pytest.mark.parametrize("members", SOUND_JOBS.values(), ids=SOUND_JOBS)
def test_sound_jobs_pass(members):
    assert "passes" in aiomr.check(job_with(**members), NUMBERS)


def test_a_map_may_change_its_input():
    assert "passes" in aiomr.check(
        job_with(map=lambda self, key, row: [(key, row.pop())]), [(0, [1]), (1, [2])]
    )


def test_what_a_job_prints_is_shown_once(capsys):
    aiomr.check(job_with(reduce_setup=lambda self: print("hello")), NUMBERS)
    assert capsys.readouterr().out == "hello\n"


# Nothing to go on


def test_an_empty_input_is_no_pass(tmp_path):
    (tmp_path / "empty").touch()
    done = cluster.aiomr("check", EXAMPLES / "wordcount.py", tmp_path / "empty", expect=2)
    assert "its input has no records" in done.stderr


def test_an_empty_result_is_no_pass():
    with pytest.raises(UsageError, match="yields nothing for 60 records"):
        aiomr.check(job_with(map=lambda *_: None), NUMBERS)


def test_a_thin_sample_is_pointed_out():
    account = aiomr.check(job_with(combine=Sum), NUMBERS[:1])
    assert "nothing of splits" in account and "little of the combiner" in account


@pytest.mark.parametrize("error", [KeyError, StopIteration, SystemExit])
def test_a_job_that_always_fails_is_not_a_finding(error):
    def map(self, key, value):
        raise error

    with pytest.raises(JobFailed, match=f"(?s)map failed on <pairs>, with the key 0.*{error.__name__}"):
        aiomr.check(job_with(map=map, combine=Sum), NUMBERS)


# The sample


def records_seen(inputs, **options):
    """Each record that the baseline run's map gets, with its origin, and the check's summary."""
    seen = []

    def map(self, key, value):
        seen.append((Path(self.task.input_file).name, self.task.input_name, key, value))
        yield 0, 0

    account = aiomr.check(job_with(Job, map=map), inputs, **options)
    return seen[: int(re.search(r"on ([\d,]+) record", account)[1].replace(",", ""))], account


def test_each_input_of_a_join_is_sampled_with_its_file_and_name(tmp_path):
    (tmp_path / "big.jsonl").write_text("".join(f"{n}\n" for n in range(50_000)))
    (tmp_path / "small.csv").write_text("id,name\n1,a\n2,b\n")
    inputs = [
        Input(tmp_path / "big.jsonl", JSONLines(), "big"),
        Input(tmp_path / "small.csv", CSV(), "small"),
    ]
    seen, account = records_seen(inputs, sample=100)
    assert seen[0] == ("big.jsonl", "big", 0, 0) and len(seen) == 100
    assert seen[-1] == ("small.csv", "small", 12, {"id": "2", "name": "b"})
    numbers = [number for *_, number in seen[:-2]]
    assert numbers == sorted(set(numbers)) and numbers[-1] > 35_000
    assert f"98 from {tmp_path}/big.jsonl, all of {tmp_path}/small.csv" in account


class Shouted(Lines):
    def read(self, file, start, end):
        return ((offset, line.upper()) for offset, line in super().read(file, start, end))


@pytest.mark.parametrize("format", [Lines(), Shouted()], ids=repr)
def test_only_the_start_of_a_compressed_file_is_read(tmp_path, format):
    (tmp_path / "big.gz").write_bytes(gzip.compress(b"123456789\n" * 100_000) * 30 + b"damaged")
    seen, account = records_seen(Input(tmp_path / "big.gz", format), sample=50)
    assert seen == [("big.gz", None, 10 * n, "123456789") for n in range(50)]
    assert "50 from" in account


def test_many_files_and_large_records_are_bounded(tmp_path):
    for n in range(200):
        (tmp_path / f"{n:03}").write_bytes(b"line\n" * 20_000)
    for inputs in tmp_path, sorted(tmp_path.iterdir()):
        seen, account = records_seen(inputs, sample=128)
        assert "128 records (from 64 of 200 files)" in account and seen[-1][0] == "199"
    assert len(records_seen(Input(tmp_path, aiomr.WholeFiles()), sample=128)[0]) == 3


def test_inputs_without_end_are_sampled():
    assert len(records_seen(enumerate(itertools.count()), sample=20)[0]) == 20
    with subprocess.Popen(["yes", "a b"], stdout=subprocess.PIPE) as endless:
        done = cluster.aiomr("check", EXAMPLES / "pmi.py", "-", "--sample", 20, stdin=endless.stdout)
        endless.kill()
    assert "PMI passes, on 20 records (20 from -)" in done.stdout


def test_the_encoding_can_be_named(tmp_path):
    (tmp_path / "old.txt").write_bytes(b"caf\xe9s\n")
    arguments = "check", EXAMPLES / "wordcount.py", tmp_path / "old.txt"
    assert "--encoding" in cluster.aiomr(*arguments, expect=1).stderr
    assert "passes" in cluster.aiomr(*arguments, "--encoding", "latin-1").stdout


# Workflows


def test_a_later_job_of_a_workflow_is_checked_whatever_main_catches():
    async def main(client, inputs):
        first = await client.run(Total(), inputs)
        try:
            await client.run(job_with(map=lambda self, _, n: [(0, n)], combine=Sum, reduce=count), first)
        except BaseException:
            return first

    assert "Mine fails the check, on 5 records" in finding(main)


def test_the_results_of_a_sample_are_not_sampled_again(tmp_path):
    (tmp_path / "edges").write_text("".join(f"{n} {n * 7 % 1000} {n * 11 % 1000}\n" for n in range(1000)))
    account = aiomr.check(example("pagerank.py", "iterations=5"), tmp_path / "edges", sample=40)
    assert "Ranking passes" in account and "main runs it 5 times, of which 3 were checked" in account


def test_a_workflow_without_end_is_stopped():
    async def main(client, inputs):
        while True:
            inputs = await client.run(Job(), inputs)

    assert "stopped after 100 jobs" in aiomr.check(main, ONE_KEY)


def test_a_workflow_keeps_its_options_and_writes_nothing(tmp_path):
    async def main(client, inputs):
        pinned = job_with(reduce=running_total)
        first = await client.run(pinned, inputs, reducers=1, skip_bad_records=1, output=tmp_path / "a")
        assert list(first) == [("a", "9")] and first.stats["map_input_records"] == 4
        second = await client.run(Job(), tmp_path / "a")
        assert list(await client.save(second, tmp_path / "b")) == [("0", "a\\t9")]

    assert "Job passes" in aiomr.check(main, [*ONE_KEY, (3, None)])
    assert not list(tmp_path.iterdir())


def test_a_workflow_that_cannot_be_checked_says_so():
    async def idle(client, inputs):
        pass

    async def silent(client, inputs):
        await client.run(job_with(map=lambda *_: None), await client.run(Total(), inputs))

    with pytest.raises(UsageError, match="runs no job"):
        aiomr.check(idle, NUMBERS)
    with pytest.raises(UsageError, match=r"(?s)Total passes.*Cannot check Mine"):
        aiomr.check(silent, NUMBERS)
    with pytest.raises(JobFailed, match=r"(?s)main failed after 1 job.*no node 'x'.*--sample"):
        aiomr.check(example("bfs.py", "source=x"))
