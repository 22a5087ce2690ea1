"""An attempt's pairs, from its setup hook through its records to its cleanup hook."""

import reprlib
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from aiomr.job import Job, Pair
from aiomr.tasks.loop_fusion import fuse_loop
from aiomr.twins import compiled

if TYPE_CHECKING or not compiled("aiomr.tasks._calls"):
    from aiomr.tasks.calls import Calls
else:
    from aiomr.tasks._calls import Calls

__all__ = ["BaseTask", "Calls", "brief"]

_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = 300
_repr.maxdict = _repr.maxlist = _repr.maxtuple = 20


def brief(value: Any) -> str:
    try:
        return _repr.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


class BaseTask:
    """Knows where it is, for progress and for errors. Other threads may ask."""

    def __init__(self, job: Job, phase: str, may_loop: bool = False) -> None:
        self.job = job
        self.calls = Calls(phase, None, ())
        self._phase = phase
        self._may_loop = may_loop
        self._earlier_records = self._earlier_pairs = 0
        self._finished = False
        self._stretches = self._all_stretches()

    @property
    def records(self) -> int:
        return self._earlier_records + (self.calls.records if self.calls.hook == self._phase else 0)

    @property
    def pairs(self) -> int:
        return self._earlier_pairs + self.calls.pairs

    def drain(self, consume: Callable[[Iterator[Pair]], None]) -> None:
        """Give all the pairs to `consume`, which may be the user's own output format."""
        try:
            consume(chain.from_iterable(self._stretches))
            if not self._finished:
                raise RuntimeError("The output format's write() returned before it had taken every pair.")
        except BaseException as error:
            self._abandon(error)
            raise

    def where(self) -> str:
        """What is being worked on, to open an error with."""
        raise NotImplementedError

    def _record_stretches(self) -> Iterator[Iterable[Pair]]:
        raise NotImplementedError

    def _begin(
        self, hook: str, function: Callable[[Any, Any], Any] | None, records: Iterable[Pair]
    ) -> Iterable[Pair]:
        calls = Calls(hook, function, records, fuse_loop(function) if self._may_loop else None)
        self._earlier_records, self._earlier_pairs, self.calls = self.records, self.pairs, calls
        return calls

    def _all_stretches(self) -> Generator[Iterable[Pair], None, None]:
        yield self._hook(f"{self._phase}_setup")
        yield from self._record_stretches()
        yield self._hook(f"{self._phase}_cleanup")
        self._finished = True

    def _hook(self, name: str) -> Iterable[Pair]:
        hook = getattr(self.job, name)
        return self._begin(name, lambda *_: hook(), [(None, None)])

    def _abandon(self, error: BaseException) -> None:
        """Let the open input see the error: it may know better, as when its file has changed."""
        try:
            self._stretches.throw(error)
        except BaseException as verdict:
            if verdict is not error and verdict.__cause__ is not error:
                raise
