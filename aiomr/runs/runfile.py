"""The file that a map attempt leaves: a run of blocks for each partition, then an index."""

import errno
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import xxhash

from aiomr.runs.blocks import BLOCK_SIZE, BlockWriter, DataBlock, read_block
from aiomr.runs.classes import ClassTable
from aiomr.runs.limits import MAX_KEY_SIZE, Corrupt, CorruptRun

StrPath = str | os.PathLike[str]

MAGIC, VERSION = b"aiomrRUN", 1
_ENTRY = struct.Struct("<QQQ")  # offset, length, records
_FOOTER = struct.Struct("<8sII16s")  # magic, version, partitions, digest
_CHECKSUM_SIZE = 8
_DATA, _CLASSES, _CLAIMS, _LARGEST, _SCHEMA = range(5)  # The kinds of block.
_EXTENT = struct.Struct("<QQ")  # A _CLAIMS block: the length and records of the run that follows it.
_NOTE = struct.Struct("<8sI")  # A _LARGEST block: MAGIC, and the size of the run's largest block of records.

USUAL_BLOCK = 2 * BLOCK_SIZE  # Only a long key makes a block of records any larger,
LARGEST_BLOCK = USUAL_BLOCK + 4 * MAX_KEY_SIZE  # up to a key and a sorted value, each with its marks.


class Run(NamedTuple):
    """One partition's sorted records. Its bytes mean the same at any offset of any file."""

    path: StrPath
    offset: int
    length: int
    records: int


class RunFileWriter:
    """Takes each partition's blocks in turn. `digest` is set by `finish`.

    `claims` is empty, or has for each partition a run to embed at the start of that partition's own.
    Every run, even one with no records, then has `schema`, unless that is empty.
    """

    def __init__(
        self, file: BinaryIO, classes: ClassTable, claims: Sequence[Run] = (), schema: bytes = b""
    ) -> None:
        self.classes = classes
        self.records = 0
        self.digest = ""
        self._file = file
        self._blocks = BlockWriter(file.write)
        self._content = xxhash.xxh3_128(schema)
        self._entries: list[bytes] = []
        self._run_start = self._classes_written = self._largest = 0
        self._claims = iter(claims)
        self._schema = schema
        self._is_in_run = False

    @property
    def size(self) -> int:
        return self._blocks.written

    def add_block(self, payload: bytes | memoryview) -> None:
        self._largest = max(self._largest, len(payload))
        self._add_data(payload)

    def add_large_value(self, value: bytes) -> None:
        """A merge holds a block of records from every run, but only one of these."""
        self._add_data(value)

    def _add_data(self, payload: bytes | memoryview) -> None:
        self._begin_run()
        if len(self.classes) > self._classes_written:
            self._classes_written = len(self.classes)
            self._blocks.add(self.classes.export(), _CLASSES)
        self._content.update(payload)
        self._blocks.add(payload, _DATA)

    def end_run(self, records: int) -> None:
        self._begin_run()
        if self._largest > USUAL_BLOCK:
            self._blocks.add(_NOTE.pack(MAGIC, self._largest), _LARGEST)
        entry = _ENTRY.pack(self._run_start, self.size - self._run_start, records)
        self._entries.append(_add_checksum(entry, len(self._entries)))
        self._content.update(records.to_bytes(8))
        self.records += records
        self._run_start = self.size
        self._blocks.seed = self._classes_written = self._largest = 0
        self._is_in_run = False

    def _begin_run(self) -> None:
        if not self._is_in_run:
            self._is_in_run = True
            self._embed_claims()
            if self._schema:
                self._blocks.add(self._schema, _SCHEMA)

    def _embed_claims(self) -> None:
        if (run := next(self._claims, None)) and run.length:
            self._blocks.add(_EXTENT.pack(run.length, run.records), _CLAIMS)
            for start in range(0, run.length, BLOCK_SIZE):
                with _reading(run.path) as file:
                    data = os.pread(file.fileno(), min(BLOCK_SIZE, run.length - start), run.offset + start)
                self._blocks.written += self._file.write(data)

    def finish(self) -> None:
        footer = _FOOTER.pack(MAGIC, VERSION, len(self._entries), self._content.digest())
        self._file.write(b"".join(self._entries) + _add_checksum(footer, 0))
        self.digest = self._content.hexdigest()


@contextmanager
def create(
    path: StrPath, classes: ClassTable, claims: Sequence[Run] = (), schema: bytes = b""
) -> Iterator[RunFileWriter]:
    """Write a run file, or on an error leave none."""
    try:
        with open(path, "wb", buffering=1 << 18) as file:
            writer = RunFileWriter(file, classes, claims, schema)
            yield writer
            writer.finish()
    except BaseException:
        remove(path)
        raise


def remove(path: StrPath) -> None:
    if os.path.isfile(path):
        os.unlink(path)


