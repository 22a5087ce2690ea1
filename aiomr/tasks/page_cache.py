"""Page cache hints: tell the kernel which bytes a task is about to read, and which it no longer needs.

These are only hints. They do nothing for a remote file, or on a system that takes no such advice.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

from aiomr import machine
from aiomr.runs import Run
from aiomr.units import KiB, MiB

_TAKES_ADVICE = hasattr(os, "posix_fadvise")
# For one piece, or for all of a reducer's runs. More than the cache can hold would be read twice.
_MAX_READ_AHEAD = min(256 * MiB, machine.memory() // (8 * machine.cores()))
_MIN_READ_AHEAD = 128 * KiB  # the kernel reads this far ahead by itself
_STEP = MiB  # Linux cuts a longer request short

# Linux starts to write files out once they fill a tenth of memory. Releasing a smaller shuffle would
# force writes that are otherwise never made.
_WRITEBACK_THRESHOLD = machine.memory() // 10


def read_ahead(file: BinaryIO, start: int, end: int) -> None:
    """A large job's own writes fill the disk's queue, and each lone read waits behind them."""
    end = min(end, start + _MAX_READ_AHEAD)
    if end - start > _MIN_READ_AHEAD and _TAKES_ADVICE:
        with suppress(OSError):
            for at in range(start, end, _STEP):
                os.posix_fadvise(file.fileno(), at, min(_STEP, end - at), os.POSIX_FADV_WILLNEED)


def read_runs_ahead(runs: Sequence[Run]) -> None:
    """The head of every run, since a merge reads them all at once. The merge reports any that is missing."""
    for run in runs:
        if (length := min(run.length, _MAX_READ_AHEAD // len(runs))) > _MIN_READ_AHEAD:
            with suppress(OSError), open(run.path, "rb", buffering=0) as file:
                read_ahead(file, run.offset, run.offset + length)


def is_crowded_by(shuffle_bytes: int, slots: int) -> bool:
    """Whether this machine's share of a shuffle is large enough for tasks to release what they have read.

    The job's input, runs and output then take turns in the same memory.
    """
    return shuffle_bytes * min(1, machine.cores() / slots) > _WRITEBACK_THRESHOLD


def release(path: str | os.PathLike[str], start: int, end: int) -> None:
    if end - start > _MIN_READ_AHEAD and _TAKES_ADVICE:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)
