"""What a way of running jobs must provide, and what it tells of them."""

from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct

from aiomr.client.packing import Packer
from aiomr.client.reach import Reach
from aiomr.client.watcher import Watcher
from aiomr.scheduler.model import JobStatus
from aiomr.tasks.spec import JobSpec, Program


class Capacity(NamedTuple):
    slots: int
    memory: int  # the smallest budget of any slot


class Submission(Struct, frozen=True):
    spec: JobSpec
    program: Program
    packer: Packer
    scratch: Path  # lasts as long as the run
    speculation: bool
    task_timeout: float
    detach: bool

    def write_bundle(self) -> Path:
        path = self.scratch / f"{self.spec.id}.zip"
        self.packer.write(path, self.spec)
        return path


class Runner(Protocol):
    description: str  # completes "Running ..."
    outlives_client: bool = False  # so that a job can be detached
    reach: Reach = Reach()
    blocks: bool = False  # the event loop, while a job runs

    async def open(self) -> None: ...

    async def capacity(self, watcher: Watcher) -> Capacity:
        """Waits until there is any."""

    async def run(self, submission: Submission, watcher: Watcher) -> JobStatus:
        """The job's last status, or its first if it is detached. Cancelling this cancels the job."""

    async def close(self) -> None: ...
