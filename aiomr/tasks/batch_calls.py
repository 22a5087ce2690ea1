"""Calls of `map_batch`, `map_table` and async maps that may fail without harm, or run side by side.

Such a call's pairs, counters and side writes are held apart, and reach the task in input order.
"""

import asyncio
import inspect
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from itertools import count
from typing import Any

from aiomr.errors import DataError
from aiomr.job import Task
from aiomr.runs import ClassTable, decode_value, encode_value
from aiomr.tasks.bad_records import SkipList, is_skippable, open_cursor
from aiomr.tasks.batches import Batch
from aiomr.tasks.context import TaskContext
from aiomr.tasks.held_pairs import MAX_HELD, HeldPairs
from aiomr.tasks.hook_results import as_iterator
from aiomr.units import KiB

WINDOW = 4  # times the concurrency: how far calls may run ahead of one that is slow

_async_call: ContextVar["Call | None"] = ContextVar("call", default=None)


class Call(Task):
    """Stands in for `self.task` during one call."""

    def __init__(self, batch: Batch, context: TaskContext, pairs: HeldPairs, writes: HeldPairs) -> None:
        super().__init__(context.kind, context._index, context.attempt, context.worker)
        self.input_file, self.input_name = batch.source.file, batch.source.input_name
        self.batch = batch
        self.pairs = pairs
        self.writes = writes
        self.error: BaseException | None = None
        self.crashes = self.has_ended = False
        self._context = context

    def count(self, name: str, n: int | float = 1) -> None:
        super().count(name, n)
        self._context._work += 1

    def write(self, name: str, key: Any, value: Any) -> None:
        self._context._outputs.check_side(name)
        self.writes.add((name, (key, value)), "write")


class CurrentTask:
    """`self.task` in a job that has a `BatchCaller`: the call that is running, or else the task itself."""

    def __init__(self, context: TaskContext) -> None:
        self._call: Call | None = None  # a plain one, which any of the job's threads may be working for
        self._context = context

    def count(self, name: str, n: int | float = 1) -> None:
        self._current().count(name, n)

    def write(self, name: str, key: Any, value: Any) -> None:
        self._current().write(name, key, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context if name == "index" else self._current(), name)

    def _current(self) -> Task:
        call = _async_call.get() or self._call
        return self._context if call is None or call.has_ended else call


