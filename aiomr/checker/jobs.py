"""Checks one job: runs the baseline configuration, then compares each other configuration with it."""

import textwrap
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from aiomr.checker.cluster_run import run_on_cluster
from aiomr.checker.compare import Comparer
from aiomr.checker.configurations import (
    CombinerMode,
    Configuration,
    baseline_configuration,
    other_configurations,
)
from aiomr.checker.explain import (
    DEPENDS_ON_PROCESS,
    NOT_DETERMINISTIC,
    REORDERED,
    UNWRITABLE,
    Explanation,
    explain,
    scattered_keys,
)
from aiomr.checker.run import RunResult, SampleRunner, silenced
from aiomr.checker.sample import Sampler
from aiomr.errors import CheckFailed, JobFailed, UsageError
from aiomr.formats import Records
from aiomr.job import Job
from aiomr.submit.bundle.writer import BundleWriter, self_contained
from aiomr.submit.inputs import InputResolver
from aiomr.submit.preparation import job_output_format
from aiomr.submit.temp_dirs import LocalTempDir
from aiomr.submit.validate import validate
from aiomr.tasks.failures import brief
from aiomr.tasks.spec import Program
from aiomr.units import plural

MORE_INPUT_HINT = "Check it on an input that gives a result, or on more of this one with --sample."

_REPEATS = 4  # reruns of each of two configurations that differ, to rule out non-determinism
_WIDTH = 100


class CheckReport(NamedTuple):
    baseline: RunResult
    summary: str


def check_job(job: Job, inputs: Any, sampler: Sampler, *, formatted: bool) -> str:
    """`formatted` says that the job's pairs will be written in its output format."""
    runner = prepare(job, inputs, sampler)
    if not runner.sample.records:
        raise UsageError(
            f"Cannot check {type(job).__name__}: its input has no records.", "Name one that has."
        )
    baseline, summary = compare_configurations(runner, job.reducers, formatted=formatted)
    if not baseline.pairs:
        raise UsageError(summary, MORE_INPUT_HINT)
    return summary


def prepare(job: Job, inputs: Any, sampler: Sampler) -> SampleRunner:
    """Validate and pickle the job as `submit` would, then sample its inputs."""
    validate(job)
    ready = self_contained(job)
    ready.output_format = job_output_format(job, sampler.errors)
    with closing(LocalTempDir()) as scratch:
        BundleWriter(Program(ready, [], Records()), InputResolver(scratch.path, sampler.storage))
    return SampleRunner(ready, sampler.sample(job, inputs))


def run_baseline(runner: SampleRunner, pinned_reducers: int | None) -> RunResult:
    """Raises CheckFailed if the job works only with its combiner, and JobFailed if it never works."""
    job = runner.job
    baseline = runner.run(baseline_configuration(job, pinned_reducers))
    if baseline.failure is None:
        return baseline
    if job.combine is not None:
        with silenced():
            combined = runner.run(replace(baseline.configuration, combiner_mode=CombinerMode.ONCE))
            if combined.failure is None:
                raise _explain_mismatch(runner, Comparer(runner, combined), combined, baseline)
    raise JobFailed(
        f"{type(job).__name__} failed on {runner.sample.description}, so it could not be checked. "
        f"{baseline.failure}",
        "If it needs records that the sample leaves out, raise --sample or check it on a small input.",
    )


def compare_configurations(
    runner: SampleRunner, pinned_reducers: int | None, *, formatted: bool
) -> CheckReport:
    """Raises CheckFailed at the first configuration that disagrees with the baseline."""
    on_cluster = replace(baseline_configuration(runner.job, pinned_reducers), on_cluster=True)
    real = run_on_cluster(runner, on_cluster, formatted=formatted)  # before any hook has changed this process
    baseline = run_baseline(runner, pinned_reducers)
    comparer = Comparer(runner, baseline)
    configurations = [
        baseline.configuration,
        *other_configurations(runner.job, max(1, len(runner.sample.records)), pinned_reducers),
    ]
    with silenced():
        for configuration in configurations:
            other = runner.run(configuration)
            if not comparer.agree(baseline, other):
                raise _explain_mismatch(runner, comparer, baseline, other)
            _compare_side_outputs(runner, comparer, baseline, other)
        if not comparer.agree(baseline, real):
            cause = UNWRITABLE if real.failure and real.pairs else DEPENDS_ON_PROCESS
            raise _check_failure(runner, comparer, baseline, real, cause)
    return CheckReport(baseline, _summary(runner, baseline, configurations))


