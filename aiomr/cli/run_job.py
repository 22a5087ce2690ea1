"""The driver behind `submit` and `streaming`: runs a job or a workflow, and prints or saves its result."""

import inspect
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from aiomr.cli.process import run_until_signal, writing_to
from aiomr.cli.progress import Terminal
from aiomr.cli.summary import diagnosis_lines, summary
from aiomr.client.api import Client
from aiomr.client.result import Result
from aiomr.client.session import Session
from aiomr.diagnosis.workflows import Diagnoses
from aiomr.errors import AiomrError, JobFailed, UsageError
from aiomr.formats import TSV, Records
from aiomr.formats.base import derives_from, takes_rows
from aiomr.formats.parts import can_concatenate, file_format, part_writer
from aiomr.job import Job
from aiomr.protocol.model import Description, JobStatus
from aiomr.runners.base import JobListener, Runner
from aiomr.storage import Output, StorageContext, expand, is_stream, open_file
from aiomr.storage.schemes import absolute
from aiomr.submit.bundle.local_modules import imports_in, local_files
from aiomr.submit.description import new_description
from aiomr.submit.inputs import NoInputs, refuse_unawaited
from aiomr.submit.job_file import Workflow
from aiomr.submit.job_target import split_target
from aiomr.submit.plan import RunOptions, new_job_id
from aiomr.submit.result_location import location_of
from aiomr.submit.staging import cannot_detach
from aiomr.submit.threads import in_thread
from aiomr.tasks.failures import sendable, user_traceback
from aiomr.twins import all_compiled


class _DiagnosingTerminal(Terminal):
    """Collects the diagnosis of each job that the command runs, to print them at the end."""

    def __init__(self, verbosity: int) -> None:
        super().__init__(verbosity)
        self._diagnoses = Diagnoses()

    def progress(self, status: JobStatus) -> None:
        super().progress(status)
        if status.state == "succeeded":
            self._diagnoses.add(status.diagnosis, status.name if self.names_each_job else None)

    def print_diagnosis(self) -> None:
        """A profile is shown even with -q, since the user asked for it."""
        diagnosis = self._diagnoses.merged()
        if diagnosis.task_seconds or self._verbosity >= 0:
            for line in diagnosis_lines(diagnosis):
                self._write(line + "\n")


class WorkflowFile(NamedTuple):
    """How the command line names a workflow."""

    target: str
    assignments: Sequence[str]

    @property
    def name(self) -> str:
        return os.path.basename(self.target)

    def describe(self, main: Workflow, inputs: list[str], output: str) -> Description:
        signature = inspect.signature(main).parameters
        values = {name: p.default for name, p in signature.items() if p.kind is p.KEYWORD_ONLY}
        file = sendable(os.path.abspath(split_target(self.target)[0]))
        return msgspec.structs.replace(new_description(inputs, values, output), file=file)


def run_command(
    work: Job | Workflow,
    inputs: list[str],
    runner: Runner,
    options: RunOptions,
    stdout: BinaryIO,
    verbosity: int,
    file: WorkflowFile | None = None,
) -> None:
    """`file` is used only if `work` is a workflow."""
    if options.output is None and (options.compression or options.part_size):
        raise UsageError(
            "--compression and --part-size apply to files, and the result would be printed.", "Add -o DIR."
        )
    is_parquet = isinstance(work, Job) and derives_from(file_format(work.output_format), "Parquet")
    if options.output is None and is_parquet and stdout.isatty():
        raise UsageError(
            "The result is Parquet, which a terminal cannot show.", "Add -o DIR, or redirect it."
        )
    if options.detach:
        _check_detachable(work, inputs, runner, options)
    with closing(_DiagnosingTerminal(verbosity)) as terminal:
        terminal.is_logged = runner.workflow is not None
        session = Session(runner, terminal)
        try:
            run_until_signal(
                _run(work, NoInputs(inputs), session, options, stdout, terminal, file), blocks=runner.blocks
            )
        except KeyboardInterrupt:
            terminal.say("Interrupted.")
            raise
        terminal.print_diagnosis()


