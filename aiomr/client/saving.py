"""The job with which `client.save` writes out a result and its side outputs."""

from dataclasses import replace
from typing import Any, NamedTuple

from aiomr.client.result import Result
from aiomr.errors import UsageError
from aiomr.formats import Records
from aiomr.job import Job
from aiomr.protocol.model import Totals
from aiomr.storage.manifest import side_output_of
from aiomr.submit.plan import RunOptions
from aiomr.submit.result_location import ResultLocation, location_of
from aiomr.tasks.inputs import Input
from aiomr.tasks.spec import SKIPPED, SaveStage


class Save(Job):
    """It needs no hooks, since its `SaveStage` tells the tasks what to do."""


class SaveRequest(NamedTuple):
    job: Job
    inputs: list[Input]
    options: RunOptions


def save_request(result: Result, options: RunOptions) -> SaveRequest:
    """A typed result is written in its job's formats. One that is in them already is copied byte for byte."""
    location, job = location_of(result), Save()
    job.output_format = location.job_format
    stage = SaveStage(Totals([], dict(result.counters), result.stats))
    if location.is_typed:
        job.side_outputs = {name: side.job_format for name, side in location.sides.items() if name != SKIPPED}
    else:
        if options.compression or options.part_size:
            raise UsageError(
                f"--compression and --part-size cannot apply to {location.job_name}, which has been written.",
                "Run the workflow's last job without output=.",
            )
        stage = SaveStage(stage.original, _names(location), _layout(location))
    unread = None if location.is_typed else Records()
    inputs = [Input(result, unread), *(Input(result.side(name), unread, name) for name in location.sides)]
    return SaveRequest(job, inputs, replace(options, stage=stage))


def _names(location: ResultLocation) -> list[str]:
    """Each file's path in the new output. A side output that is saved by itself leaves its folder."""

    def paths(location: ResultLocation) -> list[str]:
        return [file.url.removeprefix(f"{location.output.url}/") for file in location.parts]

    main = [path.partition("/")[2] if side_output_of(path) else path for path in paths(location)]
    return main + [path for side in location.sides.values() for path in paths(side)]


def _layout(location: ResultLocation) -> dict[str, Any]:
    """What `tasks.commit.gather` wrote in the original's manifest, for the copy's to say the same."""

    def folders(location: ResultLocation) -> dict[str, Any]:
        return {"partition_columns": location.partition_columns} if location.partition_columns else {}

    sides = {
        name: {"records": side.records, **folders(side), **({"headless": True} if side.headless else {})}
        for name, side in location.sides.items()
    }
    return folders(location) | ({"side_outputs": sides} if sides else {})
