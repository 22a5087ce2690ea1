"""Runs a job on a sample as a cluster would: pickled, in a real task process, and in its own format."""

from contextlib import closing
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from aiomr.checker.configurations import Configuration
from aiomr.checker.run import RunResult, SampleRunner
from aiomr.checker.sample import Sample
from aiomr.client.api import run_blocking
from aiomr.client.session import Session
from aiomr.errors import JobFailed
from aiomr.formats import Records
from aiomr.runners.base import JobListener
from aiomr.runners.select import RunnerConfig
from aiomr.runs import encode_value
from aiomr.storage import Output, expand
from aiomr.submit.plan import RunOptions
from aiomr.submit.result_location import BaseResult, ResultLocation
from aiomr.submit.temp_dirs import LocalTempDir
from aiomr.tasks.inputs import Input, follow_storage, latest_storage


def run_on_cluster(runner: SampleRunner, configuration: Configuration, *, formatted: bool) -> RunResult:
    """The job's typed pairs. If `formatted`, it also fails if its output format cannot write them."""
    storage = latest_storage()
    try:
        return run_blocking(_run(runner, RunResult(configuration), formatted))
    finally:
        follow_storage(storage)


async def _run(runner: SampleRunner, result: RunResult, formatted: bool) -> RunResult:
    session = await Session.connect(RunnerConfig(slots=1), JobListener(), may_block=True)
    try:
        with closing(LocalTempDir()) as scratch:
            inputs = _as_inputs(runner.sample, scratch)
            for typed in (True, False) if formatted else (True,):
                options = RunOptions(
                    reducers=result.configuration.reducers or None,
                    skip_bad_records=len(runner.sample.records) * runner.skips_bad_records,
                    typed=typed,
                )
                output = await session.run(runner.job, inputs, options)
                if typed:
                    result.pairs = [encode_value(pair, runner.sample.classes) for pair in output]
    except JobFailed as failed:
        result.failure = failed.message
    finally:
        await session.close()
    return result


def _as_inputs(sample: Sample, scratch: LocalTempDir) -> list[Input]:
    """A file for each that was sampled, which `map` sees under the original's names."""
    inputs = []
    origins = groupby(sample.records, attrgetter("origin"))
    for index, (origin, records) in enumerate(origins):
        with (path := scratch.path / str(index)).open("wb") as file:
            Records().write(file, sample.pairs(records))
        parts = [replace(part, name=origin.file) for part in expand(path)]
        location = ResultLocation("the sample", Output(scratch.path, ""), parts, Records(), Records(), None)
        location.input_types = sample.input_types
        inputs.append(Input(BaseResult(location), origin.format(), origin.input_name))
    return inputs
