"""The task context: a job's `self.task`, with what the engine's own code needs to know about the attempt."""

from contextlib import ExitStack
from typing import Any

from aiomr.job import Task
from aiomr.protocol.model import Stats
from aiomr.storage import Output, StorageContext
from aiomr.tasks.assignment import Assignment
from aiomr.tasks.outputs import TaskOutputs
from aiomr.tasks.process_state import ProcessState
from aiomr.tasks.spec import JobSpec


class TaskContext(Task):
    """Its additions are private, since a name that users can see must be kept in every later release."""

    _outputs: TaskOutputs  # set by the task

    def __init__(
        self, assignment: Assignment, spec: JobSpec, storage: StorageContext, process: ProcessState
    ) -> None:
        attempt = assignment.attempt
        super().__init__(attempt.kind, attempt.index, attempt.number, assignment.worker)
        self._assignment = assignment
        self._spec = spec
        self._storage = storage
        self._process = process
        self._scratch = assignment.scratch
        self._closing = ExitStack()  # closed when the attempt ends, however it ends
        self._stats: Stats = {}  # override the engine's, for a job that handles records in blocks
        self._awaited: dict[object, Any] = {}  # what each running async call returned, oldest first
        self._work = 0  # raise it to show progress that the engine cannot see
        self._has_shown_index = False

    @property
    def index(self) -> int:
        """What a task has done after asking for this may be reused only by a task with the same number."""
        self._has_shown_index = True
        return self._index

    @index.setter
    def index(self, index: int) -> None:
        self._index = index

    def write(self, name: str, key: Any, value: Any) -> None:
        self._outputs.write_side(name, key, value)

    @property
    def _output(self) -> Output:
        return Output(self._spec.output_url, self._spec.id, self._storage)
