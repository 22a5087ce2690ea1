"""The cache's folder of entries, each of which is one finished task. docs/file-formats.md has the bytes."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import msgspec
import xxhash

from aiomr.errors import AiomrError
from aiomr.protocol.model import Report
from aiomr.storage import File, StorageContext
from aiomr.storage.backend import join
from aiomr.units import MiB

FORMAT = 1
ENTRY_SUFFIX = ".task"
UNUSABLE = OSError, AiomrError  # what using the cache may raise, none of which fails a job

_MAGIC = b"aiomrCCH"
_FOOTER = struct.Struct("<8sIQ16s")  # magic, format, and the length and checksum of the record before it


class BadEntry(AiomrError):
    """It is missing, damaged or in another format."""


class TaskRecord(msgspec.Struct, frozen=True):
    """The end of an entry. Before it come the run file, and the parts that the report lists."""

    name: str
    written: float  # seconds since 1970
    report: Report
    runs: tuple[int, str] | None  # the run file's size and checksum
    index: int | None  # the task's number, if its code asked for that
    map_digest: str  # what a reducer read
    has_every_output: bool  # if only as a placeholder

    def suits(self, index: int, is_first_writer: bool, map_digest: str, skip_bad_records: int) -> bool:
        return (
            self.index in (None, index)
            and self.map_digest == map_digest
            and (self.has_every_output or not is_first_writer)
            and self.report.stats.get("skipped_records", 0) <= skip_bad_records
        )


def entry_name(code: str, key: str) -> str:
    return xxhash.xxh3_128_hexdigest(f"{code}{key}".encode()) + ENTRY_SUFFIX


class CacheFolder:
    """The files of the jobs of one name. There is no lock, so any may vanish or be replaced at any time."""

    def __init__(self, cache: str, folder: str, storage: StorageContext) -> None:
        self.url = join(cache, folder)
        self.backend = storage.backend_for(cache)

    def find(self, name: str) -> File | None:
        entry = self.backend.stat(join(self.url, name))
        return entry.as_file() if entry and entry.kind == "file" else None

    @contextmanager
    def reading(self, name: str) -> Iterator[tuple[bytes, BinaryIO]]:
        """A file's checked record, and the file at its start."""
        found = self.find(name)
        if found is None or found.size < _FOOTER.size:
            raise BadEntry(f"{name} is missing or cut short.")
        with self.backend.open(found) as file:
            end = file.seek(found.size - _FOOTER.size)
            magic, format, length, checksum = _FOOTER.unpack(file.read(_FOOTER.size).ljust(_FOOTER.size))
            if (magic, format) != (_MAGIC, FORMAT) or length > end:
                raise BadEntry(f"{name} is not in format {FORMAT}.")
            file.seek(end - length)
            if xxhash.xxh3_128_digest(record := file.read(length)) != checksum:
                raise BadEntry(f"{name} is damaged.")
            file.seek(0)
            yield record, file

    def write(self, name: str, fill: Callable[[BinaryIO], msgspec.Struct]) -> None:
        """`fill` writes any data, and returns the record."""
        with self.backend.replace(join(self.url, name)) as file:
            record = msgspec.msgpack.encode(fill(file))
            file.write(record + _FOOTER.pack(_MAGIC, FORMAT, len(record), xxhash.xxh3_128_digest(record)))

    @contextmanager
    def reading_entry(self, name: str) -> Iterator[tuple[TaskRecord, BinaryIO]]:
        with self.reading(name) as (encoded, file):
            try:
                record = msgspec.msgpack.decode(encoded, type=TaskRecord)
            except msgspec.DecodeError:
                raise BadEntry(f"{name} is not an entry.") from None
            if record.name != name:
                raise BadEntry(f"{name} has been renamed.")
            yield record, file

    def record(self, name: str) -> TaskRecord | None:
        try:
            with self.reading_entry(name) as (record, _):
                return record
        except UNUSABLE:
            return None


def copy_bytes(source: BinaryIO, size: int, write: Callable[[bytes], object]) -> str:
    """Pass on exactly `size` bytes, and return their checksum."""
    checksum = xxhash.xxh3_128()
    while size:
        if not (data := source.read(min(size, MiB))):
            raise BadEntry("A file is cut short.")
        checksum.update(data)
        write(data)
        size -= len(data)
    return checksum.hexdigest()
