"""The executor side of the Spark runner: the code that runs in an executor's Python worker.

Spark reuses those workers across jobs, so user code stays out of them: as on aiomr's own workers, each
attempt has a task process, with its own modules, a fixed hash seed, a timeout and captured output.
"""

import io
import os
import random
import socket
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
import uvloop

from aiomr.protocol.model import AttemptId, Failure, Report, TaskKind
from aiomr.runners.spark.shuffle_transport import RunAssembler, ShuffleBlock, shuffle_blocks
from aiomr.scheduler.limits import MAX_ATTEMPTS
from aiomr.tasks.assignment import Assignment
from aiomr.twins import all_compiled
from aiomr.version import VERSION
from aiomr.worker.process_pool import ProcessPool
from aiomr.worker.startup import ForkServer
from aiomr.worker.task_log import TaskLog
from aiomr.worker.task_runner import TaskRunner

FAILURE_MARK = "aiomr-failure:"

_bundles: dict[str, TemporaryDirectory[str]] = {}  # only the latest job's


class ExecutorReport(NamedTuple):
    """The report of an attempt that Spark has accepted."""

    attempt: AttemptId
    report: Report
    printed: str
    retries: int
    map_digest: str = ""  # of a reducer: one hash over the digests of the map outputs that it read


class ExecutorFailure(msgspec.Struct):
    """A failed attempt, encoded in the text of Spark's exception, since only that text reaches the driver."""

    attempt: AttemptId
    failure: Failure
    printed: str


@dataclass(frozen=True)
class SparkTasks:
    """One epoch of one job. Spark calls `map`, `reduce` and `rewrite`."""

    job: str
    epoch: int
    bundle: Any  # a Broadcast of its bytes
    maps: int
    reducers: int
    timeout: float
    gpus: int = 0  # of each map task

    def map(
        self, index: int, _: object
    ) -> Iterator[ExecutorReport | tuple[int, ExecutorReport | ShuffleBlock]]:
        """The report goes through the shuffle with the runs, so only attempts that Spark accepts count."""
        with _new_directory() as directory:
            runs_file = Path(directory, "runs")
            result = self._attempt("map", index, directory, runs_file=str(runs_file))
            if not self.reducers:
                yield result
                return
            yield index % self.reducers, result
            yield from shuffle_blocks(runs_file, index, result.report.digest)

    def reduce(
        self, index: int, records: Iterable[tuple[int, ExecutorReport | ShuffleBlock]]
    ) -> Iterator[ExecutorReport]:
        with _new_directory() as directory:
            with closing(RunAssembler(Path(directory, "spool"))) as assembler:
                for _, record in records:
                    if isinstance(record, ShuffleBlock):
                        assembler.add(record)
                    else:
                        yield record
            sources, digest = assembler.sources(self.maps), assembler.map_digest()
            result = self._attempt("reduce", index, directory, sources=sources, map_digest=digest)
            yield result._replace(map_digest=digest)

    def rewrite(self, numbered: tuple[int, bytes]) -> ExecutorReport:
        with _new_directory() as directory:
            return self._attempt("rewrite", numbered[0], directory, rewrite=numbered[1])

    def _attempt(self, kind: TaskKind, index: int, directory: str, **details: Any) -> ExecutorReport:
        from pyspark import TaskContext

        task = TaskContext.get()
        assert task
        attempt = AttemptId(self.job, kind, index, self.epoch * MAX_ATTEMPTS + task.attemptNumber())
        scratch = os.path.join(directory, "attempt")
        assignment = Assignment(
            attempt,
            socket.gethostname(),
            scratch,
            self._unpack_bundle(),
            scratch_setting="spark.local.dir",
            cpus=task.cpus(),
            **details,
        )
        printed: list[str] = []
        gpus = None
        if self.gpus:
            gpus = task.resources()["gpu"].addresses[: self.gpus] if kind == "map" else []
        result = uvloop.run(_run_in_task_process(assignment, self.timeout, TaskLog(printed.append), gpus))
        if isinstance(result, Failure):
            failed = msgspec.msgpack.encode(ExecutorFailure(attempt, result, "".join(printed)))
            raise RuntimeError(f"{attempt} failed: {result.message}\n{FAILURE_MARK}{failed.hex()}")
        return ExecutorReport(attempt, result, "".join(printed), task.attemptNumber())

    def _unpack_bundle(self) -> str:
        if self.job not in _bundles:
            while _bundles:
                _bundles.popitem()[1].cleanup()
            directory = _new_directory()
            with zipfile.ZipFile(io.BytesIO(self.bundle.value)) as archive:
                archive.extractall(directory.name)
            _bundles[self.job] = directory
        return _bundles[self.job].name


def describe_executor(_: object) -> tuple[str, bool]:
    """This executor's aiomr, and whether it is compiled."""
    _fork_server()
    return VERSION, all_compiled()


async def _run_in_task_process(
    assignment: Assignment, timeout: float, task_log: TaskLog, gpus: list[str] | None
) -> Report | Failure:
    pool = ProcessPool(_fork_server(), 1, gpus or ())
    try:
        return await TaskRunner(
            pool, Path(assignment.scratch), timeout, task_log, None if gpus is None else len(gpus)
        ).run(assignment)
    finally:
        task_log.close()
        await pool.close()


@cache
def _fork_server() -> ForkServer:
    """The fork server and its task processes exit when this Python worker does."""
    return ForkServer()


def _new_directory() -> TemporaryDirectory[str]:
    """On one of the executor's own disks, which Spark clears when the executor ends."""
    disk = random.SystemRandom().choice(os.environ.get("SPARK_LOCAL_DIRS", "").split(","))
    return TemporaryDirectory(prefix="aiomr-", dir=disk or None, ignore_cleanup_errors=True)
