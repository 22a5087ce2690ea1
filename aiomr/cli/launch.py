"""The `aiomr up`, `aiomr down` and `aiomr key` commands."""

import shlex
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from aiomr.cli import options as o
from aiomr.cli.process import allow_many_files, run_until_signal
from aiomr.errors import UsageError


def up(
    hosts: Annotated[
        list[str] | None,
        Argument(
            metavar="[HOST]...", help="As ssh names them. With --slurm, options for sbatch, after `--`."
        ),
    ] = None,
    hosts_file: Annotated[
        Path | None, Option("--hosts", metavar="FILE", help="More hosts, one a line.")
    ] = None,
    slurm: Annotated[int | None, Option(metavar="NODES", min=1, help="Use so many of Slurm's nodes.")] = None,
    slots: o.Slots = None,
    memory: o.Memory = None,
    gpus: o.Gpus = None,
    max_memory: o.MaxMemory = None,
    work_dir: Annotated[
        str | None,
        Option(metavar="DIR", help="On each host's own fast disk. Each worker makes a folder there."),
    ] = None,
    requirements: Annotated[
        Path | None, Option(metavar="FILE", help="Bring only these packages, and not all of this Python's.")
    ] = None,
    wheels: Annotated[
        Path | None, Option(metavar="DIR", exists=True, help="Wheels of aiomr, for hosts of other platforms.")
    ] = None,
    ssh: Annotated[str | None, Option(metavar="COMMAND", help="In place of ssh, as in 'ssh -i KEY'.")] = None,
    python: Annotated[
        str | None, Option(metavar="PATH", help="The hosts' Python. Default: one on their PATH.")
    ] = None,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="For the coordinator. Default: 0.0.0.0, on a free port.")
    ] = None,
    advertise: Annotated[
        str | None, Option(metavar="HOST", help="Where the hosts reach this machine.")
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", min=0, help="How long to wait in Slurm's queue.")
    ] = 600,
    key: o.KeyFile = None,
) -> None:
    """Start a coordinator here, and a worker on each host. Run it again to add hosts, or to mend them.

    \b
    aiomr up node-1 node-2 node-3
    aiomr up --slurm 8 -- --partition short --time 2:00:00
    """
    from aiomr.cli.launch_progress import LaunchProgress
    from aiomr.launch import commands
    from aiomr.launch.host_list import read_hosts
    from aiomr.launch.record import SshHost, WorkerSettings

    allow_many_files()
    worker = WorkerSettings(_worker_arguments(slots, memory, gpus, max_memory), work_dir)
    for_ssh = {"--hosts": hosts_file, "--requirements": requirements, "--wheels": wheels, "--ssh": ssh}
    given = [flag for flag, value in (for_ssh | {"--python": python}).items() if value is not None]
    with closing(LaunchProgress()) as display:
        if slurm is None:
            paths = (str(path.absolute()) if path else None for path in (requirements, wheels))
            settings = SshHost(_split_command(ssh), python, worker, advertise, *paths)
            named = dict.fromkeys(read_hosts(hosts or [], hosts_file), settings)
            if not named and (given or worker != WorkerSettings() or advertise):
                raise UsageError("These options apply to no host.", "Name the hosts that are to have them.")
            run_until_signal(commands.up_by_ssh(named, listen, key, display))
        elif given or (hosts and not hosts[0].startswith("-")):
            raise UsageError(
                f"{(given or hosts or [])[0]} does not go with --slurm.",
                "Give sbatch its options after `--`, as in: aiomr up --slurm 2 -- --nodelist n1,n2",
            )
        else:
            run_until_signal(
                commands.up_on_slurm(slurm, hosts or [], worker, advertise, timeout, listen, key, display)
            )


def down(
    hosts: Annotated[
        list[str] | None, Argument(metavar="[HOST]...", help="Drain and remove only these workers.")
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", min=0, help="How long to wait for running jobs.")
    ] = 300,
) -> None:
    """Let the running jobs finish, and stop all that `aiomr up` started."""
    from aiomr.cli.launch_progress import LaunchProgress
    from aiomr.launch import commands

    allow_many_files()
    with closing(LaunchProgress()) as display:
        run_until_signal(
            commands.remove_hosts(hosts, timeout, display) if hosts else commands.down(timeout, display)
        )


def key(file: Annotated[Path, Argument(metavar="FILE", help="Where to write it.")]) -> None:
    """Make a new cluster key, and nothing else."""
    from aiomr.net.cluster_key import write_new_key

    if file.exists() or file.is_symlink():
        raise UsageError(f"{file} exists already.", "Name a new file. A cluster may be using this one.")
    try:
        write_new_key(file.absolute())
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
    print(f"Wrote {file}. Whoever holds it can run code on the cluster's workers.", file=sys.stderr)


def _worker_arguments(
    slots: int | None, memory: str | None, gpus: str | None, max_memory: str | None
) -> list[str]:
    """They are checked here, so that a mistake is not reported by every host."""
    from aiomr.worker.resources import parse_gpus
    from aiomr.worker.startup import budget, check_slots, memory_limit

    check_slots(1 if slots is None else slots)
    budget(memory)
    parse_gpus(gpus or "")
    memory_limit(max_memory)
    given = {"--slots": slots, "--memory": memory, "--gpus": gpus, "--max-memory": max_memory}
    return [f"{flag}={value}" for flag, value in given.items() if value is not None]


def _split_command(text: str | None) -> list[str]:
    """A later command may run in another directory, so the files that it names get absolute paths."""
    try:
        words = shlex.split(text or "") or ["ssh"]
    except ValueError as error:
        raise UsageError(f"--ssh cannot be {text!r:.120}: {error}.", "Quote it as for a shell.") from None
    are_paths = [
        (n and words[n - 1] in ("-F", "-i")) or (not n and "/" in word) for n, word in enumerate(words)
    ]
    return [
        str(Path(w).expanduser().absolute()) if is_path and w != "none" else w
        for w, is_path in zip(words, are_paths, strict=True)
    ]
