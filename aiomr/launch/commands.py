"""What `aiomr up` and `aiomr down` do, whichever way the workers are started."""

import asyncio
import os
import shutil
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from aiomr.errors import AiomrError, ClusterError, UsageError
from aiomr.launch.head import COORDINATOR_TIMEOUT, Display, Head
from aiomr.launch.record import Record, SshHost, WorkerSettings, launch_directory, locked_record
from aiomr.launch.slurm import JOB_FILE, SlurmCluster, job_state, run_directory, slurm
from aiomr.launch.ssh_cluster import SshCluster
from aiomr.net.address import Address
from aiomr.net.cluster_key import Key, KeyPath
from aiomr.net.discovery import this_allocation
from aiomr.units import plural, some_of

SLURM_EXIT_TIMEOUT = 90.0


async def up_by_ssh(hosts: Mapping[str, SshHost], listen: str | None, key: KeyPath, display: Display) -> None:
    """With no `hosts`, it mends those that it knows."""
    async with _starting(listen, key, display) as (record, head):
        if record.is_slurm and head.process.is_running():
            raise UsageError("A cluster on Slurm is up already.", "Run `aiomr down` first.")
        if not (hosts := hosts or dict(record.hosts)):
            raise UsageError("No hosts were named.", "Write `aiomr up HOST...`, or use --hosts or --slurm.")
        record.is_slurm = False
        await _report(await SshCluster(record, head, display).up(hosts), head, display)


async def up_on_slurm(
    nodes: int,
    options: Sequence[str],
    worker: WorkerSettings,
    advertise: str | None,
    timeout: float,
    listen: str | None,
    key: KeyPath,
    display: Display,
) -> None:
    async with _starting(listen, key, display) as (record, head):
        if head.process.is_running() or record.hosts:
            raise UsageError("A cluster is up already.", "Use it, or run `aiomr down` first.")
        failures = await SlurmCluster(record, head, display).up(nodes, options, worker, advertise, timeout)
        await _report(failures, head, display)


async def down(timeout: float, display: Display) -> None:
    with locked_record() as record:
        head = Head()
        if not (head.process.is_running() or record.hosts or (run_directory() / JOB_FILE).exists()):
            display.say("Nothing that `aiomr up` started is running.")
        else:
            await head.drain(timeout, display)
            if failures := await _stop(record, head, display):
                raise ClusterError(
                    f"The coordinator has stopped, but these hosts failed:\n{_listed(failures)}",
                    f"A worker there ends by itself within {COORDINATOR_TIMEOUT // 60} minutes.",
                )
            display.say("The cluster is down.")
        if this_allocation():
            shutil.rmtree(launch_directory())


async def remove_hosts(names: list[str], timeout: float, display: Display) -> None:
    with locked_record() as record:
        if unknown := [name for name in names if name not in record.hosts]:
            known = f"It has started {some_of(list(record.hosts), 20)}." if record.hosts else ""
            raise UsageError(f"`aiomr up` has not started {unknown[0]} through ssh.", known)
        if failures := await SshCluster(record, Head(), display).down(names, timeout):
            raise ClusterError(
                f"These hosts are forgotten, but may still have a worker:\n{_listed(failures)}"
            )
        display.say(f"Removed {some_of(names)}.")


@asynccontextmanager
async def _starting(listen: str | None, key: KeyPath, display: Display) -> AsyncIterator[tuple[Record, Head]]:
    """A new cluster that is interrupted, or that gets no worker, is taken down again."""
    with locked_record() as record:
        head = Head()
        head.refuse_other_coordinator()
        is_new = not (head.process.is_running() or record.hosts)
        address = "" if listen is None else str(Address.parse(listen))
        key_path = str(Key.find(key, create=True).path) if key or is_new else record.key
        if is_new:
            record.listen, record.key = address, key_path
        elif address not in ("", record.listen) or key_path != record.key:
            raise UsageError(
                "The cluster that is up has another --listen or --key.", "Run `aiomr down` first."
            )
        try:
            yield record, head
        except _SomeFailed:
            raise
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError):
                display.say(
                    "Interrupted. " + ("Stopping what has started." if is_new else "The cluster stays up.")
                )
            if is_new:
                await _stop(record, head, display)
            raise


class _SomeFailed(ClusterError):
    """The cluster is up with the others."""


async def _report(failures: Mapping[str, str], head: Head, display: Display) -> None:
    if not (workers := await head.workers()):
        raise ClusterError(f"No worker has joined.\n{_listed(failures)}")
    size = f"{plural(len(workers), 'worker')} and {plural(sum(worker.slots for worker in workers), 'slot')}"
    display.say(f"The cluster is up, with {size}. `aiomr submit` now uses it, and `aiomr down` stops it.")
    display.say(head.dashboard())
    if elsewhere := os.environ.get("AIOMR_CONNECT"):
        display.say(f"Warning: commands will use {elsewhere} instead, until you unset AIOMR_CONNECT.")
    if failures:
        raise _SomeFailed(f"{plural(len(failures), 'host')} did not join:\n{_listed(failures)}")


async def _stop(record: Record, head: Head, display: Display) -> dict[str, str]:
    """The coordinator goes first, or it would make new copies of the store's chunks as the workers left."""
    head.process.stop()
    if (file := run_directory() / JOB_FILE).exists():
        await _cancel(file.read_text(), display)
        file.unlink()
    return await SshCluster(record, head, display).down(list(record.hosts))


async def _cancel(job: str, display: Display) -> None:
    with suppress(AiomrError):  # it may have left the queue
        slurm("scancel", job)
    deadline, pause = time.monotonic() + SLURM_EXIT_TIMEOUT, 0.1
    while state := job_state(job)[0]:
        display.show(f"job {job}", f"waiting up to {SLURM_EXIT_TIMEOUT:g} s for Slurm to end it")
        if time.monotonic() > deadline:
            raise ClusterError(
                f"The Slurm job {job} is still {state}.", f"Look at it with `scontrol show job {job}`."
            )
        await asyncio.sleep(pause := 1.3 * pause)
    display.show(f"job {job}", None)


def _listed(failures: Mapping[str, str]) -> str:
    return "\n".join(f"  {host}: " + why.strip().replace("\n", "\n    ") for host, why in failures.items())
