"""`aiomr.check`: find out whether a job's result depends on how the job is run."""

import inspect
from typing import Any

from aiomr.checker.jobs import check_job
from aiomr.checker.sample import DEFAULT_RECORDS, Sampler
from aiomr.checker.workflows import check_workflow
from aiomr.client.api import run_blocking
from aiomr.job import Job
from aiomr.submit.inputs import NoInputs
from aiomr.submit.job_file import Workflow

__all__ = ["check"]


def check(job: Job | Workflow, inputs: Any = None, *, sample: int = DEFAULT_RECORDS) -> str:
    """Run a job, or each job of a workflow, in several configurations on about `sample` records.

    Returns a summary of what was tried. Raises CheckFailed if the results differ, JobFailed if the job fails
    however it is run, and UsageError if the sample leaves nothing to compare.
    """
    if inspect.iscoroutinefunction(job):
        return run_blocking(check_workflow(job, NoInputs() if inputs is None else inputs, Sampler(sample)))
    formatted = getattr(job, "output_format", None) is not None  # otherwise it may only ever give a Result
    return check_job(job, inputs, Sampler(sample), formatted=formatted)  # type: ignore[arg-type]
