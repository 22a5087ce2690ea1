"""The map side: take pairs within a memory budget, and leave one run file."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from aiomr.folds import Identity
from aiomr.runs import claims, runfile
from aiomr.runs.classes import ClassTable
from aiomr.runs.exclusion import Exclusion
from aiomr.runs.implementation import Buffer, merge_into
from aiomr.runs.multipass_merge import MultipassMerge, SpillFiles
from aiomr.runs.partitioning import Partitioning
from aiomr.runs.runfile import Run, RunFileWriter, StrPath


class Collected(NamedTuple):
    digest: str
    records_in: int
    records_out: int
    bytes_out: int  # The length of all runs together.
    spills: int  # How often the budget was reached.


class Collector:
    """Partitions, combines and sorts pairs into the run file at `path`.

    An error over one pair leaves that pair out, and the collector usable. An error in a spill, such as a
    combiner's, sets `failed`, and every later call raises it again. Calls from several threads take turns.
    """

    def __init__(
        self,
        path: StrPath,
        partitioning: Partitioning,
        combine: Any,
        budget: int,
        scratch_dir: StrPath,
        always_combine: bool = False,
    ) -> None:
        if combine is Identity:
            combine = None
        if combine is not None and partitioning.sort_values:
            raise ValueError("sort_values cannot have a combiner")
        self.failed: BaseException | None = None
        self._path = path
        self._reducers = partitioning.reducers
        self._classes = ClassTable()
        self._exclusion = Exclusion()
        self._scratch = SpillFiles(scratch_dir)
        self._claims: Collector | None = None
        if partitioning.needs_claims:
            by_hash, share = Partitioning(self._reducers), budget // 4
            self._claims = Collector(self._scratch.new_path(), by_hash, claims.distinct, share, scratch_dir)
            partitioning = replace(partitioning, partition=partial(_claim, partitioning, self._claims))
            budget -= share
        self.buffer = Buffer(partitioning, combine, budget, always_combine, self._classes)
        self._merge = MultipassMerge(budget, scratch_dir, self._classes, merge_into)
        self._spills: list[str] = []
        self._output: RunFileWriter | None = None

    @property
    def work(self) -> int:
        """Rises with any progress. Any thread may read it."""
        own = self.buffer.work + self._merge.work + (self._output.size if self._output else 0)
        return own + (self._claims.work if self._claims else 0)

    @property
    def combining(self) -> Any:
        """The key that the combiner is working on, or was when it failed; otherwise None."""
        return self.buffer.combining

    def extend(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        """Take pairs, capturing each before pulling the next. `(ROWS, rows)` stands for those of a table."""
        if self.failed:
            raise self.failed
        try:
            with self._exclusion:
                self.buffer.extend(pairs, self._spill)
        except MemoryError as error:
            self.failed = error  # Earlier pairs may have been lost with it.
            raise

    def finish(self, schema: bytes = b"") -> Collected:
        """Every reducer can read `schema`, even one that gets no pair."""
        with self._exclusion:
            return self._finish(schema)

    def close(self) -> None:
        """Give back memory and scratch files. `finish` does this, and so does dropping the collector."""
        with self._exclusion:
            self._release()

    def _finish(self, schema: bytes) -> Collected:
        if self.failed:
            raise self.failed
        try:
            self.buffer.settle(self._spill)
            spills = len(self._spills)
            if spills:
                self._spill()
                self.buffer.close()
            with runfile.create(self._path, self._classes, self._finish_claims(), schema) as file:
                self._output = file
                if spills:
                    self._merge_spills(file)
                else:
                    self.buffer.drain(file)
        except BaseException as error:
            self.failed = error
            raise
        finally:
            self._release()
        return Collected(file.digest, self.buffer.records, file.records, file.size, spills)

    def _finish_claims(self) -> list[Run]:
        if self._claims is None:
            return []
        self._claims.finish()
        return runfile.read_index(self._claims._path)

    def _release(self) -> None:
        if self._claims:
            self._claims.close()
        self.buffer.close()
        self._merge.scratch.clear()
        self._scratch.clear()

    def _spill(self) -> None:
        self._spills.append(self._scratch.new_path())
        try:
            with runfile.create(self._spills[-1], self._classes) as file:
                self.buffer.drain(file)
        except BaseException as error:
            self.failed = error
            raise

    def _merge_spills(self, file: RunFileWriter) -> None:
        for partition in range(self._reducers):
            runs = [runfile.locate(spill, partition) for spill in self._spills]
            merge_into(self._merge.narrow(runs), file)
            self._merge.scratch.clear()


def _claim(partitioning: Partitioning, claims: Collector, key: Any, _: int) -> int:
    """Stands in for the job's `partition`, and records its answer."""
    partition = partitioning.ask_partition(key)
    claims.extend([(key, partition)])
    return partition
