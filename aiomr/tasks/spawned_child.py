"""What `multiprocessing` runs as `__main__` in a task's child that is not forked: it loads the job."""

import os
import sys
from pathlib import Path

from aiomr.tasks.bundle import BUNDLE_VARIABLE, Bundle

if __name__ == "__mp_main__":
    Bundle(Path(os.environ[BUNDLE_VARIABLE])).load()
    # multiprocessing makes these globals the child's `__main__`.
    globals().update(
        {name: value for name, value in vars(sys.modules["__main__"]).items() if name[:2] != "__"}
    )
