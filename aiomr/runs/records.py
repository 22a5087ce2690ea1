"""Records within blocks, and their merge. This is the readable twin of `_records.pyx`.

A record is an encoded key, its marks and an encoded value. One with no value is a *heading*: under
`group_by` or `sort_values` it opens a group, and its key is the prefix that the group shares.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from aiomr.runs.blocks import BLOCK_SIZE
from aiomr.runs.limits import Corrupt
from aiomr.runs.runfile import RunBlocks, RunFileWriter
from aiomr.runs.values import ValueReader, varint


class Record(NamedTuple):
    key: bytes
    marks: bytes
    value: bytes | None  # None while it waits in a block of its own.
    source: RunBlocks


class RecordWriter:
    """Takes sorted records, one run after another. Of equal keys it keeps the first one's marks."""

    def __init__(self, file: RunFileWriter) -> None:
        self._file = file
        self._block = bytearray()
        self._key = self._marks = b""
        self._records = 0

    def add(self, key: bytes, marks: bytes, value: bytes) -> None:
        repeated = key == self._key
        if repeated and not value:
            return
        if not repeated:
            self._key, self._marks = key, marks
        if repeated and self._block:
            self._block += varint(0)
        else:
            self._block += varint(2 * len(key) + bool(self._marks)) + key
            self._block += varint(len(self._marks)) + self._marks if self._marks else b""
        self._block += varint(len(value))
        self._records += bool(value)
        if len(value) >= BLOCK_SIZE:  # In a block of its own, so that a merge holds only one such value.
            self._flush()
            self._file.add_large_value(value)
        else:
            self._block += value
            if len(self._block) >= BLOCK_SIZE:
                self._flush()

    def end_run(self) -> None:
        self._flush()
        self._file.end_run(self._records)
        self._key, self._records = b"", 0

    def _flush(self) -> None:
        if self._block:
            self._file.add_block(bytes(self._block))
            self._block.clear()


def merge(sources: list[RunBlocks]) -> Iterator[tuple[bytes, bytes, bytes, RunBlocks]]:
    """Each record's key, marks, value and source, in order. Equal keys come in the order of `sources`."""
    for key, marks, value, source in heapq.merge(*map(_read, sources), key=lambda record: record.key):
        if value is None:
            value = source.next()
            if value is None or len(value) < BLOCK_SIZE:
                raise source.blame(Corrupt("A value is missing."))
        yield key, marks, value, source


def merge_into(sources: list[RunBlocks], file: RunFileWriter) -> None:
    """Write one run that holds the records of all these."""
    writer = RecordWriter(file)
    for key, marks, value, _ in merge(sources):
        writer.add(key, marks, value)
    writer.end_run()


def _read(source: RunBlocks) -> Iterator[Record]:
    records = 0
    try:
        while (payload := source.next()) is not None:
            reader, key, marks = ValueReader(payload), b"", b""
            while not reader.at_end():
                if head := reader.varint():
                    key = reader.take(head // 2)
                    marks = reader.take(reader.varint()) if head % 2 else b""
                if not key:
                    raise Corrupt("A record has no key.")
                size = reader.varint()
                records += size > 0
                yield Record(key, marks, reader.take(size) if size < BLOCK_SIZE else None, source)
        if records != source.run.records:
            raise Corrupt(f"It has {records:,} records in place of {source.run.records:,}.")
    except Corrupt as error:
        raise source.blame(error) from None
