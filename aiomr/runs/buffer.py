"""The pairs that a map attempt holds in memory. This is the readable twin of `_buffer.pyx`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from aiomr.folds import Fields, Fold, Sum
from aiomr.runs import combiner
from aiomr.runs.classes import ClassTable
from aiomr.runs.column_names import ROWS, ColumnNames
from aiomr.runs.keys import decode_key, encode_checked, encode_key, partition_of, prefix_size, without_desc
from aiomr.runs.partitioning import Partitioning
from aiomr.runs.records import RecordWriter
from aiomr.runs.runfile import RunFileWriter
from aiomr.runs.values import decode_value, encode_value, names_of

_KEY_OVERHEAD, _VALUE_OVERHEAD = 400, 56  # What Python's own objects take, in bytes.


class _Entry(NamedTuple):
    marks: bytes
    partition: int
    values: list[bytes]


class Buffer:
    """Gathers values by key. At the budget it calls `spill`, which must call `drain`."""

    def __init__(
        self, partitioning: Partitioning, combine: Any, budget: int, always_combine: bool, classes: ClassTable
    ):
        self.records = self.added = self.work = 0
        self._spill: Callable[[], None] | None = None
        self.combining: Any = None
        self._partitioning = partitioning
        self._combine = combine
        self._budget = budget
        self._combines_one = combine is Sum or isinstance(combine, Fields) or always_combine
        self._dict_names = combiner.names_for_dicts(combine)
        self._classes = classes
        self._decode = partial(decode_value, classes=classes)
        self._entries: dict[bytes, _Entry] = {}
        self._size = 0

    def extend(self, pairs: Iterable[tuple[Any, Any]], spill: Callable[[], None]) -> None:
        self._spill = spill
        try:
            for key, value in pairs:
                if key is not ROWS:
                    self._add(key, value, self._dict_names if type(value) is dict else None)
                    continue
                value.check(self._partitioning)
                for pair in value.pairs():
                    self._add(pair[0], pair[1], value.names)
        finally:
            self._spill = None

    def add(self, key: Any, value: Any, /) -> None:
        """For the iterator that `extend` is reading, in place of yielding the pair. `added` counts these."""
        self._add(key, value, self._dict_names if type(value) is dict else None)
        self.added += 1

    def add_fields(self, first: Any, second: Any, value: Any, /) -> None:
        self.add((first, second), value)

    def add_item(self, key: Any, name: Any, number: Any, /) -> None:
        self.add(key, {name: number})

    def _add(self, key: Any, value: Any, names: ColumnNames | None) -> None:
        if self._spill is None:
            raise RuntimeError("pairs can be added only during extend")
        data, marks = encode_checked(key, self._partitioning)
        if self._partitioning.sort_values:  # The value joins the key, and leaves its names and marks.
            tail, value_marks = encode_key(value)
            data += tail
            encoded = (b"\1" + self._classes.column_id(names) if names else b"\0") + value_marks
        else:
            encoded = encode_value(value, self._classes, names)
        if self._combine is Sum and type(value) in combiner.NEVER_SUMMED:
            Sum(key, [value])
        if self._size >= self._budget:
            self._spill()
        if data not in self._entries:
            self._entries[data] = _Entry(marks, partition_of(data, self._partitioning), [])
            self._size += len(data) + _KEY_OVERHEAD
        self._entries[data].values.append(encoded)
        self._size += len(encoded) + _VALUE_OVERHEAD
        self.records += 1
        self.work += 1

    def settle(self, spill: Callable[[], None]) -> None:
        """Call this after the last `extend`. The compiled buffer may have pairs still on their way in."""

    def drain(self, file: RunFileWriter) -> None:
        """Write a combined, sorted run for each partition, and start afresh."""
        partitions = defaultdict(list)
        headings: dict[bytes, bytes] = {}  # The marks of each group's first key in input order.
        for data, entry in self._entries.items():
            partitions[entry.partition].append(data)
            if heading := self._heading(data):
                headings.setdefault(heading, entry.marks)
        writer = RecordWriter(file)
        for partition in range(self._partitioning.reducers):
            for data in sorted(partitions[partition]):
                marks, _, values = self._entries[data]
                if (heading := self._heading(data)) in headings:
                    writer.add(heading, headings.pop(heading), b"")
                for value in self._combined(data, marks, values):
                    writer.add(data, marks, value)
                    self.work += 1
            writer.end_run()
        self._entries, self._size = {}, 0

    def close(self) -> None:
        self._entries = {}

    def _heading(self, data: bytes) -> bytes:
        if self._partitioning.group_by or self._partitioning.sort_values:
            return data[: prefix_size(data, self._partitioning.group_by or 0)]
        return b""

    def _combined(self, data: bytes, marks: bytes, values: list[bytes]) -> Iterable[bytes]:
        combine = self._combine
        if combine is None or (len(values) == 1 and not self._combines_one):
            return values
        names, *others = dict.fromkeys(names_of(value, self._classes) for value in values)
        if others and not isinstance(combine, Fold):  # Nothing would say which names its results have.
            return values
        key = self.combining = decode_key(data, marks)
        if isinstance(combine, Fold):
            limit, codec = combiner.piece_size(self._budget), (self._classes, encode_value, decode_value)
            return self._then_let_go(combiner.fold_in_pieces(combine, key, iter(values), limit, *codec))
        stream = _Values(values, self._decode)
        pairs = combiner.pairs_of(combine(key, stream))  # Outside a generator, which hides StopIteration.
        return self._then_let_go(self._checked(pairs, key, data, stream, names))

    def _checked(
        self, pairs: Iterable[Any], key: Any, data: bytes, stream: "_Values", names: ColumnNames | None
    ) -> Iterator[bytes]:
        for other, value in map(combiner.as_pair, pairs):
            if other is not key and without_desc(encode_key(other)[0]) != without_desc(data):
                raise combiner.changed_key(key, other)
            yield encode_value(value, self._classes, names)
        stream.stale = True

    def _then_let_go(self, values: Iterator[bytes]) -> Iterator[bytes]:
        yield from values
        self.combining = None


class _Values:
    def __init__(self, encoded: list[bytes], decode: Callable[[bytes], Any]) -> None:
        self._encoded = iter(encoded)
        self._decode = decode
        self.stale = False

    def __iter__(self) -> "_Values":
        return self

    def __next__(self) -> Any:
        data = next(self._encoded)
        if self.stale:
            raise combiner.stale_values()
        return self._decode(data)
