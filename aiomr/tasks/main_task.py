"""The task that runs a detached workflow's `main`, as a command in a process of its own."""

import subprocess
import sys
from pathlib import Path

from aiomr.protocol.model import Failure
from aiomr.tasks.assignment import Assignment
from aiomr.tasks.failures import AttemptFailed
from aiomr.tasks.spec import JobSpec, WorkflowStage


def run_main(spec: JobSpec, assignment: Assignment) -> None:
    """The command gets the bundle, the attempt's number, and a file for the workflow's error."""
    assert isinstance(spec.stage, WorkflowStage)
    error = Path(assignment.scratch, "error")
    arguments = assignment.bundle, str(assignment.attempt.number), error
    command = sys.executable, "-P", "-m", spec.stage.module, *arguments
    status = subprocess.run(command, stdin=subprocess.DEVNULL).returncode
    if error.exists():
        raise AttemptFailed(Failure("fatal", error.read_text()))
    if status:
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise AttemptFailed(Failure("crash", f"The process of the workflow's main {ending}."))
