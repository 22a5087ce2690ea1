"""What the second fork server imports, so that the tasks of a Parquet job start in milliseconds."""

import os
import sys
from contextlib import suppress

from aiomr.worker.resources import limit_threads


def import_pyarrow() -> None:
    """A failure is left for the task to meet, which can report it."""
    limit_threads(1)  # a job with larger tasks does not use this server
    with suppress(Exception):
        import aiomr.formats.dataset
        import aiomr.formats.frames
        import aiomr.formats.parquet_writer
        import aiomr.formats.table_reader
        import aiomr.tasks.reduce_tables  # noqa: F401

    _reseed_numpy()


def import_pandas() -> None:
    """pyarrow does this, if pandas is installed, on its first conversion of Python's objects.

    Many jobs have none, so the first job is not kept waiting for it.
    """
    with suppress(Exception):
        import pyarrow

        pyarrow.array([0])
    _reseed_numpy()


def _reseed_numpy() -> None:
    if numpy_random := sys.modules.get("numpy.random"):  # or all tasks would draw the same numbers
        os.register_at_fork(after_in_child=numpy_random.seed)
