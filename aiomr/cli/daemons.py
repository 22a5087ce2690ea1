"""The `aiomr coordinator` and `aiomr worker` commands."""

import logging
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from aiomr.cli import options as o
from aiomr.cli.process import allow_many_files, run_until_signal
from aiomr.errors import UsageError
from aiomr.units import parse_size

if TYPE_CHECKING:
    from aiomr.coordinator.daemon import Coordinator

MIN_WORKER_TIMEOUT = 0.5

log = logging.getLogger("aiomr")


def coordinator(
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Use 0.0.0.0 to admit other hosts.")
    ] = "127.0.0.1:7460",
    state_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Holds the journal. Default: AIOMR_HOME/coordinator.")
    ] = None,
    dashboard: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="The web page and /metrics, or `off`. Default: 127.0.0.1:7461."),
    ] = None,
    worker_timeout: Annotated[
        float, Option(metavar="SECONDS", help="How long a silent worker counts as alive.")
    ] = 10.0,
    replicas: Annotated[int, Option(metavar="N", help="How many workers keep each chunk of the store.")] = 3,
    chunk_size: Annotated[str, Option(metavar="SIZE", help="Of the files stored from now on.")] = "64MiB",
    snapshot_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Back up the store's names there, whenever they have changed."),
    ] = None,
    snapshot_interval: Annotated[
        float, Option(metavar="SECONDS", help="Between snapshots, at least.")
    ] = 300.0,
    restore: Annotated[
        Path | None, Option(metavar="FILE", help="Start an empty --state-dir from a backup or a snapshot.")
    ] = None,
    key: o.KeyFile = None,
    allocation: Annotated[str, Option(hidden=True)] = "",  # for `aiomr up`, inside that Slurm job
) -> None:
    """Run the cluster's coordinator. Stopped or killed, and started again, it resumes its jobs."""
    import socket

    from aiomr.coordinator.daemon import Coordinator
    from aiomr.coordinator.dfs_service import DfsOptions
    from aiomr.machine import require_open_files
    from aiomr.net.address import Address
    from aiomr.net.cluster_key import Key
    from aiomr.net.discovery import announce
    from aiomr.net.home import home
    from aiomr.worker.startup import DAEMON_FILES

    if not MIN_WORKER_TIMEOUT <= worker_timeout < float("inf"):
        raise UsageError(
            f"--worker-timeout cannot be {worker_timeout}.", f"Give {MIN_WORKER_TIMEOUT} s or more."
        )
    dfs_options = DfsOptions(replicas, parse_size(chunk_size), snapshot_dir, snapshot_interval, restore)
    _prepare_daemon()
    require_open_files(DAEMON_FILES, "A coordinator")
    cluster_key = Key.find(key, create=True)
    state_dir = state_dir or home() / "coordinator"
    daemon = Coordinator(Address.parse(listen), cluster_key, state_dir, worker_timeout, dfs_options)

    async def serve() -> None:
        async with daemon, _dashboard(daemon, dashboard, state_dir) as dashboard_notes:
            with announce(daemon.address, cluster_key.path, allocation) as announced:
                address = daemon.address
                log.info("Listening on %s.", address)
                if address.is_wildcard:
                    address = Address(socket.gethostname(), address.port)
                daemon.worker_command = f"aiomr worker --connect {address}{_key_flag(key)}"
                log.info("Add a worker with: %s", daemon.worker_command)
                if daemon.is_loopback:
                    log.info("Only this machine can connect. To admit others, use --listen 0.0.0.0.")
                else:
                    log.info("Each other host needs a copy of %s, in its AIOMR_HOME.", cluster_key.path)
                if not announced:
                    log.info("%s cannot be written, so commands here need --connect too.", home())
                for note in dashboard_notes:
                    log.info("%s", note)
                await daemon.serve_forever()

    with suppress(KeyboardInterrupt):
        run_until_signal(serve())
    log.info("Stopped.")


