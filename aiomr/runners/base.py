"""The `Runner` interface, the `Submission` that a runner executes, and the listener that it reports to."""

import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct

from aiomr.errors import JobFailed
from aiomr.protocol.messages import LogLine
from aiomr.protocol.model import Description, JobStatus, Outcome
from aiomr.protocol.packages import Environment
from aiomr.submit.bundle.writer import BundleWriter
from aiomr.submit.plan import Capacity
from aiomr.submit.staging import Stager
from aiomr.tasks.spec import JobSpec, Program


class JobListener:
    """Receives a job's events. By default, task output and notices (such as reasons to wait) go to stderr."""

    def notice(self, text: str) -> None:
        print(f"aiomr: {text}", file=sys.stderr)

    def log(self, line: LogLine) -> None:
        if line.source:
            sys.stderr.write(line.text)

    def progress(self, status: JobStatus) -> None:
        """Called with each new status of a job, its last included."""


class QuietListener(JobListener):
    def log(self, line: LogLine) -> None:
        pass


class Submission(Struct, frozen=True):
    spec: JobSpec
    program: Program
    bundle_writer: BundleWriter
    scratch: Path  # lasts as long as the run
    speculation: bool
    task_timeout: float
    detach: bool
    description: Description

    def write_bundle(self, environment: Environment | None = None) -> Path:
        path = self.scratch / f"{self.spec.id}.zip"
        self.bundle_writer.write(path, self.spec, environment)
        return path


class MainAttempt(NamedTuple):
    """One run of a workflow's `main`. Only a detached one has more than one."""

    workflow: str
    number: int = 0


class Runner(Protocol):
    description: str  # completes "Running ..."
    outlives_client: bool = False  # whether a job can be detached
    stager: Stager
    blocks: bool = False  # whether `run` blocks the event loop, which is then the caller's own
    workflow: MainAttempt | None = None  # whose steps its jobs are
    packages: Sequence[str] = ()  # of the environment that its tasks run in, if the user has named one

    async def open(self) -> None: ...

    def expect_pyarrow(self) -> None:
        """A job that uses pyarrow is being prepared. Any thread may call this."""
        return None

    async def capacity(self, job_name: str, listener: JobListener) -> Capacity:
        """The slots and memory available. Waits until there is at least one slot."""

    async def check_packages(
        self, name: str, modules: Iterable[str], required: Collection[str], listener: JobListener
    ) -> None:
        """Warn of modules that workers lack, and refuse a job if each lacks one that is `required`."""
        return None

    async def begin_workflow(self, name: str, description: Description, listener: JobListener) -> None:
        """Later jobs are the steps of one workflow. That matters only where there is a history."""
        return None

    async def end_workflow(self, outcome: Outcome, error: str) -> None:
        return None

    async def run(self, submission: Submission, listener: JobListener) -> JobStatus:
        """The job's last status, or its first if it is detached. Cancelling this cancels the job."""

    async def close(self) -> None:
        """Also called if `open` has failed."""


# What the scheduler says when a user cancels. These give no reason, so they are not repeated.
_PLAIN_CANCELLATIONS = "The job was cancelled.", "The workflow was cancelled."


def require_success(status: JobStatus) -> JobStatus:
    if status.state == "failed":
        raise JobFailed(f"{status.name} failed. {status.error}")
    if status.state == "cancelled":
        why = "" if status.error in _PLAIN_CANCELLATIONS else status.error
        raise JobFailed(f"{status.name} was cancelled. {why}".rstrip())
    return status
