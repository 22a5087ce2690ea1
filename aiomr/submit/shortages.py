"""Errors for what a client can run out of on its own machine: open files, and room for temporary files."""

import errno
import resource
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from aiomr.errors import UsageError
from aiomr.machine import is_out_of_files

TMPDIR_HINT = "Make room there, or set TMPDIR to a directory on a larger disk."
OPEN_FILES_HINT = "Raise the limit with `ulimit -n`, or run fewer slots or fewer jobs at once."


@contextmanager
def explaining_shortages() -> Iterator[None]:
    """Turn an OSError that means a shortage into an error with a remedy. Any other passes unchanged."""
    try:
        yield
    except OSError as error:
        if is_out_of_files(error):
            limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            message = f"This process has run out of open files. Its limit is {limit:,}."
            raise UsageError(message, OPEN_FILES_HINT) from None
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            directory = tempfile.gettempdir()
            if not str(error.filename or directory).startswith(directory):
                message = f"Cannot write {error.filename}: {error.strerror}."
                raise UsageError(message, "Make room on that disk.") from None
            message = f"Cannot write temporary files in {directory}: {error.strerror}."
            raise UsageError(message, TMPDIR_HINT) from None
        raise
