"""The `aiomr fs` commands, which work on the cluster's replicated store. `fs_actions` implements them."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from aiomr.cli import options as o

app = typer.Typer(
    no_args_is_help=True,
    help="Work with the files in the cluster's store. A PATH is aiomr://a/b, or just a/b.",
)

StorePath = Annotated[str, Argument(metavar="PATH", help="In the store.")]
StorePaths = Annotated[list[str], Argument(metavar="PATH...", help="In the store.")]
Recursive = Annotated[bool, Option("-R", "-r", "--recursive", help="Also all that lies below.")]
Quiet = Annotated[bool, Option("-q", "--quiet", help="Show only errors.")]


@app.command()
def put(
    paths: Annotated[
        list[str],
        Argument(
            metavar="LOCAL... [PATH]", help="Files or directories, or - for standard input; then where."
        ),
    ],
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the file, or the whole directory.")
    ] = False,
    quiet: Quiet = False,
    connect: o.Connect = None,
    key: o.KeyFile = None,
) -> None:
    """Copy files or directories in. Each appears whole or not at all.

    A PATH that ends with / takes them inside it. So does a directory, unless it is given one directory.
    """
    from aiomr.cli import fs_actions

    with fs_actions.connected(connect, key, "put") as storage:
        fs_actions.put(
            storage.dfs.client, paths[:-1] or paths, paths[-1] if paths[1:] else "/", overwrite, quiet
        )


@app.command()
def append(
    paths: Annotated[
        list[str], Argument(metavar="LOCAL... PATH", help="Files, or - for standard input; then where.")
    ],
    quiet: Quiet = False,
    connect: o.Connect = None,
    key: o.KeyFile = None,
) -> None:
    """Add to the end of a file, which is made if it is missing. All of it lands once, or none does."""
    from aiomr.cli import fs_actions, fs_append

    with fs_actions.connected(connect, key, "use") as storage:
        fs_append.append(storage.dfs.client, paths[:-1], paths[-1], quiet)


@app.command()
def get(
    path: StorePath,
    local: Annotated[str, Argument(metavar="[LOCAL]", help="Where to. A directory takes it inside.")] = ".",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a local file.")] = False,
    quiet: Quiet = False,
    connect: o.Connect = None,
    key: o.KeyFile = None,
) -> None:
    """Copy a file or a directory out. It appears whole or not at all."""
    from aiomr.cli import fs_actions

    with fs_actions.connected(connect, key, "get") as storage:
        fs_actions.get(storage, path, local, overwrite, quiet)


@app.command()
def cat(paths: StorePaths, connect: o.Connect = None, key: o.KeyFile = None) -> None:
    """Print files. A directory or a glob stands for the files that a job would read."""
    from aiomr.cli import fs_actions

    with fs_actions.connected(connect, key, "read") as storage:
        fs_actions.cat(storage, paths)


@app.command()
def ls(
    paths: Annotated[list[str] | None, Argument(metavar="[PATH]...", help="Default: the top.")] = None,
    recursive: Annotated[bool, Option("-R", "-r", "--recursive", help="Also what lies deeper.")] = False,
    everything: Annotated[bool, Option("-a", "--all", help="Also names that start with a dot.")] = False,
    long: Annotated[bool, Option("-l", "--long", help="Also the mode, the owner and the group.")] = False,
    itself: Annotated[bool, Option("-d", "--directory", help="A directory, and not what it holds.")] = False,
    json: o.Json = False,
    connect: o.Connect = None,
    key: o.KeyFile = None,
) -> None:
    """List files and directories. A PATH may be a glob."""
    from aiomr.cli import fs_actions, fs_reports

    with fs_actions.connected(connect, key, "list") as storage:
        found, refusals = fs_actions.entries(
            storage.dfs.client, paths or ["/"], recursive, everything, itself
        )
        fs_reports.print_entries(found, long, json)
    for refusal in refusals:
        fs_reports.say(fs_actions.failure("list", refusal))
    if refusals:
        raise typer.Exit(1)


@app.command()
def mkdir(paths: StorePaths, connect: o.Connect = None, key: o.KeyFile = None) -> None:
    """Make directories, with any missing parents. One that exists is no error."""
    from aiomr.cli import fs_actions

    with fs_actions.connected(connect, key, "make") as storage:
        fs_actions.make_directories(storage.dfs.client, paths)


@app.command()
def rm(
    paths: StorePaths,
    recursive: Annotated[bool, Option("-r", "-R", "--recursive", help="Remove directories too.")] = False,
    force: Annotated[bool, Option("-f", "--force", help="A missing PATH is no error.")] = False,
    connect: o.Connect = None,
    key: o.KeyFile = None,
) -> None:
    """Remove files or directories, for good. A PATH may be a glob."""
    from aiomr.cli import fs_actions

    with fs_actions.connected(connect, key, "remove") as storage:
        fs_actions.remove(storage.dfs.client, paths, recursive, force)


@app.command()
def mv(
    path: StorePath,
    target: Annotated[str, Argument(metavar="TARGET", help="A new path, or a directory to move it into.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a file.")] = False,
    connect: o.Connect = None,
    key: o.KeyFile = None,
) -> None:
    """Move or rename a file or a directory, in one step."""
    from aiomr.cli import fs_actions

    with fs_actions.connected(connect, key, "move") as storage:
        fs_actions.move(storage.dfs.client, path, target, overwrite)


@app.command()
def chmod(
    mode: Annotated[str, Argument(metavar="MODE", help="Such as 750, 1777, a-w or u=rwX,o=.")],
    paths: StorePaths,
    recursive: Recursive = False,
    connect: o.Connect = None,
    key: o.KeyFile = None,
) -> None:
    """Change who may read and write files and directories. A PATH may be a glob."""
    from aiomr.cli import fs_actions

    with fs_actions.connected(connect, key, "change") as storage:
        fs_actions.change_mode(storage.dfs.client, mode, paths, recursive)


@app.command()
def chown(
    owner: Annotated[str, Argument(metavar="USER[:GROUP]", help="With :GROUP, only the group changes.")],
    paths: StorePaths,
    recursive: Recursive = False,
    connect: o.Connect = None,
    key: o.KeyFile = None,
) -> None:
    """Change the owner or the group of files and directories. A PATH may be a glob."""
    from aiomr.cli import fs_actions

    with fs_actions.connected(connect, key, "change") as storage:
        fs_actions.change_owner(storage.dfs.client, owner, paths, recursive)


@app.command()
def df(json: o.Json = False, connect: o.Connect = None, key: o.KeyFile = None) -> None:
    """Show what each worker holds, and how much room it has."""
    from aiomr.cli import fs_actions, fs_reports

    with fs_actions.connected(connect, key, "measure") as storage:
        fs_reports.print_disk_usage(storage.dfs.client.health(), json)


@app.command()
def fsck(
    verify: Annotated[bool, Option("--verify", help="First have every worker read all its chunks.")] = False,
    delete_unknown: Annotated[
        bool, Option("--delete-unknown", help="Delete the chunks of which the coordinator has no record.")
    ] = False,
    json: o.Json = False,
    connect: o.Connect = None,
    key: o.KeyFile = None,
) -> None:
    """Check the store. Exits with 1 while any chunk is missing, corrupt or short of replicas."""
    from aiomr.cli import fs_actions, fs_reports

    with fs_actions.connected(connect, key, "check") as storage:
        failed = fs_actions.verify(storage.dfs.client) if verify else None
        report = storage.dfs.client.run_fsck(delete_unknown)
        fs_reports.print_fsck_report(report, failed, delete_unknown, json)
    if report.troubled_files or failed:
        raise typer.Exit(1)


@app.command()
def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="A local file to write.")],
    connect: o.Connect = None,
    key: o.KeyFile = None,
) -> None:
    """Save the store's names, for `aiomr coordinator --restore`. The data stays on the workers."""
    from aiomr.cli import fs_actions

    with fs_actions.connected(connect, key, "write") as storage:
        fs_actions.back_up(storage.dfs.client, file)
