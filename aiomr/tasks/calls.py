"""The loop that calls a hook on each record. This is the readable twin of `_calls.pyx`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from aiomr.job import Pair
from aiomr.tasks.contract import as_iterator, as_pair, stop_escaped


class Calls:
    """Iterates over the pairs that `function(key, value)` yields for each record. None passes them on.

    While `in_record`, the record is `key` and `value`, and `results` is what the function returned for it.
    """

    def __init__(
        self, hook: str, function: Callable[[Any, Any], Any] | None, records: Iterable[Pair]
    ) -> None:
        self.hook = hook
        self.records = self.pairs = 0
        self.in_record = False
        self.key: Any = None
        self.value: Any = None
        self.results: Iterator[Any] | None = None
        self._pairs = self._run(function, records)

    def __iter__(self) -> Iterator[Pair]:
        return self._pairs

    def _run(self, function: Callable[[Any, Any], Any] | None, records: Iterable[Pair]) -> Iterator[Pair]:
        for record in records:
            self.key, self.value = as_pair(record, "The input format")
            self.records += 1
            self.in_record = True
            try:
                returned = function(self.key, self.value) if function else [record]
            except StopIteration as error:
                raise stop_escaped(self.hook) from error
            if returned is not None:
                self.results = as_iterator(returned, self.hook)
                for item in self.results:
                    self.pairs += 1
                    yield as_pair(item, self.hook)
            self.results = None
            self.in_record = False
