"""Restores a task's output from the cache in place of computing it, and keeps what has been computed.

A restored attempt leaves the same run file, parts and report as one that ran. So the shuffle, its epochs and
publishing need not know of the cache, and an entry that is pruned afterwards is not missed.
"""

import os
import sys
import time
from contextlib import suppress
from typing import BinaryIO

from msgspec.structs import replace

from aiomr.protocol.diagnosis import read_evidence
from aiomr.protocol.model import Failure, Report
from aiomr.storage import is_local
from aiomr.tasks.cache_entries import UNUSABLE, BadEntry, CacheFolder, TaskRecord, copy_bytes
from aiomr.tasks.commit import MAIN, commit_message, written_by
from aiomr.tasks.context import TaskContext
from aiomr.tasks.failures import AttemptFailed, sendable
from aiomr.tasks.outputs import renumbered
from aiomr.tasks.spec import CachedWriter, RestoreStage


class CachedTask:
    def __init__(self, context: TaskContext) -> None:
        spec = context._spec
        assert spec.cache
        self._context = context
        self._spec = spec
        self._keys = spec.cache
        self._assignment = context._assignment
        self._attempt = context._assignment.attempt
        self._is_first_writer = spec.is_first_writer(context.kind, context._index)
        self._folder = CacheFolder(spec.cache.url, spec.cache.folder, context._storage)

    def restore(self) -> Report | None:
        """None if the task has to be computed."""
        if isinstance(stage := self._spec.stage, RestoreStage):
            return self._restore_writer(stage)
        for name in self._keys.entries(self._attempt.kind, self._attempt.index):
            with suppress(*UNUSABLE):
                if report := self._restore_entry(name):
                    return report
        return None

    def keep(self, report: Report) -> Report:
        """Returns the report with its parts' checksums."""
        is_gone = is_local(self._keys.url) and not os.path.isdir(self._keys.url)  # or on another host
        if is_gone or self._keys.is_read_only:
            return report
        name = self._keys.entries(self._attempt.kind, self._attempt.index)[0]
        outputs = written_by(report.commit_message)

        def fill(file: BinaryIO) -> TaskRecord:
            runs = None
            if self._attempt.kind == "map" and self._spec.reducers:
                with open(self._assignment.runs_file, "rb") as source:
                    size = os.fstat(source.fileno()).st_size
                    runs = size, self._copy(source, size, file)
            for part in (part for written in outputs.values() for part in written.parts):
                with self._context._output.open_part(part) as source:
                    part.checksum = self._copy(source, part.size, file)
            return TaskRecord(
                name,
                time.time(),
                replace(report, commit_message=commit_message(outputs)),
                runs,
                self._attempt.index if self._context._has_shown_index else None,
                self._assignment.map_digest,
                self._is_first_writer or outputs.keys() >= {MAIN, *self._context._outputs.side_names},
            )

        try:
            self._folder.write(name, fill)
        except UNUSABLE as error:
            print(sendable(f"{self._attempt} is not kept in the cache: {error}"), file=sys.stderr)
        return replace(report, commit_message=commit_message(outputs))

    def _restore_entry(self, name: str) -> Report | None:
        kind, index = self._attempt.kind, self._attempt.index
        with self._folder.reading_entry(name) as (record, file):
            digest, skippable = self._assignment.map_digest, self._spec.skip_bad_records
            if not record.suits(index, self._is_first_writer, digest, skippable):
                return None
            if record.runs:
                with open(draft := os.path.join(self._context._scratch, "runs"), "wb") as target:
                    self._copy_checked(file, *record.runs, target)
                os.rename(draft, self._assignment.runs_file)
            tasks = self._spec.task_count(kind)
            writer = CachedWriter(kind, index, tasks, name, record.written, self._is_first_writer)
            message = self._restore_parts(record, file, writer)
        report, evidence = record.report, read_evidence(record.report.details)
        return replace(
            report,
            stats=report.stats | {f"cached_{kind}s": 1},
            commit_message=message,
            details=replace(evidence, seconds=0.0, setup_seconds=0.0).encode() if evidence else b"",
        )

    def _restore_writer(self, stage: RestoreStage) -> Report:
        index, totals = self._attempt.index, stage.totals
        report = Report() if index else Report(totals.counters, totals.stats)
        if not stage.writers:
            return report
        writer = stage.writers[index]
        try:
            with self._folder.reading_entry(writer.entry) as (record, file):
                if record.written != writer.written:
                    raise BadEntry(f"{writer.entry} has been replaced.")
                file.seek(record.runs[0] if record.runs else 0)
                return replace(report, commit_message=self._restore_parts(record, file, writer))
        except UNUSABLE as error:
            message = f"It could not be taken whole from the cache, so it runs again as a new job. {error}"
            raise AttemptFailed(Failure("fatal", sendable(message))) from error

    def _restore_parts(self, record: TaskRecord, file: BinaryIO, writer: CachedWriter) -> bytes:
        """Stage the entry's parts under the names of this writer, and return their commit message."""
        outputs = written_by(record.report.commit_message)
        for name, written in list(outputs.items()):
            if written.is_placeholder and not writer.is_first_writer:
                file.seek(sum(part.size for part in written.parts), os.SEEK_CUR)
                del outputs[name]
                continue
            for position, kept in enumerate(written.parts):
                path = renumbered(kept.name, writer.index, writer.tasks, written.is_dataset)
                with self._context._output.write_part(path, readable=bool(written.schemas)) as (part, target):
                    self._copy_checked(file, kept.size, kept.checksum, target)
                part.checksum, written.parts[position] = kept.checksum, part
        return commit_message(outputs)

    def _copy_checked(self, source: BinaryIO, size: int, checksum: str, target: BinaryIO) -> None:
        if self._copy(source, size, target) != checksum:
            raise BadEntry("Its entry is damaged.")

    def _copy(self, source: BinaryIO, size: int, target: BinaryIO) -> str:
        def write(data: bytes) -> None:
            target.write(data)
            self._context._work += 1

        return copy_bytes(source, size, write)
