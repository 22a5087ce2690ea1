"""The worker's handles on its task processes, and the pool that reuses idle ones."""

import asyncio
import errno
import os
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

from aiomr.net.background import BackgroundTasks
from aiomr.net.connection import Connection
from aiomr.worker.startup import ForkServer

EXIT_TIMEOUT = 10.0


class TaskProcess:
    def __init__(self, channel: Connection, output: int, lifeline: socket.socket) -> None:
        self.channel = channel
        self.job: str | None = None  # the only job it may run, once it has run one
        self.gpus: tuple[str, ...] = ()  # likewise
        self.on_output: Callable[[bytes], None] | None = None
        self._output = output
        self._lifeline = lifeline
        self._loop = asyncio.get_running_loop()
        self._exit_code: asyncio.Future[int | None] = self._loop.create_future()
        os.set_blocking(output, False)
        self._loop.add_reader(output, self.read_output)
        self._loop.add_reader(lifeline.fileno(), self._exited)

    @classmethod
    async def fork(cls, server: ForkServer) -> "TaskProcess":
        channel, their_channel = socket.socketpair()
        lifeline, their_lifeline = socket.socketpair()
        output, their_output = os.pipe()
        try:
            with their_channel, their_lifeline, open(their_output, "wb"):
                server.fork([their_channel.fileno(), their_output, their_lifeline.fileno()])
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_unix_connection(lambda: Connection("a task"), sock=channel)
        except BaseException:
            lifeline.close()
            os.close(output)
            raise
        return cls(connection, output, lifeline)

    @property
    def is_alive(self) -> bool:
        return not self._exit_code.done() and self.channel.is_open

    def read_output(self) -> None:
        """Pass on all that the process has printed so far."""
        with suppress(BlockingIOError):
            printed = os.read(self._output, 1 << 20)
            if not printed:
                self._loop.remove_reader(self._output)
            elif self.on_output:
                self.on_output(printed)

    def signal(self, number: signal.Signals) -> None:
        with suppress(OSError):
            self._lifeline.send(bytes([number]))

    async def wait(self, timeout: float) -> int | None:
        """The exit code, negative for a signal; None if it is not known in time."""
        await asyncio.wait([self._exit_code], timeout=timeout)
        return self._exit_code.result() if self._exit_code.done() else None

    async def stop(self) -> None:
        """Kill the process and its descendants, and release what it used."""
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        try:
            await self.wait(EXIT_TIMEOUT)
            self.read_output()
        finally:
            self.channel.abort()
            self._loop.remove_reader(self._output)
            self._loop.remove_reader(self._lifeline.fileno())
            os.close(self._output)
            self._lifeline.close()

    def _exited(self) -> None:
        self._loop.remove_reader(self._lifeline.fileno())
        code = b""
        with suppress(OSError):
            code = self._lifeline.recv(16)
        self._exit_code.set_result(int(code) if code else None)


class ProcessPool:
    """Keeps about one idle process per slot: used ones for their job's next attempt, else fresh ones."""

    def __init__(self, server: ForkServer, slots: int, gpus: Sequence[str] = ()) -> None:
        self._server = server
        self._gpus = gpus
        self._busy_gpus: set[str] = set()
        self._stopping: dict[asyncio.Task[None], tuple[str, ...]] = {}  # processes that may still hold GPUs
        self._slots = slots
        self._idle: list[TaskProcess] = []
        self._retiring = BackgroundTasks()

    async def fork_ahead(self) -> None:
        with suppress(OSError):  # an attempt that needs the process forks it, and reports the fault
            while len(self._idle) < self._slots:
                self._idle.append(await TaskProcess.fork(self._server))

    async def take(
        self, job: str, preloaded: bool = False, gpus: int = 0, server: ForkServer | None = None
    ) -> TaskProcess:
        """With `preloaded`, a new process has pyarrow imported already. It has `gpus` devices to itself.

        `server` is that of the job's environment, if it has one.
        """
        self._retire(lambda process: not process.is_alive)
        if own := [process for process in self._idle if (process.job, len(process.gpus)) == (job, gpus)]:
            self._idle.remove(process := own[-1])
            self._busy_gpus.update(process.gpus)
            return process
        devices = self._claim_gpus(gpus)
        try:
            if holders := [task for task, held in self._stopping.items() if set(held) & set(devices)]:
                await asyncio.wait(holders)
            process = await self._fresh((server or self._server).preloaded() if preloaded else server)
        except BaseException:
            self._busy_gpus.difference_update(devices)
            raise
        process.job, process.gpus = job, devices
        return process

    def release(self, process: TaskProcess) -> None:
        self._busy_gpus.difference_update(process.gpus)
        self._idle.append(process)
        if len(self._idle) > self._slots:
            self._retire(lambda other: other is self._idle[0])

    async def discard(self, process: TaskProcess) -> None:
        """In place of `release`."""
        try:
            await process.stop()
        finally:
            self._busy_gpus.difference_update(process.gpus)

    def forget(self, job: str) -> None:
        self._retire(lambda process: process.job == job)

    def retire_idle(self) -> None:
        self._retire(lambda _: True)

    async def close(self) -> None:
        self.retire_idle()
        await self._retiring.finish()

    def _claim_gpus(self, count: int) -> tuple[str, ...]:
        """An idle process may still hold a model on its devices, so those come last, and it must go."""
        warm = {device for process in self._idle for device in process.gpus}
        free = [gpu for gpu in self._gpus if gpu not in self._busy_gpus]
        devices = sorted(free, key=warm.__contains__)[:count]
        if len(devices) < count:
            raise OSError(errno.EBUSY, "Its GPUs are all in use")
        self._busy_gpus.update(devices)
        self._retire(lambda process: any(device in devices for device in process.gpus))
        return tuple(devices)

    async def _fresh(self, server: ForkServer | None) -> TaskProcess:
        if unused := [process for process in self._idle if process.job is None and not server]:
            self._idle.remove(unused[-1])
            return unused[-1]
        # Other jobs' processes may hold a whole memory budget, which belongs to the slot.
        used = next((other for other in self._idle if other.job), None)
        self._retire(lambda other: other is used)
        return await TaskProcess.fork(server or self._server)

    def _retire(self, predicate: Callable[[TaskProcess], bool]) -> None:
        for process in list(filter(predicate, self._idle)):
            self._idle.remove(process)
            self._stopping[task := self._retiring.start(process.stop())] = process.gpus
            task.add_done_callback(self._stopping.pop)
