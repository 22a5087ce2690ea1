"""The commands that ask a coordinator about its jobs and workers."""

import sys
from typing import Annotated

from typer import Option

from aiomr.cli import options as o


def jobs(connect: o.Connect = None, key: o.KeyFile = None, json: o.Json = False) -> None:
    """List running and recent jobs. A workflow is one row, but with --json each of its steps is listed."""
    from aiomr.cli import job_requests, listings

    found = job_requests.run(connect, key, job_requests.list_jobs, "jobs" if json else "entries")
    listings.print_jobs(found, json)


def workers(connect: o.Connect = None, key: o.KeyFile = None, json: o.Json = False) -> None:
    """List the live workers."""
    from aiomr.cli import job_requests, listings

    listings.print_workers(job_requests.run(connect, key, job_requests.list_workers), json)


def status(job: o.JobId, connect: o.Connect = None, key: o.KeyFile = None, json: o.Json = False) -> None:
    """Show how a job or a workflow is going, or how it ended."""
    from aiomr.cli import job_requests, listings

    listings.print_status(*job_requests.run(connect, key, job_requests.find_with_steps, job), json)


def wait(
    job: o.JobId,
    connect: o.Connect = None,
    key: o.KeyFile = None,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Wait for a job to end. Exits with 1 unless it succeeds. Ctrl-C leaves it running."""
    from aiomr.cli import job_requests

    job_requests.run(connect, key, job_requests.wait, job, verbose - quiet)


def logs(
    job: o.JobId,
    connect: o.Connect = None,
    key: o.KeyFile = None,
    follow: Annotated[bool, Option("-f", "--follow", help="Go on until the job ends.")] = False,
) -> None:
    """Print what a job's tasks have printed, and the coordinator's notes on it."""
    from aiomr.cli import job_requests

    job_requests.run(connect, key, job_requests.print_log, job, follow)


def cancel(job: o.JobId, connect: o.Connect = None, key: o.KeyFile = None) -> None:
    """Stop a job and remove what it has written."""
    from aiomr.cli import job_requests

    print(job_requests.run(connect, key, job_requests.cancel, job), file=sys.stderr)
