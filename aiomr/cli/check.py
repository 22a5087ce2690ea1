"""The `aiomr check` command."""

from typing import Annotated

from typer import Option

from aiomr.cli import options as o


def check(
    job: o.JobFile,
    inputs: o.Inputs = None,
    param: o.Parameters = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="About how many records to run on. Default: 2000.")
    ] = None,
    encoding: o.Encoding = None,
    errors: o.Errors = None,
    requirements: o.Requirements = None,
) -> None:
    """Find out whether a job's result depends on how it is run.

    Runs the job on a sample of its input with the combiner applied zero, one and several times, and with one
    and several splits and reducers, and then in a real task process. Of a workflow, it checks each job
    that main runs.

    \b
    aiomr check examples/mean.py:V2
    aiomr check examples/relfreq.py books/
    """
    from aiomr.cli.job_environment import enter_environment

    _environment = enter_environment(job, requirements)  # it is kept while this refers to it

    from aiomr.checker.jobs import check_job
    from aiomr.checker.sample import DEFAULT_RECORDS, Sampler
    from aiomr.checker.workflows import check_workflow
    from aiomr.cli.process import reserved_stdout, run_until_signal, writing_to
    from aiomr.cli.spawned_child import let_children_find
    from aiomr.job import Job
    from aiomr.submit.inputs import NoInputs
    from aiomr.submit.job_file import load

    sampler = Sampler(DEFAULT_RECORDS if sample is None else sample, encoding, errors)
    let_children_find(job)
    with reserved_stdout() as stdout:
        work, paths = load(job, param or ()), NoInputs(inputs or [])
        if isinstance(work, Job):
            summary = check_job(work, paths, sampler, formatted=True)
        else:
            summary = run_until_signal(check_workflow(work, paths, sampler, writes_result=True), blocks=True)
        with writing_to(stdout):
            stdout.write(f"{summary}\n".encode(errors="backslashreplace"))
