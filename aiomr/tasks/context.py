"""`self.task` as aiomr's own jobs see it."""

from contextlib import ExitStack

from aiomr.job import Task
from aiomr.protocol.model import Stats
from aiomr.tasks.assignment import Assignment
from aiomr.tasks.spec import JobSpec


class TaskContext(Task):
    """What it adds is kept out of users' sight, since whatever is public stays public."""

    def __init__(self, assignment: Assignment, spec: JobSpec) -> None:
        attempt = assignment.attempt
        super().__init__(attempt.kind, attempt.index, attempt.number, assignment.worker)
        self._spec = spec
        self._scratch = assignment.scratch
        self._closing = ExitStack()  # closed when the attempt ends, however it ends
        self._stats: Stats = {}  # these replace the engine's, for a job whose records are blocks of them
        self._work = 0  # raise it to show progress that the engine cannot see