async def _run(
    work: Job | Workflow,
    inputs: list[str],
    session: Session,
    options: RunOptions,
    stdout: BinaryIO,
    terminal: Terminal,
    file: WorkflowFile | None,
) -> None:
    started, workflow = time.monotonic(), None
    if file and not isinstance(work, Job):
        destination = absolute(options.output) if options.output else "standard output"
        workflow = file.name, file.describe(work, inputs, destination)
    await session.open()
    is_new = not (options.detach or session.runner.workflow)
    async with Client(session, replace(options, output=None), workflow if is_new else None) as client:
        main = session.runner.workflow
        terminal.say(f"Running {session.runner.description}.")
        if main and is_new:
            terminal.say(f"The workflow's id is {main.workflow}.")
        if not all_compiled():
            terminal.say("The data path is pure Python, which is several times slower than the compiled one.")
        if file and workflow and session.runner.outlives_client and (is_new or options.detach):
            await session.on_engine(partial(_check_packages, file, session.runner))
        if options.detach:
            if isinstance(work, Job):
                job_id = await session.start(work, inputs, options)
            else:
                from aiomr.client.detached_workflow import start_workflow

                assert file and workflow
                _check_result_options(options, inputs, session)
                start = partial(start_workflow, work, *file, *workflow, inputs, options, session.runner)
                job_id = await session.on_engine(start)
            with writing_to(stdout):
                stdout.write(f"{job_id}\n".encode())
            return
        if isinstance(work, Job):
            typed, is_printed = not can_concatenate(work.output_format), options.output is None
            result = await session.run(work, inputs, replace(options, typed=typed, is_printed=is_printed))
        elif (returned := await _run_workflow(work, client, inputs, options, terminal, session)) is not None:
            result = returned
        else:
            return
        terminal.stop_progress()
        if options.output is None:
            _print_result(result, stdout)
        seconds = time.monotonic() - started
        location = location_of(result)
        sides = {name: side.records for name, side in location.sides.items()}
        terminal.say(
            summary(location.job_name, result.stats, result.counters, seconds, options.output, sides)
        )


async def _check_packages(file: WorkflowFile, runner: Runner, listener: JobListener) -> None:
    """Warn of packages that workers lack. Only `main` may need them, so this refuses nothing."""

    def imported() -> list[str]:
        modules = imports_in(Path(split_target(file.target)[0]).read_bytes())
        local = (path for _, paths in local_files(modules).values() for path in paths if path.suffix == ".py")
        return [*modules, *(name for path in local for name in imports_in(path.read_bytes()))]

    await runner.capacity(file.name, listener)
    await runner.check_packages(file.name, await in_thread(imported), (), listener)


async def _run_workflow(
    main: Workflow,
    client: Client,
    inputs: list[str],
    options: RunOptions,
    terminal: Terminal,
    session: Session,
) -> Result | None:
    is_rerun = session.runner.workflow and session.runner.workflow.number
    if not is_rerun:  # an earlier attempt of main may have written the output
        _check_result_options(options, inputs, session)
    terminal.names_each_job = True
    with _user_errors_as_job_failure():
        result = await main(client, inputs)
    terminal.names_each_job = False
    refuse_unawaited(result)
    if not isinstance(result, Result) and (result is not None or options.output is not None):
        raise JobFailed(
            f"main returned {result!r:.80}, so there is no result to write.",
            "Return the Result of a client.run(). For pairs in memory, run a plain Job() on them.",
        )
    if result is not None and options.output is not None:
        flags = RunOptions(
            options.output, options.overwrite, compression=options.compression, part_size=options.part_size
        )
        return await session.save(result, flags)
    return result


def _check_result_options(options: RunOptions, inputs: list[str], session: Session) -> None:
    if options.output is not None:
        _check_flags(options)
        _check_output(options.output, options.overwrite, inputs, session.storage)


def _check_flags(options: RunOptions) -> None:
    """As far as can be told before the format of the workflow's result is known."""
    if options.compression or options.part_size:
        from aiomr.formats.dataset import Dataset
        from aiomr.formats.parquet import CODECS

        name = None if (options.compression or "").lower() in CODECS else options.compression
        Dataset(TSV(), compression=name, part_size=options.part_size)


def _check_output(path: str, overwrite: bool, inputs: list[str], storage: StorageContext) -> None:
    """Raise now if the output cannot be written, rather than after the workflow's last job."""
    output = Output.named(path, new_job_id(), storage)
    output.prepare(
        overwrite,
        [file for input in inputs if not is_stream(input) for file in expand(input, storage=storage)],
    )
    output.discard()


@contextmanager
def _user_errors_as_job_failure() -> Iterator[None]:
    try:
        yield
    except AiomrError:
        raise
    except Exception as error:
        raise JobFailed(f"main failed:\n{user_traceback(error).rstrip()}") from None


def _check_detachable(work: Job | Workflow, inputs: list[str], runner: Runner, options: RunOptions) -> None:
    if not runner.outlives_client:
        raise cannot_detach("no coordinator is running the job")
    if any(map(is_stream, inputs)):
        raise cannot_detach("the input is a pipe")
    if options.output is None and isinstance(work, Job):
        raise UsageError("Cannot --detach: the result would have nowhere to go.", "Add -o DIR.")


def _print_result(result: Result, stdout: BinaryIO) -> None:
    location = location_of(result)
    if type(location.format) is Records:
        with writing_to(stdout):
            format = file_format(location.job_format)
            pairs = location.pairs_and_rows() if takes_rows(format) else iter(result)
            part_writer(format, input_types=location.input_types).write(stdout, pairs)
        return
    parts = [part for part in location.files() if part.size]
    if len(parts) > 1 and not can_concatenate(location.format):
        raise UsageError(
            f"The result is in {location.output.url}, "
            f"but its {len(parts)} parts cannot be printed as one file.",
            "Have main return None, or run its last job without output=.",
        )
    with writing_to(stdout):
        for part in parts:
            with open_file(part, location.output.storage) as file:
                shutil.copyfileobj(file, stdout)
