"""The loop that calls a hook on each record. This is the readable twin of `_calls.pyx`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from aiomr.job import Pair
from aiomr.runs import NamedRows
from aiomr.tasks.hook_results import as_iterator, as_pair, stop_escaped
from aiomr.tasks.loop_fusion import Loop


class Calls:
    """Iterates over the pairs that `function(key, value)` yields for each record.

    With no `function` the records pass through. `loop`, from `fuse_loop(function)`, is a faster equivalent.
    While `in_record`, the record is `key` and `value`, and `results` is what the function returned for it.
    `expand` gives the pairs that take the place of a `Rows`.
    """

    def __init__(
        self,
        hook: str,
        function: Callable[[Any, Any], Any] | None,
        records: Iterable[Pair],
        loop: Loop | None = None,
        expand: Callable[[NamedRows], Iterator[Pair]] | None = None,
    ) -> None:
        self.hook = hook
        self.records = self.pairs = 0
        self.in_record = False
        self.key: Any = None
        self.value: Any = None
        self.results: Iterator[Any] | None = None
        self._expand = expand
        feed = self._feed(records)
        self._pairs = self._checked(loop(feed)) if loop else self._call_on_each(function, feed)

    def __iter__(self) -> Iterator[Pair]:
        return self._pairs

    def _feed(self, records: Iterable[Pair]) -> Iterator[Pair]:
        for record in records:
            self.key, self.value = as_pair(record, "The input format")
            self.records += 1
            self.in_record = True
            yield self.key, self.value
            self.in_record = False

    def _call_on_each(
        self, function: Callable[[Any, Any], Any] | None, feed: Iterator[Pair]
    ) -> Iterator[Pair]:
        for record in feed:
            try:
                returned = function(*record) if function else [record]
            except StopIteration as error:
                raise stop_escaped(self.hook) from error
            if returned is not None:
                yield from self._checked(as_iterator(returned, self.hook))

    def _checked(self, results: Iterator[Any]) -> Iterator[Pair]:
        self.results = results
        for item in results:
            for pair in self._expand(item) if self._expand and isinstance(item, NamedRows) else [item]:
                self.pairs += 1
                yield as_pair(pair, self.hook)
        self.results = None
