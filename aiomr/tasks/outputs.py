"""Writes an attempt's files of the job's main and side outputs, with one file open at a time."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import chain, count, islice
from typing import Any

from aiomr.errors import DataError
from aiomr.formats import OutputFormat
from aiomr.formats.base import takes_rows, writes_parquet
from aiomr.formats.parts import UNFINISHED, PartWriter, as_dataset, file_format, part_writer
from aiomr.job import Pair
from aiomr.runs import ROWS, Collector, Groups, Partitioning, locate
from aiomr.storage import Output
from aiomr.storage.backend import split
from aiomr.storage.manifest import side_folder
from aiomr.tasks.commit import MAIN, Written, commit_message
from aiomr.tasks.side_spools import SideSpools
from aiomr.tasks.spec import SKIPPED, JobSpec, SampleStage, ScanStage
from aiomr.units import MiB, parse_size

MAX_ROWS_SIZE = 64 * MiB  # of one `(ROWS, part)`


def rows_limit(format: OutputFormat) -> int:
    """The size of the largest `(ROWS, part)` that an output takes. 0 if it takes only pairs."""
    dataset, inner = as_dataset(format), file_format(format)
    if not (writes_parquet if dataset and dataset.partition_by else takes_rows)(inner):
        return 0
    if dataset and dataset.part_size:
        return min(MAX_ROWS_SIZE, parse_size(dataset.part_size) // 4 + 1)
    return MAX_ROWS_SIZE


class TaskOutputs:
    """`work` rises with any progress."""

    def __init__(
        self,
        output: Output,
        spec: JobSpec,
        kind: str,
        index: int,
        scratch: str,
        sides: Mapping[str, OutputFormat],
    ) -> None:
        self.spools = SideSpools(scratch)
        self.in_combiner = False
        self.side_names = list(sides)
        self._output = output
        self._spec = spec
        self._kind = kind
        self._index = index
        self._scratch = scratch
        self._sides = sides
        self._written: dict[str, Written] = {}
        self._files = 0
        self._sorting: list[Collector | Groups] = []
        self._is_first_writer = spec.is_first_writer(kind, index)

    @property
    def work(self) -> int:
        return self._files + self.spools.work + sum(step.work for step in self._sorting)

    def write_main(self, format: OutputFormat, pairs: Iterator[Pair]) -> dict[str, int]:
        """Returns the stats that reading it back depends on."""
        self._written[MAIN] = written = self._write(MAIN, format, pairs)
        return {"headless_parts": int(written.headless)}

    def add_copy(self, written: Written) -> None:
        self._written[MAIN] = written

    def write_side(self, name: str, key: Any, value: Any) -> None:
        self.check_side(name)
        self.spools.add(name, key, value)

    def check_side(self, name: str) -> None:
        if not isinstance(name, str) or name not in self._sides:
            known = f"Its side outputs are: {', '.join(self._sides)}. " if self._sides else ""
            raise DataError(
                f"The job has no side output {name!r:.80}.",
                f"{known}The job's attribute side_outputs must be a dict from names to output formats, "
                f"such as {{{name!r:.80}: JSONLines()}}.",
            )
        if self.in_combiner:
            raise DataError(
                "combine cannot write to a side output, since it may run any number of times.",
                "Write from map or reduce.",
            )

    def finish(self) -> bytes:
        """Write the side outputs, and return the attempt's commit message."""
        if isinstance(self._spec.stage, SampleStage | ScanStage):  # the job itself will write them
            return commit_message(self._written)
        formats = dict(self._sides)
        if self.spools.count(SKIPPED):
            from aiomr.formats.skipped import SKIPPED_FORMAT

            formats[SKIPPED] = SKIPPED_FORMAT
        for name, format in formats.items():
            try:
                self._written[name] = self._write(name, format, self.spools.pairs(name))
            except DataError as error:
                raise DataError(f"In the side output {name!r}: {error.message}", error.hint) from None
            self._written[name].records = self.spools.count(name)
        return commit_message({name: written for name, written in self._written.items() if written.parts})

    def close(self) -> None:
        self.spools.close()

    def _write(self, name: str, format: OutputFormat, pairs: Iterator[Pair]) -> Written:
        dataset = as_dataset(format)
        written = Written([], is_dataset=bool(dataset))
        if dataset or name != MAIN:  # a bare main output has a file for each task, even if it is empty
            head = list(islice(pairs, 1))
            if head and _is_empty(head[0]):  # it only gives columns, so see whether anything follows
                head += islice(pairs, 1)
            written.is_placeholder = all(map(_is_empty, head))
            if written.is_placeholder and not self._is_first_writer:
                return Written([])
            pairs = chain(head, pairs)
        top = "" if name == MAIN else f"{side_folder(name)}/"
        if dataset and dataset.partition_by and not written.is_placeholder:
            from aiomr.formats.partitions import FolderRouter

            router = FolderRouter(dataset.format, dataset.partition_by)
            writer = self._writer(format, router.format)
            for folder, rows in self._by_folder(router.route(pairs)):
                rows = chain(router.declarations(), rows)
                self._write_files(written, writer, self._names(f"{top}{folder}/", name, format), rows)
            written.partition_columns = router.types
        else:
            writer = self._writer(format, file_format(format))
            self._write_files(written, writer, self._names(top, name, format), pairs)
        written.headless, written.summary = writer.headless, writer.summary()
        written.columns = writer.columns if dataset else []
        return written

    def _write_files(
        self, written: Written, writer: PartWriter, names: Iterator[str], pairs: Iterator[Pair]
    ) -> None:
        rest = pairs
        for name in names:
            is_read_back = writer.is_rewritable or self._spec.cache is not None
            with self._output.write_part(name, readable=is_read_back) as (part, file):
                schema = writer.write(file, rest)
            self._files += 1
            written.parts.append(part)
            written.schemas += [schema] if writer.is_rewritable else []
            if (first := next(pairs, None)) is None:
                return
            rest = chain([first], pairs)
        raise RuntimeError(UNFINISHED)

    def _writer(self, format: OutputFormat, inner: OutputFormat) -> PartWriter:
        dataset, spec = as_dataset(format), self._spec
        compression = dataset.compression if dataset else None
        size = parse_size(dataset.part_size) if dataset and dataset.part_size else None
        return part_writer(inner, compression, size, spec.input_types, self._scratch, spec.budget)

    def _names(self, folder: str, output: str, format: OutputFormat) -> Iterator[str]:
        """In name order, as many as the format allows."""
        dataset = as_dataset(format)
        number = _part_number(self._index, self._spec.task_count(self._kind), bool(dataset))
        stem = f"{folder}part-{'' if output == MAIN else self._kind[0] + '-'}{number}"
        ending = dataset.extension if dataset else ""
        yield stem + ending
        for turn in count(1) if dataset and dataset.part_size else ():
            yield f"{stem}_{turn:03d}{ending}" if turn < 1000 else f"{stem}_999_{turn:07d}{ending}"

    def _by_folder(self, routed: Iterator[tuple[str, Pair]]) -> Iterator[tuple[str, Iterator[Pair]]]:
        """Sort as a shuffle does, within the budget and keeping the order of each folder's rows."""
        path, budget = os.path.join(self._scratch, "folders"), self._spec.budget // 2
        with closing(Collector(path, Partitioning(1), None, budget, self._scratch)) as collector:
            self._sorting.append(collector)
            collector.extend(routed)
            collector.finish()
        with closing(Groups([locate(path, 0)], Partitioning(1), budget, self._scratch)) as groups:
            self._sorting.append(groups)
            yield from groups
        os.unlink(path)


def renumbered(name: str, index: int, tasks: int, is_dataset: bool) -> str:
    """The name that a part has if this task writes it."""
    folder, base = split(name)
    return folder + re.sub(r"\d+", _part_number(index, tasks, is_dataset), base, count=1)


def _part_number(index: int, tasks: int, is_dataset: bool) -> str:
    return str(index).zfill(max(5, len(str(tasks - 1))) if is_dataset else 5)


def _is_empty(pair: Pair) -> bool:
    return pair[0] is ROWS and not len(pair[1])
