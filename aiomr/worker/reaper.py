"""The reaper: a task process's parent, which ends everything that the task has started when the task ends.

On Linux it is a subreaper, so it adopts the task's orphans, even those that have left its session. The task
process cannot be that itself, because the user's code would then meet children that it never started.

The lifeline is a socket to the daemon. A byte on it is a signal number for the task's process group. Closing
it kills the task, which therefore dies with the daemon, however that dies. The exit code comes back on it.
"""

import ctypes
import os
import select
import signal
import socket
import sys
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class Reaper:
    """Make it before the task process is forked, so that no exit is missed."""

    def __init__(self, lifeline: socket.socket) -> None:
        self._lifeline = lifeline
        self._adopts = _prctl is not None and _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0) == 0
        self._exits, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)

    def detach(self) -> None:
        """In the task process: start its group, and give up what it has inherited from the reaper."""
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for inherited in self._lifeline, self._exits, self._wakeup:
            inherited.close()
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # when memory runs out, the kernel takes a task and not the worker

    def watch(self, task: int) -> None:
        """Return once the task process and all its descendants have ended."""
        with suppress(OSError):
            os.setpgid(task, task)  # on both sides of the fork, so that neither can be too late
        status = self._wait(task)
        _signal_group(task, signal.SIGKILL)
        _kill_orphans()
        with suppress(OSError):
            self._lifeline.sendall(b"%d" % os.waitstatus_to_exitcode(status))

    def _wait(self, task: int) -> int:
        while True:
            if self._exits in select.select([self._exits, self._lifeline], [], [])[0]:
                self._exits.recv(4096)
                if (status := reap().get(task)) is not None:
                    return status
            elif number := self._next_signal():
                _signal_group(task, number[0])
            else:
                if not self._adopts:
                    _kill_descendants(task)
                os.kill(task, signal.SIGKILL)
                return os.waitpid(task, 0)[1]

    def _next_signal(self) -> bytes:
        with suppress(ConnectionError):
            return self._lifeline.recv(1)
        return b""


def reap() -> dict[int, int]:
    """The wait status of each child that has ended, by its id."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    return ended


def _signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


def _kill_orphans() -> None:
    """A generation at a time, since killing one orphans the next. Another user's process is left."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return  # the usual case, which is spared the import
    import psutil

    spared: set[int] = set()
    while orphans := {child.pid for child in psutil.Process().children()} - spared:
        for pid in orphans:
            try:
                os.kill(pid, signal.SIGKILL)
            except PermissionError:
                spared.add(pid)
        for pid in orphans - spared:
            os.waitpid(pid, 0)


def _kill_descendants(task: int) -> None:
    """Where orphans cannot be adopted, descendants can be found only while the task process lives."""
    import psutil

    _signal_group(task, signal.SIGSTOP)
    with suppress(psutil.Error):
        for descendant in psutil.Process(task).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()
