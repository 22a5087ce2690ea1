"""One attempt of one task, from its assignment to its report."""

import os
import time
from collections.abc import Callable, Iterator
from itertools import chain
from typing import BinaryIO

import msgspec

from aiomr.errors import DataError
from aiomr.formats import CSV, OutputFormat, Records
from aiomr.job import Job, Pair
from aiomr.protocol.diagnosis import Evidence
from aiomr.protocol.model import AttemptId, Counters, Failure, Report, Stats
from aiomr.runs import Collector, CorruptRun
from aiomr.scheduler.limits import MAX_COUNT
from aiomr.tasks import evidence
from aiomr.tasks.assignment import Assignment, worker_fault
from aiomr.tasks.bad_records import BadRecordSkipper
from aiomr.tasks.base_task import brief
from aiomr.tasks.context import TaskContext
from aiomr.tasks.failures import AttemptFailed, describe, is_machine_fault
from aiomr.tasks.map_task import MapTask
from aiomr.tasks.page_cache import is_crowded_by
from aiomr.tasks.reduce_task import ReduceTask
from aiomr.tasks.sample_task import SampleTask
from aiomr.tasks.spec import STATS, Loader, Program


class TaskAttempt:
    def __init__(self, assignment: Assignment, loader: Loader) -> None:
        self._assignment = assignment
        self._id = assignment.attempt
        self._loader = loader
        self._spec = loader.spec
        self._task = TaskContext(assignment, loader.spec)
        self._stream: MapTask | ReduceTask | None = None
        self._collector: Collector | None = None
        self._step = "Loading the job"

    def run(self) -> Report:
        """Raises AttemptFailed, from the original error."""
        try:
            match self._id.kind:
                case "map":
                    return self._observed(self._map, self._load())
                case "reduce":
                    return self._observed(self._reduce, self._load())
                case "publish":
                    self._publish()
                case "discard":
                    self._spec.output.discard()
            return Report()
        except BaseException as error:
            raise AttemptFailed(self._explain(error)) from error
        finally:
            self._task._closing.close()
            if self._collector:
                self._collector.close()
            if isinstance(self._stream, ReduceTask):
                self._stream.groups.close()

    def progress(self) -> tuple[int, int, int]:
        """Done, total, and a number that changes whenever anything moves. Any thread may ask."""
        stream, collector = self._stream, self._collector
        work = hash(tuple(self._task._counters.copy().values())) % 2**32 + self._task._work
        if isinstance(stream, MapTask):
            work += stream.records + stream.pairs + (collector.work if collector else 0)
            return stream.bytes_done(), stream.size, work
        if isinstance(stream, ReduceTask):
            return stream.groups.records_read, stream.size, work + stream.pairs + stream.groups.work
        return 0, 0, work

    def _load(self) -> Program:
        program = self._loader.load()
        program.job.task = self._task
        self._step = "Opening the task's input"
        return program

    def _observed(self, work: Callable[[Program], Report], program: Program) -> Report:
        """Do the work, and add the evidence for the job's diagnosis."""
        spec, began = self._spec, time.monotonic()
        if spec.sample_size or spec.original:  # the engine's own jobs
            return work(program)
        profile = None
        if spec.profile:
            from aiomr.tasks.profiler import profiled

            report, profile = profiled(lambda: work(program), program.job, self._loader.as_submitted)
        else:
            report = work(program)
        seen = Evidence(1, time.monotonic() - began, profile)
        if isinstance(self._stream, ReduceTask):
            seen = evidence.of_reduce(seen, self._stream)
        else:
            seen = evidence.of_map(seen, spec, program, self._id.index)
        return msgspec.structs.replace(report, details=seen.encode())

    def _map(self, program: Program) -> Report:
        spec = self._spec
        self._stream = stream = (SampleTask if spec.sample_size else MapTask)(spec, program, self._id.index)
        skipper = None
        if spec.skip_bad_records and stream.function:
            stream.function = skipper = BadRecordSkipper(
                stream.function, stream, self._assignment, spec.skip_bad_records
            )
        if isinstance(stream, SampleTask):
            report = self._write_part(lambda file, pairs: Records().write(file, iter(stream.sample(pairs))))
        elif spec.reducers:
            report = self._collect(program.job, stream)
        else:
            report = self._write_output(program.output_format)
        stats = {
            "input_bytes": stream.size,
            "map_input_records": stream.records,
            "map_output_records": stream.pairs,
            "skipped_records": skipper.skipped if skipper else 0,
        }
        return self._completed(report, stats)

    def _collect(self, job: Job, stream: MapTask) -> Report:
        spec, scratch = self._spec, self._assignment.scratch
        draft = os.path.join(scratch, "runs")
        self._collector = Collector(draft, spec.shuffle(job), job.combine, spec.budget, scratch)
        stream.drain(self._collector.extend)
        made = self._collector.finish()
        os.rename(draft, self._assignment.runs_file)
        if is_crowded_by(made.bytes_out * len(spec.splits), spec.slots):
            stream.release_input()
        stats = {"shuffle_records": made.records_out, "shuffle_bytes": made.bytes_out, "spills": made.spills}
        return Report(stats=stats, digest=made.digest)

    def _reduce(self, program: Program) -> Report:
        self._stream = stream = ReduceTask(self._spec, program.job, self._assignment)
        report = self._write_output(program.output_format)
        if is_crowded_by(sum(run.length for run in stream.runs) * self._spec.reducers, self._spec.slots):
            stream.release_input()
        stats = {
            "reduce_input_records": stream.size,
            "reduce_input_groups": stream.groups.groups,
            "reduce_output_records": stream.pairs,
        }
        return self._completed(report, stats)

    def _write_output(self, format: OutputFormat) -> Report:
        def write(file: BinaryIO, pairs: Iterator[Pair]) -> None:
            if type(format) is CSV and (first := next(pairs, None)):
                self._task._stats["headless_parts"] = int(format._lacks_header(first[1]))
                pairs = chain([first], pairs)
            format.write(file, pairs)

        return self._write_part(write)

    def _write_part(self, write: Callable[[BinaryIO, Iterator[Pair]], None]) -> Report:
        assert self._stream
        part = self._spec.output.write_part(self._id.index, self._id.number)
        with part as file:
            self._stream.drain(lambda pairs: write(file, pairs))
        return Report(commit_message=part.commit_message)

    def _completed(self, report: Report, stats: Stats) -> Report:
        stats = report.stats | stats | self._task._stats
        return msgspec.structs.replace(report, counters=self._counters(), stats=stats)

    def _counters(self) -> Counters:
        for name, count in self._task._counters.items():
            if isinstance(count, int) and abs(count) > MAX_COUNT:
                raise DataError(f"The counter {name!r} has passed 2**63.", "Count in floats, or use Sum.")
        return self._task._counters

    def _publish(self) -> None:
        spec, totals = self._spec, self._assignment.totals
        assert totals
        self._step = f"Publishing {spec.output.url}"
        shown = spec.original or totals
        stats = dict.fromkeys(STATS, 0) | shown.stats
        spec.output.publish(
            totals.commit_messages, {"counters": shown.counters, "stats": stats, "settings": spec.settings}
        )

    def _explain(self, error: BaseException) -> Failure:
        assignment, stream, collector = self._assignment, self._stream, self._collector
        if isinstance(error, AttemptFailed):  # one of aiomr's own jobs has explained it
            return error.failure
        if damage := _damage_behind(error):
            source = assignment.sources[damage.position] if assignment.sources else None
            if source is None:  # one of this map's own spills
                return worker_fault(OSError(damage.message), assignment.worker, assignment.scratch)
            bad = AttemptId(self._id.job, "map", source.index, source.number)
            return Failure("bad-run", damage.message, [bad])
        if isinstance(error, OSError) and is_machine_fault(error):
            return worker_fault(error, assignment.worker, assignment.scratch)
        if collector and collector.failed and stream and stream.job.combine:
            failure = describe(error, f"combine failed on the key {brief(collector.combining)}", None)
        elif stream:
            failure = describe(error, stream.where(), stream.calls.results)
        else:
            failure = describe(error, f"{self._step} failed", None)
        return Failure(failure.cause, self._loader.as_submitted(failure.message))


def _damage_behind(error: BaseException | None) -> CorruptRun | None:
    """User code may have turned the engine's error into one of its own."""
    for _ in range(100):
        if error is None or isinstance(error, CorruptRun):
            return error
        error = error.__context__
    return None