def _compare_side_outputs(runner: SampleRunner, comparer: Comparer, a: RunResult, b: RunResult) -> None:
    for name in a.sides:
        one, other = (replace(result, pairs=result.sides[name]) for result in (a, b))
        if not comparer.agree(one, other):
            cause = Explanation(
                f"What the job writes to the side output {name!r} depends on chance, or on how tasks "
                "divide the records.",
                "Write only what follows from the record or the key at hand.",
            )
            raise _check_failure(runner, comparer, one, other, cause)


def _explain_mismatch(
    runner: SampleRunner, comparer: Comparer, baseline: RunResult, other: RunResult
) -> CheckFailed:
    if not scattered_keys(other):  # scattered keys point at the partitioner, so no rerun is needed
        if other.configuration == baseline.configuration:
            return _check_failure(runner, comparer, baseline, other, NOT_DETERMINISTIC)
        for first in (baseline, other) * _REPEATS:
            if not comparer.agree(first, again := runner.run(first.configuration)):
                return _check_failure(runner, comparer, first, again, NOT_DETERMINISTIC)
    if not other.failure and (difference := comparer.difference(baseline, other)) and difference.only_order:
        return _check_failure(runner, comparer, baseline, other, REORDERED)
    return _check_failure(runner, comparer, baseline, other, explain(runner, comparer, baseline, other))


def _check_failure(
    runner: SampleRunner, comparer: Comparer, a: RunResult, b: RunResult, cause: Explanation
) -> CheckFailed:
    job = runner.job
    configurations = (
        f"With {a.configuration.describe(job)}",
        "Run again" if a.configuration == b.configuration else f"With {b.configuration.describe(job)}",
    )
    lines = [f"{type(job).__name__} fails the check, on {runner.sample.description}.", ""]
    if a.failure or b.failure:
        for configuration, failure in zip(configurations, (a.failure, b.failure), strict=True):
            lines.append(f"{configuration}, {failure}" if failure else f"{configuration}, it succeeds.")
    else:
        difference = comparer.difference(a, b)
        assert difference
        lines.append(f"The first key whose result differs is {brief(difference.key)}.")
        lines += [
            f"  {configurations[0]}: {difference.expected}",
            f"  {configurations[1]}: {difference.found}",
        ]
    lines += ["", _wrapped(f"Likely cause: {cause.explanation}")]
    return CheckFailed("\n".join(lines), _wrapped(f"What to change: {cause.remedy}"))


def _summary(runner: SampleRunner, baseline: RunResult, configurations: list[Configuration]) -> str:
    job, name, sample = runner.job, type(runner.job).__name__, runner.sample.description
    if not baseline.pairs:
        return f"Cannot check {name}: it yields nothing for {sample}."
    tried = [_counts([configuration.splits for configuration in configurations], "split")]
    if baseline.configuration.reducers:
        tried.append(_counts([configuration.reducers for configuration in configurations], "reducer"))
    if job.combine is not None:
        tried.append("the combiner applied zero, one and several times")
    lines = [f"{name} passes, on {sample}.", f"  The result is the same with {'; '.join(tried)}."]
    lines.append("  It is also the same in a real task process.")
    if len(runner.sample.records) < 2:
        lines.append("  A single record cannot be split, so this says nothing of splits.")
    if (
        job.combine is not None
        and baseline.stats["map_output_records"] == baseline.stats["reduce_input_groups"]
    ):
        lines.append("  No key has two values here, so this says little of the combiner.")
    return "\n".join(lines)


def _counts(counts: list[int], noun: str) -> str:
    *others, last = map(str, sorted(set(counts)))
    return f"{', '.join(others)} and {last} {noun}s" if others else plural(counts[0], noun)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
