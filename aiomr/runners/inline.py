"""Running every task in the calling process, once, where a debugger can reach it."""

from aiomr.protocol.model import JobStatus
from aiomr.runners.base import JobListener, Runner, Submission
from aiomr.runners.pipeline import add_up, attempt_here, finished
from aiomr.submit.plan import Capacity
from aiomr.tasks.assignment import RunLocation


class InlineRunner(Runner):
    description = "inline"
    blocks = True

    def __init__(self, memory: int) -> None:
        self._memory = memory

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def capacity(self, listener: JobListener) -> Capacity:
        return Capacity(1, self._memory)

    async def run(self, submission: Submission, listener: JobListener) -> JobStatus:
        spec = submission.spec
        runs = submission.scratch / f"runs-{spec.id}"
        runs.mkdir()
        sources = [RunLocation(index, 0, str(runs / str(index))) for index in range(len(spec.splits))]
        maps = [attempt_here(submission, "map", source.index, runs_file=source.path) for source in sources]
        reduces = [
            attempt_here(submission, "reduce", index, sources=sources) for index in range(spec.reducers)
        ]
        totals = add_up(spec, maps, reduces)
        attempt_here(submission, "publish", 0, totals=totals)
        listener.progress(status := finished(spec, totals, maps, reduces))
        return status
