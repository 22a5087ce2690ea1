"""The Typer application, which registers the commands."""

from importlib import import_module
from typing import Annotated

import typer

from aiomr.twins import all_compiled
from aiomr.version import VERSION

# Each command's module, in the order of --help.
_MODULES = {
    "submit": "submit",
    "check": "check",
    **dict.fromkeys(["up", "down", "key"], "launch"),
    **dict.fromkeys(["coordinator", "worker"], "daemons"),
    **dict.fromkeys(["jobs", "workers", "status", "wait", "logs", "cancel"], "jobs"),
    "streaming": "streaming",
    "cache": "cache",
    "fs": "fs",
}


def make_app(command: str = "") -> typer.Typer:
    """If `command` names a command, register only that one, since building them all takes 15 ms."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in [command] if command in _MODULES else _MODULES:
        module = import_module(f"aiomr.cli.{_MODULES[name]}")
        if name in ("cache", "fs"):
            app.add_typer(module.app, name=name)
        else:
            app.command(context_settings=getattr(module, "CONTEXT", None))(getattr(module, name))
    return app


def _print_version(requested: bool) -> None:
    if requested:
        print(f"aiomr {VERSION} ({'compiled' if all_compiled() else 'pure Python'} data path)")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A fast MapReduce engine for Python.

    \b
    On one machine:  aiomr submit job.py books/ -o counts
    On several:      aiomr up node-1 node-2 node-3
                     aiomr submit job.py books/ -o counts
    """
