"""The reduce side: merge runs into keys and their values. This is the readable twin of `_groups.pyx`."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from aiomr.folds import Fold, Identity
from aiomr.runs.classes import ID_SIZE, ClassTable
from aiomr.runs.column_names import NamedPair
from aiomr.runs.columns import Columns
from aiomr.runs.combiner import stale_values
from aiomr.runs.exclusion import Exclusion
from aiomr.runs.keys import END, decode_key, prefix_size, refuse_mixed_directions
from aiomr.runs.limits import Corrupt, group_too_large
from aiomr.runs.multipass_merge import MultipassMerge
from aiomr.runs.partitioning import Partitioning
from aiomr.runs.records import merge, merge_into
from aiomr.runs.runfile import Run, RunBlocks, StrPath
from aiomr.runs.values import decode_value, names_of

T = TypeVar("T")


class Groups:
    """Iterates as `(key, values)` over runs given in map order. Nothing is read before the first step.

    Once a step has failed, every later one raises the same error, so that user code cannot hide it.
    `largest` is the key and size of the largest finished group, or None.
    """

    def __init__(
        self, runs: Sequence[Run], partitioning: Partitioning, budget: int, scratch_dir: StrPath
    ) -> None:
        self.records_read = self.groups = 0
        self.largest: tuple[Any, int] | None = None
        self._partitioning = partitioning
        self._classes = ClassTable()
        self._merge = MultipassMerge(budget, scratch_dir, self._classes, merge_into)
        self._runs = list(runs)
        self._records: Iterator[tuple[bytes, bytes, bytes, RunBlocks]] | None = None
        self._head: tuple[bytes, bytes, bytes, RunBlocks] | None = None
        self._failure: BaseException | None = None
        self._prefix = b""  # What the keys of the current group start with.
        self._key: Any = None
        self._values: Values | None = None
        self._exclusion = Exclusion()

    @property
    def work(self) -> int:
        """Rises with any progress. Any thread may read it."""
        return self.records_read + self._merge.work

    def __iter__(self) -> "Groups":
        return self

    def __next__(self) -> tuple[Any, Iterator[Any]]:
        with self._exclusion:
            self._guarded(self._next_group)
        if self._values is None:
            raise StopIteration
        return self._key, self._values

    def pairs(self, fold: Fold) -> Iterator[tuple[Any, Any]]:
        """What `reduce = fold` yields."""
        for key, values in self:
            yield from fold(key, values)

    def named_pairs(self, fold: Fold, columns: Columns, rows: int, size: int) -> Iterator[NamedPair | None]:
        """The same as `(names, key, value)`, where a total has the column names of its first value.

        The compiled twin may put pairs that have `columns.names` straight in `columns`. It yields None
        whenever those have this many rows or this size, and the caller must empty them.
        """
        for key, values in self:
            while self._guarded(self._has_value):
                names = self._names()
                for _, value in [(key, next(values))] if fold is Identity else fold(key, values):
                    yield names, key, value

    def fill(self, columns: Columns, rows: int, size: int, group_limit: int) -> None:
        """Add whole groups to the columns, until they have this many rows or this size, or all are taken."""
        while columns.rows < rows and columns.size <= size and (group := next(self, None)):
            (key, values), limit = group, columns.size + group_limit
            while self._guarded(self._has_value) and self._head:
                data, marks = self._head[:2]
                own_key = (
                    decode_key(data[: prefix_size(data, 0)], marks) if self._partitioning.group_by else key
                )
                columns.add(self._names(), own_key, next(values))
                if columns.size > limit:
                    raise group_too_large(key, group_limit)

    def close(self) -> None:
        """Remove scratch files. Reaching the end does this, and so does being dropped."""
        self._merge.scratch.clear()

    def _guarded(self, step: Callable[[], T]) -> T:
        if self._failure:
            raise self._failure
        try:
            return step()
        except BaseException as error:
            self._failure = self._head[3].blame(error) if self._head and isinstance(error, Corrupt) else error
        raise self._failure

    def _advance(self) -> None:
        if self._records is None:
            self._records = merge(self._merge.narrow(self._runs))
        self._head = next(self._records, None)

    def _has_value(self) -> bool:
        """Whether the current group has another value, which is then at the head."""
        while self._head and self._head[0].startswith(self._prefix):
            if self._head[2]:
                return True
            self._advance()
        return False

    def _names(self) -> Any:
        """The column names of the value at the head, or None."""
        assert self._head
        if not self._partitioning.sort_values:
            return names_of(self._head[2], self._classes)
        return self._classes.resolve(self._head[2][1 : 1 + ID_SIZE]) if self._head[2][0] else None

    def _take(self, decode: bool = True) -> Any:
        assert self._head and self._values
        data, _, encoded, _ = self._head
        if not decode:
            value = None
        elif self._partitioning.sort_values:
            value = decode_key(data[prefix_size(data, 0) :], encoded[1 + ID_SIZE * encoded[0] :])
        else:
            value = decode_value(encoded, self._classes)
        self._values.count += 1
        self.records_read += 1
        self._advance()
        return value

    def _next_group(self) -> None:
        if self._records is None:
            self._advance()
        while True:
            self._end_group()
            if self._head is None:
                break
            data, marks, _, _ = self._head
            refuse_mixed_directions(self._prefix, data)
            self._prefix = data
            self._key = decode_key(data + bytes([END]) if self._partitioning.group_by else data, marks)
            if self._has_value():  # A combiner may have dropped all that stood under a heading.
                self._values = Values(self)
                self.groups += 1
                return
        for cut in (cuts := self._partitioning.cuts or [])[bisect_right(cuts, self._prefix) :][:1]:
            refuse_mixed_directions(self._prefix, cut)  # The next reducer's first key.
        self.close()

    def _end_group(self) -> None:
        if self._values is None:
            return
        while self._has_value():
            self._values.missed = True
            self._take(decode=False)
        if self.largest is None or self._values.count > self.largest[1]:
            self.largest = self._key, self._values.count
        self._values = None


class Values:
    """One key's values, which threads may share. After the next key is out, skipped ones are an error."""

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self.count = 0
        self.missed = False

    def __iter__(self) -> "Values":
        return self

    def __next__(self) -> Any:
        groups = self._groups
        with groups._exclusion:
            if self.missed:
                raise stale_values()
            if not groups._guarded(lambda: groups._values is self and groups._has_value()):
                raise StopIteration
            return groups._guarded(groups._take)
