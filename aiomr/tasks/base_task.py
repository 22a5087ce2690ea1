"""The base class of map and reduce tasks: one iterator of pairs, from the setup hook to the cleanup hook."""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from aiomr.errors import DataError
from aiomr.formats import OutputFormat
from aiomr.formats.base import in_pieces
from aiomr.formats.parts import UNFINISHED
from aiomr.job import Pair
from aiomr.protocol.model import MAX_COUNT, Report, Stats
from aiomr.runs import ROWS, NamedRows
from aiomr.runs.implementation import Buffer
from aiomr.tasks.context import TaskContext
from aiomr.tasks.hooks import SETUP_AND_CLEANUP, hooks_of, is_async
from aiomr.tasks.loop_fusion import fuse_loop
from aiomr.tasks.outputs import TaskOutputs, rows_limit
from aiomr.tasks.spec import Program
from aiomr.twins import compiled

if TYPE_CHECKING or not compiled("aiomr.tasks._calls"):
    from aiomr.tasks.calls import Calls
else:
    from aiomr.tasks._calls import Calls

__all__ = ["BaseTask", "Calls"]


class BaseTask:
    """One attempt's work. It tracks the current record for errors and progress, which any thread may read."""

    def __init__(self, context: TaskContext, program: Program) -> None:
        self.job = program.job
        self.job.task = self._context = context
        self.hooks = hooks_of(self.job)
        self._spec = context._spec
        self._output_format = program.output_format
        self._outputs = context._outputs = TaskOutputs(
            context._output, self._spec, context.kind, context._index, context._scratch, program.side_outputs
        )
        context._closing.callback(self._outputs.close)
        self._phase = context.kind
        self.calls = Calls(self._phase, None, ())
        self._earlier_records = self._earlier_pairs = 0
        self._rows_limit = 0  # the size of the largest part that the consumer takes; 0 if it takes only pairs
        self._keeps_empty_rows = False
        self._empty_rows: Any = None  # which give their columns to an output that has no pairs
        self._sink: Buffer | None = None  # to which a fused loop may give its pairs directly
        self._finished = False
        self._segments = self._all_segments()

    def run(self) -> Report:
        report = self._run()
        counters = self._context._counters
        for name, count in counters.items():
            if isinstance(count, int) and abs(count) > MAX_COUNT:
                raise DataError(f"The counter {name!r} has passed 2**63.", "Count in floats, or use Sum.")
        stats = report.stats | self._context._stats
        return replace(report, counters=counters, stats=stats, commit_message=self._outputs.finish())

    def progress(self) -> tuple[int, int, int]:
        """The amount done, the total, and a number that changes whenever the task makes any progress."""
        raise NotImplementedError

    def close(self) -> None:
        """Release memory and scratch files, however the task has ended."""

    @property
    def records(self) -> int:
        return self._earlier_records + (0 if self.calls.hook in SETUP_AND_CLEANUP else self.calls.records)

    @property
    def pairs(self) -> int:
        return self._earlier_pairs + self.calls.pairs + (self._sink.added if self._sink else 0)

    def drain(self, consume: Callable[[Iterator[Pair]], None]) -> None:
        """Give all the pairs to `consume`, which may be the user's own output format."""
        try:
            consume(chain.from_iterable(self._segments))
            if not self._finished:
                raise RuntimeError(UNFINISHED)
        except BaseException as error:
            self._throw_into_input(error)
            raise

    def where(self) -> str:
        """The start of an error message, which names the hook and record being worked on."""
        raise NotImplementedError

    def _run(self) -> Report:
        raise NotImplementedError

    def _write_output(self, format: OutputFormat) -> Report:
        """Write this attempt's part of the job's output."""
        stats: Stats = {}
        self._rows_limit = rows_limit(format)
        self.drain(lambda pairs: stats.update(self._outputs.write_main(format, pairs)))
        return Report(stats=stats)

    def _record_segments(self) -> Iterator[Iterable[Pair]]:
        raise NotImplementedError

    def _begin(
        self, hook: str, function: Callable[[Any, Any], Any] | None, records: Iterable[Pair]
    ) -> Iterable[Pair]:
        loop = fuse_loop(function, self._sink) if self._spec.loop_fusion else None
        calls = Calls(hook, function, records, loop, self._expand)
        yielded = self._earlier_pairs + self.calls.pairs
        self._earlier_records, self._earlier_pairs, self.calls = self.records, yielded, calls
        return calls

    def _expand(self, rows: NamedRows) -> Iterator[Pair]:
        """What the consumer is given in place of a `Rows`."""
        for part in rows._tables():
            if not self._rows_limit:
                yield from part.pairs()
            elif not len(part) and not self._keeps_empty_rows:
                self._empty_rows = part
            else:
                for piece in in_pieces(part, self._rows_limit):
                    self._earlier_pairs += len(piece) - 1  # `calls` counts it as one
                    yield ROWS, piece

    def _all_segments(self) -> Generator[Iterable[Pair], None, None]:
        yield self._hook(f"{self._phase}_setup")
        yield from self._record_segments()
        yield self._hook(f"{self._phase}_cleanup")
        if self._empty_rows is not None and not self.pairs:
            yield [(ROWS, self._empty_rows)]
        self._finished = True

    def _hook(self, name: str) -> Iterable[Pair]:
        hook = getattr(self.job, name)
        if is_async(hook) or (self.hooks.is_async and self._phase == "map"):
            from aiomr.tasks.batch_calls import on_event_loop

            hook = partial(on_event_loop, name, hook, self._context)
        return self._begin(name, lambda *_: hook(), [(None, None)])

    def _throw_into_input(self, error: BaseException) -> None:
        """Throw the error into the open input, which may raise a better one, as when its file has changed."""
        try:
            self._segments.throw(error)
        except BaseException as raised:
            if raised is not error and raised.__cause__ is not error:
                raise
