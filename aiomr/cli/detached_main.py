"""Runs a detached workflow on a worker, as `aiomr submit` would. `tasks/main_task.py` starts it."""

import os
import pickle
import sys
from pathlib import Path

import msgspec

from aiomr.cli.process import allow_many_files
from aiomr.cli.run_job import WorkflowFile, run_command
from aiomr.client.detached_workflow import MainRequest
from aiomr.errors import AiomrError
from aiomr.protocol.packages import Environment
from aiomr.runners.base import MainAttempt
from aiomr.runners.cluster import ClusterRunner
from aiomr.runners.select import RunnerConfig
from aiomr.storage.schemes import absolute
from aiomr.submit.inputs import module_origins
from aiomr.submit.job_file import FileCopy, load
from aiomr.tasks.assignment import ENVIRONMENT_FILE
from aiomr.tasks.bundle import MODULES, Bundle
from aiomr.tasks.failures import sendable
from aiomr.tasks.spec import WorkflowStage


def run(bundle: Path, attempt: int, scratch: Path) -> None:
    spec = Bundle(bundle).spec
    assert isinstance(spec.stage, WorkflowStage)
    request: MainRequest = pickle.loads(spec.stage.request)
    inputs = request.inputs
    try:
        os.chdir(request.directory)
    except OSError:  # this host does not have it
        os.chdir(scratch)
        inputs = [absolute(input, request.directory) for input in inputs]
    os.environ["AIOMR_CACHE"] = request.options.cache or ""
    module_origins.update({bundle / MODULES / name: Path(origin) for name, origin in request.origins.items()})
    allow_many_files()
    runner = RunnerConfig().runner()
    if (bundle / ENVIRONMENT_FILE).exists():  # its steps need the same
        assert isinstance(runner, ClusterRunner)
        runner.uploaded = msgspec.json.decode((bundle / ENVIRONMENT_FILE).read_bytes(), type=Environment)
        runner.packages = runner.uploaded.packages
    runner.workflow = MainAttempt(spec.id, attempt)
    file = WorkflowFile(request.target, request.assignments)
    main = load(*file, FileCopy(request.source, bundle / MODULES))
    run_command(main, inputs, runner, request.options, sys.stdout.buffer, 0, file)


if __name__ == "__main__":
    bundle, attempt, error_file = sys.argv[1:]
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        run(Path(bundle), int(attempt), Path(error_file).parent)
    except AiomrError as error:
        Path(error_file).write_text(sendable(str(error)))
    except SystemExit as exit:
        if exit.code:
            Path(error_file).write_text(sendable(f"main exited with {exit.code!r}."))
