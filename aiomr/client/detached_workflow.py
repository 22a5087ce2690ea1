"""Submits a workflow whose `main` is to run on a worker, from a copy of its file and its local modules."""

import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from aiomr.formats import Lines, Records
from aiomr.job import Job
from aiomr.protocol.model import Description
from aiomr.runners.base import JobListener, Runner, Submission
from aiomr.storage import Output, StorageContext, expand, is_local
from aiomr.storage.schemes import absolute
from aiomr.submit.bundle.local_modules import imports_in, is_users_module
from aiomr.submit.bundle.writer import BundleWriter
from aiomr.submit.inputs import InputResolver, ResolvedInput
from aiomr.submit.job_file import Workflow
from aiomr.submit.job_target import split_target
from aiomr.submit.plan import RunOptions, new_job_id
from aiomr.submit.staging import cannot_detach
from aiomr.submit.temp_dirs import LocalTempDir
from aiomr.submit.threads import in_thread
from aiomr.tasks.inputs import Input
from aiomr.tasks.spec import JobSpec, Program, WorkflowStage

COMMAND = "aiomr.cli.detached_main"
NO_TIMEOUT = 1e9  # `main` makes no progress of its own while its steps run


class MainRequest(NamedTuple):
    """What the command line said, for the process that runs `main`."""

    target: str
    source: bytes
    assignments: Sequence[str]
    inputs: list[str]
    options: RunOptions
    directory: str  # the client's working directory
    origins: dict[str, str]  # of the local modules


async def start_workflow(
    main: Workflow,
    target: str,
    assignments: Sequence[str],
    name: str,
    description: Description,
    inputs: list[str],
    options: RunOptions,
    runner: Runner,
    listener: JobListener,
) -> str:
    """Returns the workflow's id."""
    await runner.capacity(name, listener)
    await _require_shared(main, inputs, options, runner, listener)
    if options.output is None:
        listener.notice("Without -o, a result that main returns is printed in the workflow's log.")
        description = msgspec.structs.replace(description, destination="its log")
    path, function = split_target(target)
    source = Path(path).read_bytes()
    with closing(LocalTempDir()) as scratch:
        program = Program(Job(), [], Records())
        writer = BundleWriter(program, InputResolver(scratch.path, runner.stager.storage))
        writer.pickler.modules.update(imports_in(source), filter(is_users_module, list(sys.modules)))
        request = MainRequest(
            os.path.abspath(path) + (function and f":{function}"),
            source,
            assignments,
            list(inputs),
            replace(options, output=options.output and absolute(options.output), detach=False),
            os.getcwd(),
            (await in_thread(lambda: writer.modules)).origins,
        )
        stage = WorkflowStage(COMMAND, pickle.dumps(request))
        spec = JobSpec(new_job_id(), name, [], [], 0, 0, description.destination, stage)
        submission = Submission(spec, program, writer, scratch.path, False, NO_TIMEOUT, True, description)
        return (await runner.run(submission, listener)).id


async def _require_shared(
    main: Workflow, inputs: list[str], options: RunOptions, runner: Runner, listener: JobListener
) -> None:
    """The paths that `main` itself comes up with cannot be checked before it runs."""
    stager = runner.stager
    values = getattr(main, "keywords", {}).values()
    paths = [*inputs, *(value.path for value in values if isinstance(value, Input))]
    paths += (str(value) for value in values if isinstance(value, Path) and value.is_file())
    resolved = await in_thread(lambda: [_resolve(path, stager.storage) for path in paths if is_local(path)])
    await stager.stage_in(resolved, listener.notice, detached=True)
    if options.output is not None:
        await stager.can_write(
            Output(options.output, new_job_id(), stager.storage), listener.notice, detached=True
        )
    if options.cache and is_local(options.cache):
        from aiomr.submit.cache.location import cache_url

        os.makedirs(url := cache_url(options.cache, stager.storage), exist_ok=True)
        if not await stager.shares(Path(url)):
            raise cannot_detach(f"the workers cannot see the cache {url}")


def _resolve(path: str, storage: StorageContext) -> ResolvedInput:
    return ResolvedInput(expand(path, storage=storage), Lines(), None)
