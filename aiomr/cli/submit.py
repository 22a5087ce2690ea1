"""The `aiomr submit` command."""

from typing import Annotated

from typer import Option

from aiomr.cli import options as o


def submit(
    job: o.JobFile,
    inputs: o.Inputs = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="DIR", help="Where the result goes. Default: stdout.")
    ] = None,
    overwrite: o.Overwrite = False,
    compression: Annotated[
        str | None,
        Option(metavar="NAME", help="Compress the output: gzip, zstd, bz2, xz or a Parquet codec."),
    ] = None,
    part_size: Annotated[
        str | None, Option(metavar="SIZE", help="Start another file at about this size.")
    ] = None,
    param: o.Parameters = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="Run on about N records from across the input.")
    ] = None,
    cache: Annotated[
        str | None,
        Option(
            metavar="DIR", help="Keep finished tasks here, and reuse them. Default: AIOMR_CACHE, else none."
        ),
    ] = None,
    trust_cache: Annotated[
        bool,
        Option("--trust-cache", help="Reuse the last run's finished tasks, though the code has changed."),
    ] = False,
    reducers: Annotated[int | None, Option(metavar="N", help="How many reduce tasks.")] = None,
    split_size: o.SplitSize = None,
    encoding: o.Encoding = None,
    errors: o.Errors = None,
    skip_bad_records: Annotated[
        int, Option(metavar="N", help="Skip up to N records that cannot be parsed, or on which map fails.")
    ] = 0,
    skip_bad_files: Annotated[
        int, Option(metavar="N", help="Leave out up to N damaged files, each whole.")
    ] = 0,
    speculation: o.Speculation = True,
    task_timeout: o.TaskTimeout = None,
    task_cpus: Annotated[
        int, Option(metavar="N", help="How many slots each task takes, and threads its libraries get.")
    ] = 1,
    task_gpus: Annotated[
        int, Option(metavar="N", help="How many of its worker's GPUs each map task takes.")
    ] = 0,
    profile: Annotated[
        bool, Option("--profile", help="Show where the job's own functions spend their time.")
    ] = False,
    requirements: o.Requirements = None,
    min_workers: Annotated[
        int | None, Option(metavar="N", help="Wait until the cluster has so many workers.")
    ] = None,
    detach: o.Detach = False,
    connect: o.Connect = None,
    key: o.KeyFile = None,
    local: o.Local = False,
    workers: o.Workers = None,
    slots: o.Slots = None,
    memory: o.Memory = None,
    inline: o.Inline = False,
    spark: o.Spark = None,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Run a job or a workflow.

    \b
    aiomr submit examples/wordcount.py books/ -o counts
    aiomr submit examples/cooccur_pairs.py 'logs/*.gz' -p window=3 | head
    """
    from aiomr.cli.job_environment import enter_environment
    from aiomr.cli.process import allow_many_files, importing, reserved_stdout
    from aiomr.runners.select import RunnerConfig

    environment = enter_environment(job, requirements, quiet) if spark is None else requirements
    allow_many_files()
    with reserved_stdout() as stdout:
        with importing():
            runner = RunnerConfig(
                connect, local, inline, workers, slots, memory, key, spark, min_workers, environment
            ).runner()

            from aiomr.cli.run_job import WorkflowFile, run_command
            from aiomr.cli.spawned_child import let_children_find
            from aiomr.submit.job_file import load
            from aiomr.submit.plan import RunOptions, chosen_cache

        options = RunOptions(
            output=output,
            overwrite=overwrite,
            reducers=reducers,
            split_size=split_size,
            skip_bad_records=skip_bad_records,
            speculation=speculation,
            task_timeout=task_timeout,
            skip_bad_files=skip_bad_files,
            sample=sample,
            task_cpus=task_cpus,
            task_gpus=task_gpus,
            cache=chosen_cache(cache),
            trust_cache=trust_cache,
            compression=compression,
            part_size=part_size,
            encoding=encoding,
            errors=errors,
            detach=detach,
            profile=profile,
        )
        if inline:
            let_children_find(job)
        file = WorkflowFile(job, param or [])
        run_command(load(*file), inputs or [], runner, options, stdout, verbose - quiet, file)
