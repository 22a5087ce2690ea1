"""The fork server: a single-threaded process that imports the engine once and forks task processes.

The daemon sends three descriptors for each: its message channel, its output, and a socket called the
lifeline. A byte on the lifeline is a signal number for the process's group. Closing the lifeline kills the
process and all its descendants, so they die with the daemon, however it dies. The exit code comes back on
the lifeline.
"""

import gc
import os
import selectors
import signal
import socket
import sys
import traceback
from contextlib import suppress

import cloudpickle  # noqa: F401 - every job's pickle needs it

from aiomr.worker import task_process


class _Server:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._lifelines: dict[int, socket.socket] = {}
        self._exits, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        self._selector = selectors.PollSelector()
        self._selector.register(control, selectors.EVENT_READ)
        self._selector.register(self._exits, selectors.EVENT_READ)

    def run(self) -> None:
        serving = True
        while serving or self._lifelines:
            for key, _ in self._selector.select():
                if key.fileobj is self._exits:
                    self._reap()
                    break  # the other keys may be closed by now
                if key.fileobj is self._control:
                    serving = self._fork()
                else:
                    self._signal(key.data)

    def _fork(self) -> bool:
        _, descriptors, _, _ = socket.recv_fds(self._control, 1, 3)
        if not descriptors:
            self._selector.unregister(self._control)
            return False
        channel, output, lifeline = descriptors
        try:
            pid = os.fork()
        except OSError as error:  # the other task processes still need this server
            print(f"Cannot start a task process: {error.strerror}.", file=sys.stderr)
            for descriptor in descriptors:
                os.close(descriptor)
            return True
        if pid == 0:
            os.close(lifeline)
            self._become_task_process(channel, output)
        with suppress(OSError):
            os.setpgid(pid, pid)  # on both sides of the fork, so that neither can be too late
        os.close(channel)
        os.close(output)
        self._lifelines[pid] = socket.socket(fileno=lifeline)
        self._selector.register(self._lifelines[pid], selectors.EVENT_READ, pid)
        return True

    def _become_task_process(self, channel: int, output: int) -> None:
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in self._control, self._exits, self._wakeup, *self._lifelines.values():
                inherited.close()
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            os.set_inheritable(channel, False)
            task_process.serve(socket.socket(fileno=channel))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _signal(self, pid: int) -> None:
        number = b""
        with suppress(ConnectionError):
            number = self._lifelines[pid].recv(1)
        if number:
            _signal_group(pid, number[0])
        else:
            self._selector.unregister(self._lifelines[pid])
            _kill_descendants(pid)

    def _reap(self) -> None:
        self._exits.recv(4096)
        while self._lifelines:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            _signal_group(pid, signal.SIGKILL)
            with self._lifelines.pop(pid) as lifeline:
                with suppress(KeyError):
                    self._selector.unregister(lifeline)
                with suppress(OSError):
                    lifeline.sendall(b"%d" % os.waitstatus_to_exitcode(status))


def _signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


def _kill_descendants(pid: int) -> None:
    """Kill the process's group, and also the descendants that have left it."""
    import psutil

    _signal_group(pid, signal.SIGSTOP)
    with suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()
    _signal_group(pid, signal.SIGKILL)


if __name__ == "__main__":
    gc.freeze()
    _Server(socket.socket(fileno=int(sys.argv[1]))).run()
    os._exit(0)
