"""Runs a worker on a Slurm node, in a directory that goes with the job. Its argument is the step's file."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from aiomr.errors import AiomrError
from aiomr.launch.head import AIOMR, COORDINATOR_TIMEOUT
from aiomr.launch.reachability import first_reachable
from aiomr.launch.slurm import Step
from aiomr.worker.startup import default_slots

STOP_FILE = "stop"  # beside the step's file
CHECK_INTERVAL = 0.5
STOP_TIMEOUT = 5.0


def main(step_file: Path) -> int:
    stopping = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: stopping.set())
    step = msgspec.json.decode(step_file.read_bytes(), type=Step)
    coordinator = first_reachable(step.hosts, step.port)
    parent = step.worker.work_dir or os.environ.get("SLURM_TMPDIR") or tempfile.gettempdir()
    os.makedirs(parent, exist_ok=True)
    prefix = f"aiomr-{os.environ['SLURM_JOB_ID']}-"
    slots = min(default_slots(), int(os.environ["SLURM_CPUS_ON_NODE"]))  # Slurm may not enforce its share
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as work_dir:
        flags = [f"--connect={coordinator}", f"--key={step.key}", f"--work-dir={work_dir}"]
        flags += f"--name={os.environ['SLURMD_NODENAME']}", f"--coordinator-timeout={COORDINATOR_TIMEOUT}"
        worker = subprocess.Popen([*AIOMR, "worker", *flags, f"--slots={slots}", *step.worker.arguments])
        while not (stopping.wait(CHECK_INTERVAL) or step_file.with_name(STOP_FILE).exists()):
            if (status := worker.poll()) is not None:
                return status
        worker.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            worker.wait(STOP_TIMEOUT)
        worker.kill()
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1])))
    except AiomrError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(
            f"Cannot use {error.filename}: {error.strerror}. If that is for its files, change --work-dir."
        )
