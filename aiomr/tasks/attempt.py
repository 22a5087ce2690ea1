"""One attempt of one task, from its assignment to its report or its explained failure."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from aiomr.folds import Fold
from aiomr.protocol.diagnosis import Evidence
from aiomr.protocol.model import AttemptId, Failure, Report
from aiomr.runs import CorruptRun
from aiomr.storage import Output, StorageContext
from aiomr.tasks import commit, evidence, visibility
from aiomr.tasks.assignment import Assignment, worker_fault
from aiomr.tasks.bundle import IncompatibleBundle
from aiomr.tasks.context import TaskContext
from aiomr.tasks.failures import AttemptFailed, awaiting_stack, describe, is_machine_fault
from aiomr.tasks.hooks import hooks_of
from aiomr.tasks.map_task import MapTask
from aiomr.tasks.reduce_task import ReduceTask
from aiomr.tasks.sample_task import SampleTask
from aiomr.tasks.spec import STATS, JobSpec, Loader, MainStage, Program, SampleStage, SaveStage, ScanStage

TaskFactory = Callable[[TaskContext, Program], MapTask | ReduceTask]


def new_task(context: TaskContext, program: Program) -> MapTask | ReduceTask:
    if context.kind == "reduce":
        return ReduceTask(context, program)
    match stage := context._spec.stage:
        case SampleStage():
            return SampleTask(context, program, stage)
        case SaveStage():
            from aiomr.tasks.save_task import SaveTask

            return SaveTask(context, program, stage)
        case ScanStage():
            from aiomr.tasks.scan_task import ScanTask

            return ScanTask(context, program)
    return MapTask(context, program)


class TaskAttempt:
    def __init__(
        self,
        assignment: Assignment,
        loader: Loader,
        storage: StorageContext,
        task_factory: TaskFactory = new_task,
    ) -> None:
        self._assignment = assignment
        self._id = assignment.attempt
        self._loader = loader
        self._storage = storage
        self._new_task = task_factory
        self._context: TaskContext | None = None
        self._task: MapTask | ReduceTask | None = None
        self._step = "Loading the job"
        self._rewritten = 0  # row groups

    def run(self) -> Report:
        """Raises AttemptFailed, from the original error."""
        try:
            match self._id.kind:
                case "map" | "reduce":
                    return self._map_or_reduce()
                case "publish":
                    return self._publish()
                case "rewrite":
                    return self._rewrite()
                case "discard":
                    self._discard()
                case "main":
                    from aiomr.tasks.main_task import run_main

                    run_main(self._loader.spec, self._assignment)
            return Report()
        except BaseException as error:
            raise AttemptFailed(self._explain(error)) from error
        finally:
            if self._context:
                self._context._closing.close()
            if self._task:
                self._task.close()

    def progress(self) -> tuple[int, int, int]:
        """See `BaseTask.progress`. Safe to call from any thread."""
        context, task = self._context, self._task
        done, total, work = task.progress() if task else (0, 0, self._rewritten)
        if task:
            work += task._outputs.work
        if context:
            work += hash(tuple(context._counters.copy().values())) % 2**32 + context._work
        return done, total, work

    def counts(self) -> tuple[int, int, str]:
        """The records and pairs so far, and the key that `reduce` has. Safe to call from any thread."""
        task = self._task
        if not isinstance(task, ReduceTask):
            return (task.records, task.pairs, "") if task else (0, 0, "")
        calls = task.calls
        is_reducing = calls.hook == "reduce" and calls.in_record and not isinstance(task.job.reduce, Fold)
        return task.groups.groups, task.pairs, evidence.shown_key(calls.key) if is_reducing else ""

    def awaiting(self) -> str:
        """The stack of its oldest async call, if it has any. Safe to call from any thread."""
        return (
            awaiting_stack(next(iter(self._context._awaited.copy().values()), None)) if self._context else ""
        )

    def _map_or_reduce(self) -> Report:
        spec = self._loader.spec
        self._check_visibility(spec)
        self._context = context = TaskContext(self._assignment, spec, self._storage, self._loader.process)
        if spec.cache is None:
            return self._compute(context)
        from aiomr.tasks.cached_task import CachedTask

        self._step = "Reading the cache"
        cached = CachedTask(context)
        return cached.restore() or cached.keep(self._compute(context))

    def _compute(self, context: TaskContext) -> Report:
        """A task of the user's own job also reports the evidence for that job's diagnosis."""
        spec, process = self._loader.spec, self._loader.process
        self._step = "Loading the job"
        program = self._loader.load()
        calls_map = self._id.kind == "map" and isinstance(spec.stage, MainStage | SampleStage)
        if calls_map and (hooks := hooks_of(program.job)).has_process_setup:
            self._step = "process_setup"
            process.set_up(program.job, hooks.is_async)
        self._step = "Opening the task's input"
        began, profile = time.monotonic(), None
        self._task = task = self._new_task(context, program)
        if process.owner is not None:  # what it set up may hold its methods
            process.owner.task = task.job.task
        if not isinstance(spec.stage, MainStage):
            return task.run()
        if spec.profile:
            from aiomr.tasks.profiler import profiled

            report, profile = profiled(task.run, program.job, self._loader.as_submitted)
        else:
            report = task.run()
        found = Evidence(1, time.monotonic() - began, profile)
        if isinstance(task, ReduceTask):
            found = evidence.of_reduce(found, task)
        else:
            found = evidence.of_map(found, task, spec, program)
        return replace(report, details=found.encode())

    def _publish(self) -> Report:
        """Publish the output or, if its parts disagree on a schema, report the rewrites that it needs."""
        spec, totals = self._loader.spec, self._assignment.totals
        assert totals
        self._check_visibility(spec)
        self._step = f"Publishing {spec.output_url}"
        parts, layout, rewrites = commit.gather(
            totals.commit_messages, totals.rewritten, spec.input_types, spec.slots
        )
        if rewrites:
            return Report(rewrites=rewrites)
        if isinstance(stage := spec.stage, SaveStage):
            totals, layout = stage.original, layout | stage.layout
        stats = dict.fromkeys(STATS, 0) | totals.stats
        details = layout | {"counters": totals.counters, "stats": stats, "settings": spec.settings}
        Output(spec.output_url, spec.id, self._storage).publish(parts, details)
        return Report()

    def _rewrite(self) -> Report:
        def on_progress() -> None:
            self._rewritten += 1

        self._check_visibility(spec := self._loader.spec)
        self._step = f"Giving the parts of {spec.output_url} one schema"
        output = Output(spec.output_url, spec.id, self._storage)
        return Report(
            commit_message=commit.rewrite(self._assignment.rewrite, output, spec.input_types, on_progress)
        )

    def _discard(self) -> None:
        try:
            self._check_visibility(spec := self._loader.spec)
            url = spec.output_url
        except IncompatibleBundle:
            url = self._assignment.output  # the journal's copy, which is exact unless the name is not UTF-8
        Output(url, self._id.job, self._storage).discard()

    def _check_visibility(self, spec: JobSpec) -> None:
        if not self._assignment.may_decline:
            return
        writers = visibility.writers(spec)
        if self._id.kind in writers:
            visibility.require_output(Output(spec.output_url, spec.id, self._storage), writers)
        if self._id.kind == "map":
            visibility.require_inputs(spec, self._id.index)

    def _explain(self, error: BaseException) -> Failure:
        assignment, task = self._assignment, self._task
        if isinstance(error, AttemptFailed):  # it has been explained already
            return error.failure
        if damage := _find_corrupt_run(error):
            source = assignment.sources[damage.position] if assignment.sources else None
            if source is None:  # one of this map's own spills
                return worker_fault(OSError(damage.message), assignment)
            bad = AttemptId(self._id.job, "map", source.index, source.number)
            return Failure("bad-run", damage.message, [bad])
        if isinstance(error, OSError) and is_machine_fault(error):
            return worker_fault(error, assignment)
        if isinstance(error, IncompatibleBundle):
            return Failure("fatal", str(error))
        if task:
            in_combiner = isinstance(task, MapTask) and task.combiner_failed
            failure = describe(error, task.where(), None if in_combiner else task.calls.results)
        else:
            failure = describe(error, f"{self._step} failed", None)
        message = self._loader.as_submitted(failure.message)
        if assignment.may_decline and isinstance(error, ModuleNotFoundError) and error.name:
            return visibility.missing_module(error.name, message, self._id.kind if task else None)
        return Failure(failure.cause, message)


def _find_corrupt_run(error: BaseException | None) -> CorruptRun | None:
    """User code may have turned the engine's error into one of its own."""
    for _ in range(100):
        if error is None or isinstance(error, CorruptRun):
            return error
        error = error.__context__
    return None
