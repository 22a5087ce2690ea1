"""The `aiomr` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import gc
import os
import sys

from aiomr.cli.process import INTERRUPTED, exit_at_once, on_termination_signals
from aiomr.errors import AiomrError, UsageError

FAILED, REFUSED = 1, 2
GC_THRESHOLDS = 50_000, 20, 100  # imports and large jobs make many objects, and little garbage


def main() -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    from aiomr.cli.app import make_app

    if sys.stdout:
        # Unbuffered, Python drops the rest of a write that a signal cuts short. Fully buffered, it notices
        # a closed pipe only at exit, and prints an error. Line buffering avoids both.
        encoding, errors = sys.stdout.encoding, sys.stdout.errors
        sys.stdout = open(1, "w", buffering=1, encoding=encoding, errors=errors, closefd=False)  # noqa: SIM115
    try:
        make_app(*sys.argv[1:2])(prog_name="aiomr")
    except AiomrError as error:
        print(f"aiomr: {error}", file=sys.stderr)
        sys.exit(REFUSED if isinstance(error, UsageError) else FAILED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except SystemExit as exit:
        if isinstance(exit.__context__, BrokenPipeError):  # or Python would report it again as it ends
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        raise
    finally:
        on_termination_signals(exit_at_once)
        gc.freeze()  # skips a slow garbage collection of every module at exit
