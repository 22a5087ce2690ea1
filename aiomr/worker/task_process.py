"""A task process: runs one job's attempts, one after another, and reports their progress to the worker."""

import faulthandler
import gc
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from msgspec import Struct

from aiomr.net import frames
from aiomr.protocol import users
from aiomr.protocol.model import Failure, Report
from aiomr.storage import StorageContext, retries
from aiomr.tasks.assignment import STACK_FILE, Assignment, TaskProgress
from aiomr.tasks.attempt import TaskAttempt
from aiomr.tasks.bundle import Bundle
from aiomr.tasks.failures import AttemptFailed, user_stack
from aiomr.tasks.process_settings import pin_variable
from aiomr.worker.resources import limit_threads, show_gpus

PROGRESS_INTERVAL = 0.1


def serve(channel: socket.socket) -> None:
    sys.stdout, sys.stderr = _line_buffered(1), _line_buffered(2)
    gc.set_threshold(50_000, 20, 100)  # records come and go by the million, and are rarely cyclic
    retries.expect_servers()
    reporter = _Reporter(channel)
    bundle = storage = None
    for assignment in _assignments(channel):
        if bundle is None:
            limit_threads(assignment.cpus)
            if assignment.owner:  # also for the programs that a hook runs
                pin_variable(users.VARIABLE, assignment.owner.as_variable())
            if assignment.gpus is not None:
                show_gpus(assignment.gpus)
        bundle = bundle or Bundle(Path(assignment.bundle))
        storage = storage or StorageContext(worker=assignment.worker)  # the daemon has set AIOMR_CONNECT
        reporter.follow(attempt := TaskAttempt(assignment, bundle, storage))
        reporter.finish(_run(attempt, Path(assignment.scratch) / STACK_FILE))


def _line_buffered(descriptor: int) -> TextIO:
    """Line buffering, so that a crash loses nothing that was printed."""
    return open(descriptor, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)


def _assignments(channel: socket.socket) -> Iterator[Assignment]:
    reader = frames.FrameReader()
    while received := channel.recv(1 << 16):
        for frame in reader.feed(received):
            yield frames.decode(frame, Assignment)


def _run(attempt: TaskAttempt, stack_file: Path) -> Report | Failure:
    with stack_file.open("w") as stack:
        faulthandler.enable(stack, all_threads=False)
        faulthandler.register(signal.SIGTERM, stack, all_threads=False, chain=True)
        try:
            return attempt.run()
        except AttemptFailed as failed:
            return failed.failure
        finally:
            faulthandler.disable()
            faulthandler.unregister(signal.SIGTERM)
            for stream in sys.stdout, sys.stderr:
                with suppress(OSError, ValueError):
                    stream.flush()


class _Reporter:
    """Sends TaskProgress from a thread, so that the per-record loops need not know of progress."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._lock = threading.Lock()
        self._attempt: TaskAttempt | None = None
        self._busy = threading.Event()
        self._main = threading.get_ident()
        threading.Thread(target=self._send_progress, daemon=True).start()

    def follow(self, attempt: TaskAttempt) -> None:
        self._attempt = attempt
        self._busy.set()

    def finish(self, outcome: Report | Failure) -> None:
        self._busy.clear()
        with self._lock:
            self._attempt = None
            self._send(outcome)

    def _send_progress(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # its handler must show the task's stack
        while self._busy.wait():
            time.sleep(PROGRESS_INTERVAL)
            with self._lock:
                if attempt := self._attempt:
                    stack = user_stack(sys._current_frames()[self._main]) or attempt.awaiting()
                    self._send(TaskProgress(*attempt.progress(), stack, *attempt.counts()))

    def _send(self, message: Struct) -> None:
        try:
            self._channel.sendall(frames.encode(message))
        except OSError:  # the daemon is gone, and perhaps the fork server with it
            time.sleep(1)
            os.killpg(0, signal.SIGKILL)