class RunBlocks:
    """One run's checked payloads. It holds no file open between blocks, so any number can be merged."""

    def __init__(self, run: Run, position: int, classes: ClassTable) -> None:
        self.run = run
        self.position = position
        self._classes = classes
        self._done = self._seed = 0

    def next(self) -> bytes | None:
        while self._done < self.run.length:
            block = self._read()
            if block.kind == _DATA:
                return block.payload
            if block.kind == _CLASSES:
                self._classes.adopt(block.payload)
            elif block.kind == _CLAIMS:
                self._done += self._embedded(block).length
        return None

    def claims(self) -> Run:
        """In place of the first `next`: the embedded run of claims, which may be empty."""
        if self.run.length and (block := self._read()).kind == _CLAIMS:
            return self._embedded(block)
        return Run(self.run.path, 0, 0, 0)

    def schema(self) -> bytes:
        """In place of the first `next`: what the map said of its columns, which may be nothing."""
        while self._done < self.run.length:
            if (block := self._read()).kind != _CLAIMS:
                return block.payload if block.kind == _SCHEMA else b""
            self._done += self._embedded(block).length
        return b""

    def largest_block(self) -> int:
        """The most that a merge holds of this run. Nothing else depends on it, so it is read unchecked."""
        with _reading(self.run.path, self.position) as file:
            end = min(self.run.offset + self.run.length, _size(file))
            note = os.pread(file.fileno(), _NOTE.size, max(0, end - _NOTE.size))
        magic, size = _NOTE.unpack(note.rjust(_NOTE.size))
        return min(int(size), LARGEST_BLOCK) if magic == MAGIC else USUAL_BLOCK

    def _read(self) -> DataBlock:
        try:
            with _reading(self.run.path, self.position) as file:
                available = min(self.run.length, _size(file) - self.run.offset) - self._done
                file.seek(self.run.offset + self._done)
                block = read_block(file.read, available, self._seed)
        except Corrupt as error:
            raise self.blame(error) from None
        self._done += block.stored_size
        self._seed = block.checksum
        return block

    def _embedded(self, block: DataBlock) -> Run:
        if len(block.payload) == _EXTENT.size:
            claims = Run(self.run.path, self.run.offset + self._done, *_EXTENT.unpack(block.payload))
            if self._done + claims.length <= self.run.length:
                return claims
        raise self.blame(Corrupt("Its claims are cut short."))

    def blame(self, error: Corrupt) -> CorruptRun:
        if isinstance(error, CorruptRun):
            return error
        where = f"The run at byte {self.run.offset:,} of {self.run.path}"
        return CorruptRun(f"{where} is damaged. {error.message}", position=self.position)


def claims_in(runs: Sequence[Run]) -> list[Run]:
    """The run of claims (see `claims.py`) inside each of these. Raises CorruptRun."""
    classes = ClassTable()
    return [RunBlocks(run, position, classes).claims() for position, run in enumerate(runs)]


def schemas_in(runs: Sequence[Run]) -> list[bytes]:
    """The different schemas that these runs have, in order. Raises CorruptRun."""
    classes = ClassTable()
    schemas = (RunBlocks(run, position, classes).schema() for position, run in enumerate(runs))
    return list(dict.fromkeys(filter(None, schemas)))


def read_index(path: StrPath) -> list[Run]:
    """Every partition's run. Raises CorruptRun."""
    with _reading(path) as file:
        start, partitions = _read_footer(file, path)
        return _read_entries(file, path, start, range(partitions))


def locate(path: StrPath, partition: int) -> Run:
    """One partition's run, without reading the rest of the index. Raises CorruptRun."""
    with _reading(path) as file:
        start, partitions = _read_footer(file, path)
        if not 0 <= partition < partitions:
            raise CorruptRun(f"{path} has no partition {partition}.")
        return _read_entries(file, path, start, range(partition, partition + 1))[0]


@contextmanager
def _reading(path: StrPath, position: int = 0) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb", buffering=0) as file:
            yield file
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            raise  # A fault of this process or machine, not of the run.
        raise CorruptRun(f"Cannot read the run file {path}: {error.strerror}.", position=position) from None


def _size(file: BinaryIO) -> int:
    return file.seek(0, os.SEEK_END)


def _read_footer(file: BinaryIO, path: StrPath) -> tuple[int, int]:
    """Where the index starts, and how many partitions it has."""
    end = file.seek(max(0, _size(file) - _FOOTER.size - _CHECKSUM_SIZE))
    magic, version, partitions, _ = _unpack_checked(
        _FOOTER, file.read(_FOOTER.size + _CHECKSUM_SIZE), 0, path
    )
    start = end - partitions * (_ENTRY.size + _CHECKSUM_SIZE)
    if (magic, version) != (MAGIC, VERSION) or start < 0:
        raise CorruptRun(f"{path} is not a run file of version {VERSION}.")
    return start, partitions


def _read_entries(file: BinaryIO, path: StrPath, start: int, partitions: range) -> list[Run]:
    step = _ENTRY.size + _CHECKSUM_SIZE
    data = os.pread(file.fileno(), len(partitions) * step, start + partitions.start * step)
    runs = [
        Run(path, *_unpack_checked(_ENTRY, data[i * step : (i + 1) * step], p, path))
        for i, p in enumerate(partitions)
    ]
    if any(run.offset + run.length > start for run in runs):
        raise CorruptRun(f"The run file {path} is shorter than its index says.")
    return runs


def _add_checksum(data: bytes, seed: int) -> bytes:
    return data + xxhash.xxh3_64_digest(data, seed)


def _unpack_checked(layout: struct.Struct, stored: bytes, seed: int, path: StrPath) -> tuple[Any, ...]:
    if len(stored) < layout.size or _add_checksum(stored[: layout.size], seed) != stored:
        raise CorruptRun(f"The index of the run file {path} is damaged.")
    return layout.unpack_from(stored)
