"""Checks a workflow: `main` runs on a sample of its inputs, and each job is checked when it is submitted."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any

from msgspec import structs

from aiomr.checker.jobs import MORE_INPUT_HINT, compare_configurations, prepare, run_baseline
from aiomr.checker.run import RunResult, SampleRunner
from aiomr.checker.sample import Sampler
from aiomr.client.api import Client
from aiomr.client.result import Result
from aiomr.client.session import Session
from aiomr.errors import AiomrError, CheckFailed, JobFailed, UsageError
from aiomr.formats import Lines
from aiomr.job import Job
from aiomr.runners.base import JobListener
from aiomr.runners.inline import InlineRunner
from aiomr.runs import ROWS
from aiomr.storage.manifest import side_folder
from aiomr.submit.job_file import Workflow
from aiomr.submit.plan import RunOptions, check_reducers
from aiomr.submit.result_location import location_of
from aiomr.submit.validate import side_formats
from aiomr.tasks.failures import user_traceback
from aiomr.tasks.inputs import Input
from aiomr.tasks.spec import STATS
from aiomr.units import MiB, plural

MAX_JOBS = 100
CHECKS_PER_CLASS = 3  # later jobs of the class run once, to keep the workflow going


class _StopWorkflow(BaseException):
    """Ends `main`. It is a BaseException so that `except Exception` does not catch it."""


class _Copy(Job):
    """Each record's value is a pair, or rows."""

    def map(self, key: None, item: Any, /) -> list[Any]:
        return [item]


async def check_workflow(
    main: Workflow, inputs: Any, sampler: Sampler, *, writes_result: bool = False
) -> str:
    """`writes_result` says that the result of `main` will be written in its job's format."""
    session = _CheckingSession(sampler)
    try:
        async with Client(session) as client:
            result = await main(client, inputs)
            if writes_result and isinstance(result, Result):
                await session.save(result, RunOptions("the result of main"))
    except (Exception, _StopWorkflow, BaseExceptionGroup) as error:
        if not session.check_failure and not session.stopped:
            raise _workflow_error(error, session) from None
    if session.check_failure:
        raise session.check_failure
    return session.summary()


def _workflow_error(error: BaseException, session: "_CheckingSession") -> AiomrError:
    if isinstance(error, JobFailed) or (isinstance(error, AiomrError) and not session.jobs):
        return error
    detail = error if isinstance(error, AiomrError) else user_traceback(error).rstrip()
    return JobFailed(
        f"main failed after {plural(session.jobs.total(), 'job')}, so it could not be checked:\n{detail}",
        "Its jobs read a sample of the input and write no output. If it needs all the input, raise --sample "
        "or check it on a small one.",
    )


class _CheckingSession(Session):
    """Gives `main` each job's baseline result on the sample. Nothing is written to the outputs it names."""

    def __init__(self, sampler: Sampler) -> None:
        super().__init__(InlineRunner(16 * MiB), JobListener())
        self.check_failure: CheckFailed | None = None
        self.stopped = False
        self.jobs: Counter[type] = Counter()
        self._sampler = sampler
        self._checked: Counter[type] = Counter()
        self._summaries: dict[type, str] = {}
        self._outputs: dict[str, Result] = {}

    async def run(self, job: Job, inputs: Any, options: RunOptions) -> Result:
        self.stopped = self.jobs.total() == MAX_JOBS
        if self.check_failure or self.stopped:
            raise _StopWorkflow
        runner = prepare(job, self._redirected(job, inputs), self._sampler)
        check_reducers(job, options.reducers)
        runner = replace(runner, skips_bad_records=options.skip_bad_records > 0)
        self.jobs[type(job)] += 1
        try:
            baseline = self._check(runner, job.reducers or options.reducers, options.output is not None)
        except CheckFailed as check_failure:
            self.check_failure = check_failure
            raise _StopWorkflow from None
        result = await self._temporary_result(
            runner.pairs_and_rows(baseline), job.output_format, options.output
        )
        location_of(result).job_name = type(job).__name__
        for name, format in side_formats(job).items():
            pairs = runner.side_pairs(baseline, name)
            side = await self._temporary_result(
                pairs, format, options.output and f"{options.output}/{side_folder(name)}"
            )
            location_of(result).sides[name] = location_of(side)
        return Result(location_of(result), dict(baseline.counters), dict.fromkeys(STATS, 0) | baseline.stats)

    async def save(self, result: Result, options: RunOptions) -> Result:
        location = location_of(result)
        saved = await self._temporary_result(location.pairs_and_rows(), location.job_format, options.output)
        return Result(location_of(saved), dict(result.counters), result.stats)

    def summary(self) -> str:
        if not self.jobs:
            raise UsageError(
                "Cannot check main: it runs no job.", "Run its jobs with the client it is given."
            )
        lines = []
        for job_class, count in self.jobs.items():
            lines.append(self._summaries[job_class])
            if count > self._checked[job_class] > 0:
                lines.append(
                    f"  main runs it {count} times, of which {self._checked[job_class]} were checked."
                )
        if self.stopped:
            lines.append(f"main was stopped after {MAX_JOBS} jobs, so any later ones were not checked.")
        if any(not self._checked[job_class] for job_class in self.jobs):
            raise UsageError("\n".join(lines), MORE_INPUT_HINT)
        return "\n".join(lines)

    def _check(self, runner: SampleRunner, pinned_reducers: int | None, formatted: bool) -> RunResult:
        job_class = type(runner.job)
        if self._checked[job_class] == CHECKS_PER_CLASS:
            return run_baseline(runner, pinned_reducers)
        baseline, summary = compare_configurations(runner, pinned_reducers, formatted=formatted)
        if not self._checked[job_class]:
            self._summaries[job_class] = summary
        self._checked[job_class] += bool(baseline.pairs)
        return baseline

    async def _temporary_result(self, pairs: Any, format: Any, output: str | None) -> Result:
        """A temporary result, in the job's own format if it stands in for an output."""
        copy = _Copy()
        copy.output_format = format
        items = ((None, pair[1] if pair[0] is ROWS else pair) for pair in pairs)
        result = await super().run(copy, Input(items), RunOptions(typed=output is None))
        location = location_of(result)
        location.parts = [
            structs.replace(part, name=output or "an earlier job's result") for part in location.parts
        ]
        self._sampler.already_sampled.update(part.url for part in location.parts)
        if output is not None:
            self._outputs[os.path.abspath(output)] = result
        return result

    def _redirected(self, job: Job, inputs: Any) -> Any:
        """`inputs`, with each earlier job's output replaced by the result that stands in for it."""
        if (
            type(inputs) in (list, tuple)
            and inputs
            and isinstance(inputs[0], str | os.PathLike | Input | Result)
        ):
            return [self._redirected(job, input) for input in inputs]
        input = inputs if isinstance(inputs, Input) else Input(inputs)
        if isinstance(input.path, str | os.PathLike) and os.path.abspath(input.path) in self._outputs:
            format = input.format or job.input_format or Lines()
            return Input(self._outputs[os.path.abspath(input.path)], format, input.name)
        return inputs
