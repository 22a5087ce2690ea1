"""Checking one job: a plain run, then each other way against it."""

import textwrap
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from aiomr.client.check.causes import NOT_DETERMINISTIC, REORDERED, Cause, find_cause, scattered_keys
from aiomr.client.check.comparing import Comparer
from aiomr.client.check.sampling import Sampler
from aiomr.client.check.trials import Outcome, Trials, silenced
from aiomr.client.check.ways import Combining, Way, other_ways, plain_way
from aiomr.client.packing import Packer, self_contained
from aiomr.client.scratch import Scratch
from aiomr.client.sources import Sources
from aiomr.client.validation import validate
from aiomr.errors import CheckFailed, JobFailed, UsageError
from aiomr.formats import Records
from aiomr.job import Job
from aiomr.tasks.spec import Program
from aiomr.tasks.stream import brief
from aiomr.units import plural

MORE_INPUT = "Check it on an input that gives a result, or on more of this one with --sample."

_REPEATS = 4  # of each of two runs that differ, before anything but chance is blamed
_WIDTH = 100


class Verdict(NamedTuple):
    plain: Outcome
    account: str


def check_job(job: Job, inputs: Any, sampler: Sampler) -> str:
    trials = prepare(job, inputs, sampler)
    if not trials.sample.records:
        raise UsageError(
            f"Cannot check {type(job).__name__}: its input has no records.", "Name one that has."
        )
    plain, account = examine(trials, job.reducers)
    if not plain.pairs:
        raise UsageError(account, MORE_INPUT)
    return account


def prepare(job: Job, inputs: Any, sampler: Sampler) -> Trials:
    """Refuses what `submit` would refuse."""
    validate(job)
    ready = self_contained(job)
    with closing(Scratch()) as scratch:
        Packer(Program(ready, [], Records()), Sources(scratch.path))
    return Trials(ready, sampler.sample(job, inputs))


def run_plainly(trials: Trials, pinned: int | None) -> Outcome:
    """A job that works only with its combiner is a finding; one that does not work at all has failed."""
    job = trials.job
    plain = trials.run(plain_way(job, pinned))
    if plain.failure is None:
        return plain
    if job.combine is not None:
        with silenced():
            combined = trials.run(replace(plain.way, combining=Combining.ONCE))
            if combined.failure is None:
                raise _finding(trials, Comparer(trials, combined), combined, plain)
    raise JobFailed(
        f"{type(job).__name__} failed on {trials.sample.description}, so it could not be checked. "
        f"{plain.failure}",
        "If it needs records that the sample leaves out, raise --sample or check it on a small input.",
    )


def examine(trials: Trials, pinned: int | None) -> Verdict:
    """Raises CheckFailed at the first way that disagrees with the plain one."""
    plain = run_plainly(trials, pinned)
    comparer = Comparer(trials, plain)
    ways = [plain.way, *other_ways(trials.job, max(1, len(trials.sample.records)), pinned)]
    with silenced():
        for way in ways:
            other = trials.run(way)
            if not comparer.agree(plain, other):
                raise _finding(trials, comparer, plain, other)
    return Verdict(plain, _account(trials, plain, ways))


def _finding(trials: Trials, comparer: Comparer, plain: Outcome, other: Outcome) -> CheckFailed:
    if not scattered_keys(other):  # which has a surer cause than chance
        if other.way == plain.way:
            return _report(trials, comparer, plain, other, NOT_DETERMINISTIC)
        for first in (plain, other) * _REPEATS:
            if not comparer.agree(first, again := trials.run(first.way)):
                return _report(trials, comparer, first, again, NOT_DETERMINISTIC)
    if not other.failure and (difference := comparer.difference(plain, other)) and difference.only_order:
        return _report(trials, comparer, plain, other, REORDERED)
    return _report(trials, comparer, plain, other, find_cause(trials, comparer, plain, other))


def _report(trials: Trials, comparer: Comparer, a: Outcome, b: Outcome, cause: Cause) -> CheckFailed:
    job = trials.job
    ways = f"With {a.way.describe(job)}", "Run again" if a.way == b.way else f"With {b.way.describe(job)}"
    lines = [f"{type(job).__name__} fails the check, on {trials.sample.description}.", ""]
    if a.failure or b.failure:
        for way, failure in zip(ways, (a.failure, b.failure), strict=True):
            lines.append(f"{way}, {failure}" if failure else f"{way}, it succeeds.")
    else:
        difference = comparer.difference(a, b)
        assert difference
        lines.append(f"The first key whose result differs is {brief(difference.key)}.")
        lines += [f"  {ways[0]}: {difference.expected}", f"  {ways[1]}: {difference.found}"]
    lines += ["", _wrapped(f"Likely cause: {cause.explanation}")]
    return CheckFailed("\n".join(lines), _wrapped(f"What to change: {cause.remedy}"))


def _account(trials: Trials, plain: Outcome, ways: list[Way]) -> str:
    job, name, sample = trials.job, type(trials.job).__name__, trials.sample.description
    if not plain.pairs:
        return f"Cannot check {name}: it yields nothing for {sample}."
    tried = [_counts([way.splits for way in ways], "split")]
    if job.reduce is not None:
        tried.append(_counts([way.reducers for way in ways], "reducer"))
    if job.combine is not None:
        tried.append("the combiner applied zero, one and several times")
    lines = [f"{name} passes, on {sample}.", f"  The result is the same with {'; '.join(tried)}."]
    if len(trials.sample.records) < 2:
        lines.append("  A single record cannot be split, so this says nothing of splits.")
    if job.combine is not None and plain.stats["map_output_records"] == plain.stats["reduce_input_groups"]:
        lines.append("  No key has two values here, so this says little of the combiner.")
    return "\n".join(lines)


def _counts(counts: list[int], noun: str) -> str:
    *others, last = map(str, sorted(set(counts)))
    return f"{', '.join(others)} and {last} {noun}s" if others else plural(counts[0], noun)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