class BatchCaller:
    """With a `skipped` list, a batch that fails is halved until the bad records are found."""

    def __init__(
        self, hook: str, function: Callable[..., Any], context: TaskContext, skipped: SkipList | None
    ) -> None:
        self.task = CurrentTask(context)
        self._hook = hook
        self._function = function
        self._context = context
        self._skipped = skipped
        self._cursor = open_cursor(context._assignment) if skipped else [0]
        self._to_skip = set(context._assignment.records_to_skip)
        self._classes = ClassTable()
        self._numbers = count()
        self._held_limit = MAX_HELD

    def in_turn(self, batches: Iterable[Batch]) -> Generator[Call, None, None]:
        suspects = self._suspects(1)
        for batch in batches:
            for part in self._isolated(batch, suspects):
                yield from self._call(part)

    def concurrently(
        self, batches: Iterable[Batch], concurrency: int, size: int
    ) -> Generator[Call, None, None]:
        """A crash is put down to the oldest call, so all that may have run beside it are suspects."""
        loop, slots = self._context._process.loop, asyncio.Semaphore(concurrency)
        window: deque[tuple[int, asyncio.Task[list[Call]]]] = deque()
        suspects = self._suspects(WINDOW * concurrency * size)
        self._held_limit = max(MAX_HELD // concurrency, 64 * KiB)

        def down_to(length: int) -> Iterator[Call]:
            while len(window) > length:
                self._cursor[0], task = window[0]
                calls = loop.wait(task)
                self._cursor[0] = 0
                window.popleft()
                yield from calls

        async def in_slot(batch: Batch) -> list[Call]:
            async with slots:
                return await self._call_async(batch)

        try:
            for part in (part for batch in batches for part in self._isolated(batch, suspects)):
                is_alone = part.first in suspects
                yield from down_to(0) if is_alone else ()
                window.append((part.first, loop.start(in_slot(part))))
                yield from down_to(0 if is_alone else WINDOW * concurrency - 1)
            yield from down_to(0)
        finally:
            loop.cancel(task for _, task in window)

    def results(self, call: Call) -> Iterator[Any] | None:
        """Let a call count, in its turn: give its pairs, or skip its record, or raise its error."""
        if call.error is None and not call.crashes:
            for name, amount in call._counters.items():
                self._context.count(name, amount)
            for name, (key, value) in call.writes.release():
                self._context.write(name, key, value)
            return call.pairs.release()
        if call.error is not None and not self._may_skip(call.error):
            raise call.error
        assert self._skipped
        is_new = call.batch.first >= self._context._assignment.last_crash
        self._skipped.add_mapped(call.batch, call.error, is_new)
        return None

    def _suspects(self, span: int) -> range:
        """The records that may have caused the last crash."""
        crash = self._context._assignment.last_crash
        return range(crash, crash + span) if crash and crash not in self._to_skip else range(0)

    def _isolated(self, batch: Batch, suspects: range) -> Iterator[Batch]:
        """A record that is known to crash, or suspected of it, has a batch to itself."""
        numbers = batch.numbers
        if len(batch) > 1 and any(number in numbers for number in self._to_skip):
            for half in batch.halves():
                yield from self._isolated(half, suspects)
        elif numbers.start < suspects.stop and suspects.start < numbers.stop:
            yield from (batch.part(at, at + 1) for at in range(len(batch)))
        else:
            yield batch

    def _call(self, batch: Batch) -> Iterator[Call]:
        call = self.task._call = self._new_call(batch)
        self._cursor[0] = batch.first
        try:
            if not call.crashes:
                _hold(self._function(*self._arguments(batch)), call.pairs, self._hook)
        except BaseException as error:
            call.error = error
        self._cursor[0], self.task._call = 0, None
        if halves := self._end(call):
            for half in halves:
                yield from self._call(half)
        else:
            yield call

    async def _call_async(self, batch: Batch) -> list[Call]:
        _async_call.set(call := self._new_call(batch))
        try:
            if not call.crashes:
                self._context._awaited[call] = returned = self._function(*self._arguments(batch))
                await _hold_async(returned, call.pairs, self._hook)
        except BaseException as error:
            call.error = error
        self._context._awaited.pop(call, None)
        return [own for half in self._end(call) for own in await self._call_async(half)] or [call]

    def _new_call(self, batch: Batch) -> Call:
        path = f"{self._context._scratch}/held-{next(self._numbers)}"
        held = (HeldPairs(path + ending, self._classes, self._held_limit) for ending in ("", "-side"))
        call = Call(batch, self._context, *held)
        call.crashes = batch.first in self._to_skip
        return call

    def _arguments(self, batch: Batch) -> tuple[Any, ...]:
        """Records that may have to be tried again are copied, since the hook may change them."""
        if self._hook == "map":
            return tuple(batch.data[0])
        if self._hook == "map_batch" and self._skipped:
            with suppress(DataError):  # an input format of the user's own may yield what cannot be copied
                return (decode_value(encode_value(batch.data, self._classes), self._classes),)
        return (batch.data[:],)

    def _end(self, call: Call) -> list[Batch]:
        """The batches to try in its place, if any."""
        call.has_ended = True
        self._context._work += 1
        if call.error is None:
            return []
        call.pairs.discard()
        call.writes.discard()
        return call.batch.halves() if len(call.batch) > 1 and self._may_skip(call.error) else []

    def _may_skip(self, error: BaseException) -> bool:
        return self._skipped is not None and is_skippable(error)


def on_event_loop(name: str, hook: Callable[[], Any], context: TaskContext) -> Iterator[Any]:
    """Run a setup or cleanup hook, async or not, where the async map runs, and give what it yields."""
    held = HeldPairs(f"{context._scratch}/held", ClassTable())

    async def run() -> None:
        await _hold_async(hook(), held, name)

    context._process.loop.run(run())
    return held.release()


def _hold(returned: Any, held: HeldPairs, hook: str) -> None:
    for item in () if returned is None else as_iterator(returned, hook):
        held.add(item, hook)


async def _hold_async(returned: Any, held: HeldPairs, hook: str) -> None:
    if inspect.isawaitable(returned):
        returned = await returned
    if not hasattr(returned, "__aiter__"):
        return _hold(returned, held, hook)
    async for item in returned:
        held.add(item, hook)
