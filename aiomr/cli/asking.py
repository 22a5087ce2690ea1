"""The requests behind `jobs`, `workers`, `status`, `wait`, `logs` and `cancel`."""

import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from aiomr.cli.running import run_until_signal
from aiomr.cli.summary import advice, summary
from aiomr.cli.terminal import Terminal
from aiomr.client.remote import Remote
from aiomr.client.watcher import Unwatched, Watcher, require_success
from aiomr.errors import ClusterError, UsageError
from aiomr.net.discovery import find_coordinator
from aiomr.net.messages import Cancel, Done, JobListing, Jobs, ListJobs, ListWorkers, LogLine, Workers
from aiomr.scheduler.model import WorkerStatus

T = TypeVar("T")


def run(address: str | None, key: Path | None, action: Callable[[Remote], Awaitable[T]]) -> T:
    found = find_coordinator(address, key)
    if found is None:
        raise ClusterError(
            "No coordinator is running on this machine.",
            "Start `aiomr coordinator`, or name one with --connect.",
        )

    async def ask() -> T:
        with closing(Remote(*found)) as remote:
            return await action(remote)

    return run_until_signal(ask())


async def list_workers(remote: Remote) -> list[WorkerStatus]:
    reply: Workers = await remote.ask(ListWorkers(), Workers)
    return reply.workers


async def list_jobs(remote: Remote, prefix: str = "") -> list[JobListing]:
    reply: Jobs = await remote.ask(ListJobs(prefix), Jobs)
    return reply.jobs


async def find_job(remote: Remote, prefix: str) -> JobListing:
    found = await list_jobs(remote, prefix) if prefix.isascii() and prefix else []
    if not found:
        raise UsageError(f"There is no job {prefix!r}.", "`aiomr jobs` lists them.")
    if len(found) > 1:
        raise UsageError(f"Several jobs' ids start with {prefix!r}.", "Give more of the id.")
    return found[0]


async def wait(remote: Remote, prefix: str, verbosity: int) -> None:
    job_id = (await find_job(remote, prefix)).status.id
    with closing(Terminal(verbosity)) as terminal:
        status = require_success(await remote.watch(job_id, terminal))
        job = await find_job(remote, job_id)
        assert job.ended
        terminal.say(
            summary(status.name, status.stats, status.counters, job.ended - job.submitted, job.output)
        )
        for line in advice(status.diagnosis):
            terminal.say(line)


async def cancel(remote: Remote, prefix: str) -> str:
    """What became of the job."""
    job_id = (await find_job(remote, prefix)).status.id
    await remote.ask(Cancel(job_id), Done)
    status = await remote.watch(job_id, Unwatched())
    outcome = "is cancelled" if status.state == "cancelled" else f"had already {status.state}"
    return f"{status.name} ({job_id}) {outcome}."


async def print_log(remote: Remote, prefix: str, follow: bool) -> None:
    await remote.watch((await find_job(remote, prefix)).status.id, _LogPrinter(), follow=follow)


class _LogPrinter(Watcher):
    def log(self, line: LogLine) -> None:
        clock = time.strftime("%H:%M:%S", time.localtime(line.time))
        for text in line.text.removesuffix("\n").split("\n"):
            print(f"{clock} [{line.source or 'coordinator'}] {text}", flush=True)