@asynccontextmanager
async def _dashboard(daemon: "Coordinator", option: str | None, state_dir: Path) -> AsyncIterator[list[str]]:
    """Serve the dashboard, unless it is `off`, and yield the lines to log about it."""
    import socket

    from aiomr.dashboard.daemon import DEFAULT_ADDRESS, listen, load_token, serve_dashboard
    from aiomr.net.address import Address

    if option == "off":
        yield []
        return
    requested = None if option is None else Address.parse(option, DEFAULT_ADDRESS.port)
    token = load_token(state_dir)
    with listen(requested) as listener:
        address = Address((requested or DEFAULT_ADDRESS).host, listener.getsockname()[1])
        shown = Address(socket.gethostname(), address.port) if address.is_wildcard else address
        notes = [f"The dashboard is at http://{shown}/?token={token}"]
        if requested is None and address != DEFAULT_ADDRESS:
            notes.append(f"Its usual port, {DEFAULT_ADDRESS.port}, is taken. To fix a port, use --dashboard.")
        if not address.is_loopback:
            notes.append("It is plain HTTP: whoever can watch this network can read it, and its token.")
        async with serve_dashboard(daemon, listener, token):
            yield notes


def worker(
    connect: Annotated[str, Option(metavar="HOST[:PORT]", envvar="AIOMR_CONNECT", help="The coordinator.")],
    slots: o.Slots = None,
    memory: o.Memory = None,
    gpus: o.Gpus = None,
    max_memory: o.MaxMemory = None,
    work_dir: Annotated[
        Path | None, Option(metavar="DIR", help="On a fast local disk. Default: under AIOMR_HOME/workers.")
    ] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Default: the host's name.")] = None,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Default: the address that reaches the coordinator.")
    ] = None,
    advertise: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where other hosts reach this worker, as behind NAT.")
    ] = None,
    coordinator_timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", min=1, help="Exit after so long without a coordinator. Default: never."),
    ] = None,
    key: o.KeyFile = None,
) -> None:
    """Run a worker. SIGTERM lets it finish its work and leave; Ctrl-C stops it at once."""
    import asyncio

    from aiomr.net.address import Address
    from aiomr.net.cluster_key import Key
    from aiomr.worker.daemon import Worker, WorkerOptions
    from aiomr.worker.resources import parse_gpus, visible_gpus
    from aiomr.worker.startup import (
        ForkServer,
        budget,
        check_slots,
        default_slots,
        memory_limit,
        require_files,
    )

    if name is not None and not (name.isprintable() and 0 < len(name) <= 100):
        raise UsageError(f"{name!r:.120} cannot name a worker.", "Use 1 to 100 printable characters.")
    slots = check_slots(default_slots() if slots is None else slots)
    options = WorkerOptions(
        Address.parse(connect),
        slots,
        budget(memory, slots),
        work_dir,
        name,
        Address.parse(listen, default_port=0) if listen else None,
        Address.parse(advertise, default_port=0) if advertise else None,
        gpus=visible_gpus() if gpus is None else parse_gpus(gpus),
        max_memory=memory_limit(max_memory),
        coordinator_timeout=coordinator_timeout or float("inf"),
    )
    _prepare_daemon()
    require_files(slots)
    cluster_key = Key.find(key, create=options.coordinator.is_loopback)

    async def serve(fork_server: ForkServer) -> None:
        daemon, loop = Worker(options, cluster_key, fork_server), asyncio.get_running_loop()

        def drain(*_: object) -> None:
            signal.signal(signal.SIGTERM, stop)
            loop.call_soon_threadsafe(daemon.drain)

        stop = signal.signal(signal.SIGTERM, drain)
        await daemon.run()

    # Tasks use these variables to find the store.
    environment = {"AIOMR_CONNECT": str(options.coordinator), "AIOMR_KEY": str(cluster_key.path)}
    with closing(ForkServer(environment)) as fork_server, suppress(KeyboardInterrupt):
        run_until_signal(serve(fork_server))
    log.info("Stopped.")


def _prepare_daemon() -> None:
    allow_many_files()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    log.setLevel(logging.INFO)


def _key_flag(key: Path | None) -> str:
    import shlex

    return f" --key {shlex.quote(str(key.absolute()))}" if key else ""
