"""Merge neighbouring runs through scratch files until few enough are left to merge within the budget."""

import os
import weakref
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

from aiomr.runs import runfile
from aiomr.runs.classes import ClassTable
from aiomr.runs.runfile import LARGEST_BLOCK, Run, RunBlocks, RunFileWriter, StrPath

MergeInto = Callable[[list[RunBlocks], RunFileWriter], None]

MIN_FAN_IN, MAX_FAN_IN = 4, 1024


class SpillFiles:
    """Files that last until `clear`, or until this is dropped."""

    def __init__(self, directory: StrPath) -> None:
        self._directory = directory
        self._paths: set[StrPath] = set()
        weakref.finalize(self, _remove_all, self._paths)

    def new_path(self) -> str:
        path = os.path.join(self._directory, f"{os.urandom(8).hex()}.run")
        self._paths.add(path)
        return path

    def release(self, path: StrPath) -> None:
        """Remove a file if it is one of ours."""
        if path in self._paths:
            self._paths.remove(path)
            runfile.remove(path)

    def clear(self) -> None:
        _remove_all(self._paths)


def _remove_all(paths: set[StrPath]) -> None:
    while paths:
        runfile.remove(paths.pop())


class MultipassMerge:
    def __init__(self, budget: int, scratch_dir: StrPath, classes: ClassTable, merge_into: MergeInto) -> None:
        self.scratch = SpillFiles(scratch_dir)
        self._room = budget // 2  # For the runs' current blocks. Their keys may be copied too.
        self._classes = classes
        self._merge_into = merge_into
        self._progress: tuple[int, RunFileWriter | None] = (0, None)

    @property
    def work(self) -> int:
        done, file = self._progress
        return done + (file.size if file else 0)

    def narrow(self, runs: Sequence[Run]) -> list[RunBlocks]:
        """Few enough sources, with the same records in the same order. It rewrites as little as it can."""
        sources = [
            RunBlocks(run, i, self._classes) for i, run in enumerate(runs) if run.length or run.records
        ]
        start, fan_in = 0, self._fan_in(sources)
        while (excess := len(sources) - fan_in) > 0:
            if start >= len(sources) - 1:
                start = 0
            neighbours = slice(start, start + min(fan_in, excess + 1))
            sources[neighbours] = [self._merge(sources[neighbours])]
            start += 1
        return sources

    def _fan_in(self, sources: list[RunBlocks]) -> int:
        """How many of these may be merged at once, even if they are those with the longest keys."""
        if len(sources) * LARGEST_BLOCK <= self._room:
            return MAX_FAN_IN
        sizes = sorted((source.largest_block() for source in sources), reverse=True)
        return max(MIN_FAN_IN, min(MAX_FAN_IN, bisect_right(list(accumulate(sizes)), self._room)))

    def _merge(self, sources: list[RunBlocks]) -> RunBlocks:
        path = self.scratch.new_path()
        with runfile.create(path, self._classes) as file:
            self._progress = (self.work, file)
            self._merge_into(sources, file)
        for source in sources:
            self.scratch.release(source.run.path)
        return RunBlocks(Run(path, 0, file.size, file.records), sources[0].position, self._classes)
