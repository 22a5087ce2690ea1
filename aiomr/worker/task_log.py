"""An attempt's stdout and stderr, capped in size and forwarded in batches."""

import asyncio
import codecs
from collections.abc import Callable

from aiomr.units import KiB, MiB, format_size

OUTPUT_LIMIT = 64 * KiB  # for each attempt
MAIN_OUTPUT_LIMIT = 4 * MiB  # for a workflow's main, which may run for days
BATCH_INTERVAL = 0.1


class TaskLog:
    def __init__(self, send: Callable[[str], None], limit: int = OUTPUT_LIMIT) -> None:
        self._limit = limit
        self._send = send
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._unsent = ""
        self._received = 0
        self._timer: asyncio.TimerHandle | None = None

    def write(self, printed: bytes) -> None:
        self._unsent += self._decoder.decode(printed[: max(0, self._limit - self._received)])
        self._received += len(printed)
        self._timer = self._timer or asyncio.get_running_loop().call_later(BATCH_INTERVAL, self._send_lines)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._unsent += self._decoder.decode(b"", final=True)
        if self._unsent and not self._unsent.endswith("\n"):
            self._unsent += "\n"
        if self._received > self._limit:
            self._unsent += f"[{format_size(self._received - self._limit)} more output was dropped]\n"
        self._send_lines()

    def _send_lines(self) -> None:
        self._timer = None
        lines, newline, self._unsent = self._unsent.rpartition("\n")
        if newline:
            self._send(lines + newline)
