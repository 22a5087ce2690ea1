"""Runs a Slurm cluster's coordinator for as long as its workers' job lasts, and ends each with the other.

Its arguments are the address to listen on, the key and the number of nodes.
"""

import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import uvloop

from aiomr.errors import AiomrError
from aiomr.launch.head import AIOMR, START_TIMEOUT, Head
from aiomr.launch.slurm import (
    COMMAND_TIMEOUT,
    JOB_FILE,
    MAX_QUEUE_INTERVAL,
    SLURM_LOG,
    STEP_FILE,
    job_state,
    run_directory,
    slurm,
    srun_command,
)
from aiomr.launch.slurm_node import STOP_FILE
from aiomr.net.discovery import discovery_file, this_allocation

CHECK_INTERVAL = 0.2
STOP_TIMEOUT = 8.0  # for the coordinator, and then for the workers

_stopping = threading.Event()


def main(listen: str, key: str, nodes: str) -> None:
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: _stopping.set())
    directory, allocation = run_directory(), this_allocation()
    with ExitStack() as stack:
        if allocation:
            stack.callback(discovery_file(allocation).unlink, missing_ok=True)
        state = tempfile.mkdtemp(prefix="aiomr-coordinator-")  # SQLite needs a local disk
        stack.callback(shutil.rmtree, state, ignore_errors=True)
        flags = f"--listen={listen}", f"--key={key}", f"--state-dir={state}", f"--allocation={allocation}"
        coordinator = subprocess.Popen([*AIOMR, "coordinator", *flags])
        stack.callback(_stop, coordinator)
        if _appears(directory / (STEP_FILE if allocation else JOB_FILE), coordinator):
            _run_step(directory, nodes, coordinator) if allocation else _watch_job(directory, coordinator)


def _appears(file: Path, coordinator: subprocess.Popen[bytes]) -> bool:
    """Wait for a file that `up` writes. It never comes if `up` has been killed."""
    deadline = time.monotonic() + START_TIMEOUT + COMMAND_TIMEOUT
    pause = CHECK_INTERVAL / 4
    while not file.exists() and time.monotonic() < deadline and _still_running(coordinator, pause):
        pass
    return file.exists()


def _still_running(coordinator: subprocess.Popen[bytes], pause: float = CHECK_INTERVAL) -> bool:
    """Wait for `pause`. False if a signal has come, or the coordinator has ended."""
    return not _stopping.wait(pause) and coordinator.poll() is None


def _run_step(directory: Path, nodes: str, coordinator: subprocess.Popen[bytes]) -> None:
    with (directory / SLURM_LOG).open("wb") as log:
        command = srun_command(directory, f"--nodes={nodes}", f"--ntasks={nodes}")
        step = subprocess.Popen(command, stdout=log, stderr=log)
    while step.poll() is None and _still_running(coordinator):
        pass
    with suppress(OSError):
        (directory / STOP_FILE).touch()  # a signal would make srun kill them before they had cleaned up
    with suppress(subprocess.TimeoutExpired):
        step.wait(STOP_TIMEOUT)
    _stop(step)


def _watch_job(directory: Path, coordinator: subprocess.Popen[bytes]) -> None:
    """While there are workers the job is running, so Slurm is not asked."""
    job, pause = (directory / JOB_FILE).read_text(), CHECK_INTERVAL
    while _still_running(coordinator, pause):
        with suppress(AiomrError):  # Slurm's controller may be restarting
            if uvloop.run(_has_workers()):
                pause = 5 * CHECK_INTERVAL
            elif not job_state(job)[0]:
                return (directory / JOB_FILE).unlink()  # since Slurm may use the id again
            else:
                pause = min(MAX_QUEUE_INTERVAL, 1.2 * pause)
    slurm("scancel", job)


async def _has_workers() -> bool:
    head = Head()
    try:
        return bool(await head.workers())
    finally:
        head.client.close()


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_TIMEOUT)
    except subprocess.TimeoutExpired:
        process.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
