"""The fork server: a single-threaded process that imports the engine once and forks task processes.

The daemon sends three descriptors for each: its message channel, its output, and its lifeline. The server
forks a reaper, which keeps the lifeline and forks the task process.
"""

import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiomr.runs import definition_pickler  # noqa: F401 - every job's pickle needs it
from aiomr.worker import preload, task_process
from aiomr.worker.reaper import Reaper, reap


def _serve(control: socket.socket, after_first_job: Callable[[], None] | None) -> None:
    has_ended_one = False

    def on_exit(*_: object) -> None:
        nonlocal has_ended_one
        has_ended_one = True
        reap()

    signal.signal(signal.SIGCHLD, on_exit)
    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        if has_ended_one and after_first_job:
            after_first_job()
            after_first_job = None
            gc.freeze()
        _fork(partial(_become_reaper, control, *descriptors))
        for descriptor in descriptors:
            os.close(descriptor)
    with suppress(ChildProcessError):  # so that the tasks' CPU time counts as the daemon's children's
        while True:
            os.wait()


def _fork(main: Callable[[], None]) -> int | None:
    """Run `main` in a child process, and return its id. The other processes go on if that fails."""
    try:
        pid = os.fork()
    except OSError as error:
        print(f"Cannot start a task process: {error.strerror}.", file=sys.stderr)
        return None
    if pid:
        return pid
    try:
        main()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _become_reaper(control: socket.socket, channel: int, output: int, lifeline: int) -> None:
    control.close()
    reaper = Reaper(socket.socket(fileno=lifeline))
    if task := _fork(partial(_become_task_process, reaper, channel, output)):
        os.close(channel)
        os.close(output)
        reaper.watch(task)


def _become_task_process(reaper: Reaper, channel: int, output: int) -> None:
    reaper.detach()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.set_inheritable(channel, False)
    task_process.serve(socket.socket(fileno=channel))


def main() -> None:
    if preloads := sys.argv[2:] == ["preload"]:
        preload.import_pyarrow()
    gc.freeze()
    gc.enable()
    _serve(socket.socket(fileno=int(sys.argv[1])), preload.import_pandas if preloads else None)
    os._exit(0)
