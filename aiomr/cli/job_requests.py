"""The coordinator requests behind `jobs`, `workers`, `status`, `wait`, `logs` and `cancel`."""

import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from aiomr.cli.process import run_until_signal
from aiomr.cli.progress import Terminal
from aiomr.cli.summary import diagnosis_lines, duration, summary
from aiomr.errors import ClusterError, UsageError
from aiomr.net.discovery import find_coordinator
from aiomr.protocol.messages import (
    Cancel,
    Done,
    JobListing,
    Jobs,
    ListJobs,
    ListWorkers,
    LogLine,
    Selection,
    Workers,
)
from aiomr.protocol.model import WorkerStatus
from aiomr.runners.base import JobListener, QuietListener, require_success
from aiomr.runners.coordinator_client import CoordinatorClient
from aiomr.units import plural

P = ParamSpec("P")
T = TypeVar("T")


def run(
    address: str | None,
    key: Path | None,
    action: Callable[Concatenate[CoordinatorClient, P], Awaitable[T]],
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    found = find_coordinator(address, key)
    if found is None:
        raise ClusterError(
            "No coordinator is running on this machine.",
            "Start `aiomr coordinator`, or name one with --connect.",
        )

    async def ask() -> T:
        with closing(CoordinatorClient(*found)) as coordinator:
            return await action(coordinator, *args, **kwargs)

    return run_until_signal(ask())


async def list_workers(coordinator: CoordinatorClient) -> list[WorkerStatus]:
    reply: Workers = await coordinator.ask(ListWorkers(), Workers)
    return reply.workers


async def list_jobs(coordinator: CoordinatorClient, select: Selection, id: str = "") -> list[JobListing]:
    reply: Jobs = await coordinator.ask(ListJobs(select, id), Jobs)
    return reply.jobs


async def find_job(coordinator: CoordinatorClient, prefix: str) -> JobListing:
    found = await list_jobs(coordinator, "prefix", prefix) if prefix.isascii() and prefix else []
    if not found:
        raise UsageError(f"There is no job {prefix!r}.", "`aiomr jobs` lists them.")
    if len(found) > 1:
        raise UsageError(f"Several jobs' ids start with {prefix!r}.", "Give more of the id.")
    return found[0]


async def find_with_steps(coordinator: CoordinatorClient, prefix: str) -> tuple[JobListing, list[JobListing]]:
    job = await find_job(coordinator, prefix)
    return job, await list_jobs(coordinator, "steps", job.status.id) if job.status.is_workflow else []


async def wait(coordinator: CoordinatorClient, prefix: str, verbosity: int) -> None:
    job_id = (await find_job(coordinator, prefix)).status.id
    with closing(Terminal(verbosity)) as terminal:
        status = require_success(await coordinator.watch(job_id, terminal))
        job = await find_job(coordinator, job_id)
        assert job.ended
        if status.is_workflow:
            steps = plural(status.stats.get("steps", 0), "step")
            terminal.say(f"{status.name} finished in {duration(job.ended - job.submitted)}, after {steps}.")
            return
        terminal.say(
            summary(status.name, status.stats, status.counters, job.ended - job.submitted, job.output)
        )
        for line in diagnosis_lines(status.diagnosis):
            terminal.say(line)


async def cancel(coordinator: CoordinatorClient, prefix: str) -> str:
    """Cancel a job, and return a sentence that says how it ended."""
    job_id = (await find_job(coordinator, prefix)).status.id
    await coordinator.ask(Cancel(job_id), Done)
    status = await coordinator.watch(job_id, QuietListener())
    ending = "is cancelled" if status.state == "cancelled" else f"had already {status.state}"
    return f"{status.name} ({job_id}) {ending}."


async def print_log(coordinator: CoordinatorClient, prefix: str, follow: bool) -> None:
    await coordinator.watch((await find_job(coordinator, prefix)).status.id, _LogPrinter(), follow=follow)


class _LogPrinter(JobListener):
    def log(self, line: LogLine) -> None:
        clock = time.strftime("%H:%M:%S", time.localtime(line.time))
        for text in line.text.removesuffix("\n").split("\n"):
            print(f"{clock} [{line.source or 'coordinator'}] {text}", flush=True)
