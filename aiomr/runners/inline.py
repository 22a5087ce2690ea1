"""The inline runner: runs each task once in the calling process, so that a debugger can step into it."""

from msgspec.structs import replace

from aiomr.protocol.model import JobStatus
from aiomr.runners.base import JobListener, Runner, Submission
from aiomr.runners.pipeline import JobPipeline, failing_job
from aiomr.storage import StorageContext
from aiomr.submit.plan import Capacity
from aiomr.submit.staging import Stager


class InlineRunner(Runner):
    description = "inline"
    blocks = True

    def __init__(self, memory: int) -> None:
        self.stager = Stager(StorageContext())
        self._memory = memory

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def capacity(self, job_name: str, listener: JobListener) -> Capacity:
        return Capacity(1, self._memory)

    async def run(self, submission: Submission, listener: JobListener) -> JobStatus:
        with failing_job(submission.spec.name):
            status = JobPipeline(
                submission.spec, submission.program, submission.scratch, self.stager.storage
            ).run()
        listener.progress(status := replace(status, description=submission.description))
        return status
