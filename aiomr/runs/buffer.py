"""The pairs that a map attempt holds in memory. This is the readable twin of `_buffer.pyx`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from aiomr.folds import Fold, Sum
from aiomr.runs import combiner
from aiomr.runs.classes import ClassTable
from aiomr.runs.keys import decode_key, encode_checked, encode_key, partition_of, prefix_size, without_desc
from aiomr.runs.partitioning import Partitioning
from aiomr.runs.records import RecordWriter
from aiomr.runs.runfile import RunFileWriter
from aiomr.runs.values import decode_value, encode_value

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
        self.records = self.work = 0
        self.combining: Any = None
        self._partitioning = partitioning
        self._combine = combine
        self._budget = budget
        self._always_combine = always_combine
        self._encode = partial(encode_value, classes=classes)
        self._decode = partial(decode_value, classes=classes)
        self._entries: dict[bytes, _Entry] = {}
        self._size = 0

    def extend(self, pairs: Iterable[tuple[Any, Any]], spill: Callable[[], None]) -> None:
        for key, value in pairs:
            data, marks = encode_checked(key, self._partitioning)
            if self._partitioning.sort_values:
                tail, value_marks = encode_key(value)
                data, encoded = data + tail, b"\0" + value_marks
            else:
                encoded = self._encode(value)
            if self._combine is Sum and type(value) in combiner.NEVER_SUMMED:
                Sum(key, [value])
            if self._size >= self._budget:
                spill()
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
        if combine is None or (len(values) == 1 and combine is not Sum and not self._always_combine):
            return values
        key = self.combining = decode_key(data, marks)
        if isinstance(combine, Fold):
            limit = combiner.piece_size(self._budget)
            folded = combiner.fold_in_pieces(combine, key, iter(values), limit, self._encode, self._decode)
            return self._then_let_go(folded)
        stream = _Values(values, self._decode)
        pairs = combiner.pairs_of(combine(key, stream))  # Outside a generator, which hides StopIteration.
        return self._then_let_go(self._checked(pairs, key, data, stream))

    def _checked(self, pairs: Iterable[Any], key: Any, data: bytes, stream: "_Values") -> Iterator[bytes]:
        for other, value in map(combiner.as_pair, pairs):
            if other is not key and without_desc(encode_key(other)[0]) != without_desc(data):
                raise combiner.changed_key(key, other)
            yield self._encode(value)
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
