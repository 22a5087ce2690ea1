"""What `multiprocessing` runs as `__main__` in a child that an inline task starts without forking.

Such a child runs a script again to find its functions, and here it does the same with the job's file.
"""

import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

from aiomr.submit.job_file import run_file
from aiomr.submit.job_target import split_target

_JOB_FILE = "AIOMR_JOB_FILE"


def let_children_find(target: str) -> None:
    os.environ[_JOB_FILE] = os.path.abspath(split_target(target)[0])
    sys.modules["__main__"].__spec__ = ModuleSpec(__name__, None)


if __name__ == "__mp_main__":
    run_file(Path(os.environ[_JOB_FILE]))
