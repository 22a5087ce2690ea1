"""One running script. Its three pipes are served by one loop, so that none can block another."""

import errno
import os
import re
import selectors
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from aiomr.errors import DataError
from aiomr.protocol.model import Failure, FailureCause
from aiomr.streaming.lines import BLOCK, WholeLines
from aiomr.streaming.reporter import Reporter
from aiomr.tasks.failures import AttemptFailed, sendable

LINGER = 10.0  # seconds of silence for which a script's output may stay open after it has exited
_POLL = 0.1
_LARGEST_PIPE = 16 * BLOCK

_WORD = re.compile(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""")
_SHELL_WORDS = {"|", "||", "&&", ";", "<", ">", ">>"}


def split_command(command: str) -> list[str]:
    """As Hadoop does: at spaces and at quotes, with no escapes, no empty words and no shell."""
    return [word for groups in _WORD.findall(command) if (word := "".join(groups))]


class Command(NamedTuple):
    role: str  # mapper, combiner or reducer
    words: list[str]
    hint: str = ""  # shown if it fails

    def __str__(self) -> str:
        return f"The {self.role} `{' '.join(self.words)}`"


class Script:
    """`feed` and `finish` give the blocks that it writes meanwhile, and raise AttemptFailed."""

    def __init__(
        self,
        command: Command,
        directory: Path,
        environment: dict[str, str],
        reporter: Reporter,
        timeout: float,
        exit_matters: bool,
    ) -> None:
        self._command = command
        self._reporter = reporter
        self._timeout = timeout
        self._exit_matters = exit_matters
        self._lines = WholeLines("Its output")
        self._unsent = memoryview(b"")
        self._moved = time.monotonic()
        self._exited: float | None = None
        self._process = process = self._start(directory, environment)
        assert process.stdin and process.stdout and process.stderr
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        for pipe in self._stdin, self._stdout, self._stderr:
            os.set_blocking(pipe.fileno(), False)
        self._selector = selectors.PollSelector()
        self._selector.register(self._stdin, selectors.EVENT_WRITE)
        self._selector.register(self._stdout, selectors.EVENT_READ)
        self._selector.register(self._stderr, selectors.EVENT_READ)

    def feed(self, block: bytes) -> Iterator[bytes]:
        """What a script does not stay to read is dropped, as in a pipeline."""
        self._unsent, self._moved = memoryview(block), time.monotonic()
        while self._unsent and not self._stdin.closed:
            yield from self._step()
        if self._stdin.closed:
            self._check_exit()

    def finish(self) -> Iterator[bytes]:
        self._moved = time.monotonic()
        self._close(self._stdin)
        while not self._stdout.closed or self._process.poll() is None:
            yield from self._step()
        self._check_exit()
        self._drain_stderr()
        self.close()

    def close(self) -> None:
        if self._process.poll() is None:
            import psutil

            with suppress(psutil.Error):
                for descendant in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        descendant.kill()
            self._process.kill()
            self._process.wait()
        for pipe in self._stdin, self._stdout, self._stderr:
            self._close(pipe)

    def _start(self, directory: Path, environment: dict[str, str]) -> subprocess.Popen[bytes]:
        name, *arguments = self._command.words
        program = shutil.which(directory / name) or shutil.which(name, path=environment.get("PATH"))
        if program is None:
            raise self._failure(
                "error", "was not found", f"Ship {name} with -file, or install it on every worker's PATH."
            )

        def start(*words: str) -> subprocess.Popen[bytes]:
            pipe = subprocess.PIPE
            return subprocess.Popen(
                words, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=directory, env=environment
            )

        try:
            return start(program, *arguments)
        except OSError as error:
            if error.errno == errno.ENOEXEC:  # it has no #! line, so Java would give it to the shell
                return start("/bin/sh", program, *arguments)
            hint = "Check that its #! line names a program on this worker." * (error.errno == errno.ENOENT)
            raise self._failure("error", f"cannot be started: {error.strerror}", hint) from None

    def _step(self) -> Iterator[bytes]:
        """Move whatever can move, waiting a little if nothing can."""
        if not self._selector.get_map():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL)
        else:
            try:
                yield from self._serve_pipes()
            except DataError as error:
                raise self._failure("fatal", "has passed a limit", str(error)) from None
        self._check_exit()
        self._check_silence()

    def _serve_pipes(self) -> Iterator[bytes]:
        for key, _ in self._selector.select(_POLL):
            if key.fileobj is self._stdin:
                self._write()
            elif key.fileobj is self._stderr:
                self._read_stderr()
            else:
                if not (data := os.read(key.fd, BLOCK)):
                    self._close(self._stdout)
                if block := self._lines.add(data):
                    yield block
                self._note_progress()  # only now: the time spent on the block was not the script's

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._stdin.fileno(), self._unsent) :]
            self._note_progress()
        except BrokenPipeError:
            self._close(self._stdin)
        except BlockingIOError:
            pass

    def _read_stderr(self) -> None:
        if not (data := os.read(self._stderr.fileno(), BLOCK)):
            self._close(self._stderr)
        if self._reporter.take(data):
            self._note_progress()

    def _drain_stderr(self) -> None:
        """Read what is in the pipe now. A process that the script left behind may never close it."""
        with suppress(BlockingIOError):
            for _ in range(_LARGEST_PIPE // BLOCK + 1):
                if not self._stderr.closed:
                    self._read_stderr()
        self._reporter.take(b"")

    def _note_progress(self) -> None:
        self._moved = time.monotonic()
        self._reporter.note_progress()

    def _check_exit(self) -> None:
        if (code := self._process.poll()) is None:
            return
        self._exited = self._exited or time.monotonic()
        if code and self._exit_matters:
            self._drain_stderr()
            ending = f"exited with status {code}"
            if code < 0:
                ending = f"was killed by signal {-code} ({signal.strsignal(-code)})"
            hint = self._command.hint
            if _SHELL_WORDS.intersection(self._command.words):
                hint = "No shell reads the command. For a pipeline, write \"sh -c 'first | second'\"."
            raise self._failure("error", ending, hint)

    def _check_silence(self) -> None:
        now = time.monotonic()
        if self._exited and now - max(self._exited, self._moved) > min(LINGER, self._timeout):
            raise self._failure(
                "fatal",
                "has exited, but left a process that holds its input or output open",
                "End the script with `wait`, or send that process's output to /dev/null.",
            )
        if not self._exited and now - self._moved > self._timeout:
            raise self._failure(
                "timeout",
                f"has read nothing and written nothing for {self._timeout:g} s",
                "If it needs that long, raise --task-timeout, or write reporter:status: lines to stderr.",
            )

    def _close(self, pipe: IO[bytes]) -> None:
        if not pipe.closed:
            self._selector.unregister(pipe)
            pipe.close()

    def _failure(self, cause: FailureCause, what: str, hint: str) -> AttemptFailed:
        text = f"{self._command} {what}, {self._reporter.place}.\n{self._reporter.recent()}{hint}"
        return AttemptFailed(Failure(cause, sendable(text.rstrip())))
