"""Ask the kernel for a task's input at the start, so that the task does not wait for the disk at each read.

A large job's own writes fill the disk's queue, and each read that is asked for alone waits behind them.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

from aiomr.runs import Run
from aiomr.units import KiB, MiB

_MOST = 256 * MiB  # for one piece, or for all of a reducer's runs
_LEAST = 128 * KiB  # the kernel reads this far unasked
_STEP = MiB  # Linux cuts a longer request short


def read_ahead(file: BinaryIO, start: int, end: int) -> None:
    """Only a hint: it does nothing for a remote file, or on a system that takes no such advice."""
    end = min(end, start + _MOST)
    if end - start > _LEAST and hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            for at in range(start, end, _STEP):
                os.posix_fadvise(file.fileno(), at, min(_STEP, end - at), os.POSIX_FADV_WILLNEED)


def read_runs_ahead(runs: Sequence[Run]) -> None:
    """The head of every run, since a merge reads them all at once. The merge reports any that is missing."""
    for run in runs:
        if (length := min(run.length, _MOST // len(runs))) > _LEAST:
            with suppress(OSError), open(run.path, "rb", buffering=0) as file:
                read_ahead(file, run.offset, run.offset + length)
