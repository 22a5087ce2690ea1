"""The list of commands."""

from typing import Annotated

import typer

import aiomr
from aiomr.cli import check, daemons, fs, jobs, streaming, submit
from aiomr.twins import all_compiled

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"aiomr {aiomr.__version__} ({'compiled' if all_compiled() else 'pure Python'} data path)")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A fast MapReduce engine for Python.

    \b
    On one machine:  aiomr submit job.py books/ -o counts
    On several:      aiomr coordinator --listen 0.0.0.0
                     aiomr worker --connect HOST
                     aiomr submit job.py books/ -o counts --connect HOST
    """


for _command in (
    submit.submit,
    check.check,
    daemons.coordinator,
    daemons.worker,
    jobs.jobs,
    jobs.workers,
    jobs.status,
    jobs.wait,
    jobs.logs,
    jobs.cancel,
):
    app.command()(_command)
app.command(context_settings=streaming.CONTEXT)(streaming.streaming)
app.add_typer(fs.app, name="fs")
