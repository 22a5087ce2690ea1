"""A bounded sample of a job's inputs, held in memory. The same inputs give the same sample."""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar

from msgspec import structs

from aiomr.client.result import Result
from aiomr.errors import AiomrError, JobFailed, UsageError
from aiomr.formats import InputFormat, Records, read_records
from aiomr.formats.compression import compression, decompressed
from aiomr.formats.encoding import TextFormat
from aiomr.formats.record_reader import can_split
from aiomr.formats.streams import renamed
from aiomr.job import Job, Pair
from aiomr.runs import ClassTable, decode_value, encode_value
from aiomr.storage import File, StorageContext, is_stream, open_file
from aiomr.submit.inputs import InputResolver, ResolvedInput, column_types
from aiomr.submit.temp_dirs import LocalTempDir
from aiomr.submit.validate import require_count
from aiomr.tasks.failures import describe
from aiomr.tasks.hook_results import as_pair
from aiomr.tasks.hooks import hooks_of
from aiomr.tasks.inputs import Input, is_frame, latest_storage
from aiomr.units import KiB, MiB, plural

if TYPE_CHECKING:
    from aiomr.checker.table_sampler import TableSampler

T = TypeVar("T")

DEFAULT_RECORDS = 2000
BYTES_PER_RECORD = KiB  # on average; a sample of larger records has fewer

_MAX_FILES = 64  # the most files sampled from one input, and the most inputs of one kind
_MIN_RECORDS = 3  # however large they are
_WINDOWS = 4  # regions sampled in each file, since the start of a sorted file may hold a single key
_MAX_OFFSET = 256 * MiB  # finding where a CSV row starts can take reading all that lies before it
_HEAD_BYTES = 8 * MiB  # bytes read from an input that can only be read from its start
_MAX_FILES_NAMED = 5  # in the sample's description


class _SampleFile(Records):
    _ignores_ending = True  # it goes by the name of the original, which may be compressed


class Origin(NamedTuple):
    file: str
    input_name: str | None
    row_types: bytes | None  # for `map_table`, whose records are the rows of its tables

    def format(self) -> InputFormat:
        format = _SampleFile()
        vars(format)["_row_types"] = self.row_types
        return format


class SampleRecord(NamedTuple):
    origin: Origin
    encoded: bytes  # so that each run gets a copy of its own


@dataclass
class Sample:
    records: list[SampleRecord]
    classes: ClassTable
    description: str
    input_types: bytes = b""

    def pairs(self, records: Iterable[SampleRecord]) -> Iterator[Pair]:
        return (decode_value(record.encoded, self.classes) for record in records)


@dataclass
class _Quota:
    records: float
    size: float

    def share(self, parts: int) -> "_Quota":
        return _Quota(self.records / parts, self.size / parts)

    def spend(self, taken: list[bytes]) -> None:
        self.records -= len(taken)
        self.size -= sum(map(len, taken))


class _FileSample(NamedTuple):
    encoded: list[bytes]
    is_complete: bool


@dataclass
class Sampler:
    records: int = DEFAULT_RECORDS
    encoding: str | None = None
    errors: str | None = None
    already_sampled: set[str] = field(default_factory=set)  # URLs of earlier jobs' results, to read whole
    streams: dict[str, bytes] = field(default_factory=dict)  # the start of each, for a workflow's later jobs
    storage: StorageContext = field(default_factory=latest_storage)
    _classes: ClassTable = field(default_factory=ClassTable)
    _tables: "TableSampler | None" = None  # if the job that is being sampled has `map_table`

    def __post_init__(self) -> None:
        require_count(self.records, "The number of records to sample")

    def sample(self, job: Job, inputs: Any) -> Sample:
        with closing(LocalTempDir()) as scratch:
            resolved_inputs = _HeadResolver(scratch.path, self).resolve_job_inputs(job, inputs)
            hooks, self._tables = hooks_of(job), None
            types = column_types(resolved_inputs, self.storage) if hooks.uses_tables else b""
            if hooks.map == "map_table":
                from aiomr.checker.table_sampler import TableSampler

                self._tables = TableSampler(types)
            selected = _select_inputs(resolved_inputs)
            quota = _Quota(self.records, self.records * BYTES_PER_RECORD)
            taken = {}
            for turn, index in enumerate(_smallest_first(selected, lambda resolved: _size(resolved.files))):
                min_records = -(-_MIN_RECORDS // len(selected))
                taken[index] = self._sample_input(
                    selected[index], quota.share(len(selected) - turn), min_records
                )
                if not self._is_already_sampled(selected[index]):
                    quota.spend([data for _, part in taken[index] for data in part.encoded])
        parts = [(file, selected[index].name, part) for index in sorted(taken) for file, part in taken[index]]
        records: list[SampleRecord] = []
        for file, name, part in parts:
            origin = Origin(file.name, name, self._tables.row_types(file) if self._tables else None)
            records += (SampleRecord(origin, data) for data in part.encoded)
        unread = sum(file.size > 0 for resolved in resolved_inputs for file in resolved.files) - len(parts)
        return Sample(
            records, self._classes, _describe([(file, part) for file, _, part in parts], unread), types
        )

    def _is_already_sampled(self, resolved: ResolvedInput) -> bool:
        return all(file.url in self.already_sampled for file in resolved.files)

    def _sample_input(
        self, resolved: ResolvedInput, quota: _Quota, min_records: int
    ) -> list[tuple[File, _FileSample]]:
        """Small files are sampled first, so that their unused quota goes to the large ones."""
        files = [file for file in resolved.files if file.size]
        if self._is_already_sampled(resolved):
            quota = _Quota(float("inf"), float("inf"))
        else:
            files = _spread(files)
        taken: dict[int, _FileSample] = {}
        count = 0
        for turn, index in enumerate(_smallest_first(files, lambda file: file.size)):
            if quota.size <= 0 and count >= min_records:
                break
            remaining = len(files) - turn
            needed = max(1, (min_records - count) // remaining)
            taken[index] = self._sample_file(files[index], resolved.format, quota.share(remaining), needed)
            quota.spend(taken[index].encoded)
            count += len(taken[index].encoded)
        return [(files[index], taken[index]) for index in sorted(taken)]

    def _sample_file(self, file: File, format: InputFormat, quota: _Quota, min_records: int) -> _FileSample:
        def take(start: int, end: int, quota: _Quota, min_records: int) -> _FileSample:
            with open_file(file, self.storage) as raw:
                read = partial(
                    read_records,
                    file=raw,
                    name=file.name,
                    size=file.size,
                    start=start,
                    end=end,
                    folder_columns=file.folder_columns,
                )
                return self._take(self._records(read, format, file), quota, min_records)

        try:
            if _would_be_spooled(format, file):
                with open_file(file, self.storage) as raw:
                    return self._sample_compressed(raw, file, format, quota, min_records)
            head = take(0, file.size, quota, min_records)
            if head.is_complete or not can_split(format, file.name) or len(head.encoded) < 2 * _WINDOWS:
                return head
            limit = min(file.size, _MAX_OFFSET)
            edges = [limit * place // _WINDOWS for place in range(_WINDOWS + 1)]
            later = [
                data
                for start, end in pairwise(edges[1:])
                for data in take(start, end, quota.share(_WINDOWS), 1).encoded
            ]
            quota.spend(later)
            return _FileSample(take(0, edges[1], quota, 1).encoded + later, False)
        except Exception as error:
            if isinstance(error, AiomrError):
                raise
            raise JobFailed(describe(error, f"Reading {file.name} failed", None).message) from error

    def _sample_compressed(
        self, raw: BinaryIO, file: File, format: InputFormat, quota: _Quota, min_records: int
    ) -> _FileSample:
        """Read the file's start as a split, and as many bytes again so that its last record is whole."""
        name, room = file.name, _HEAD_BYTES + 2 * int(min(quota.size, _MAX_OFFSET))
        head = decompressed(renamed(raw, name), compression(name) or "").read(room)
        end = len(head) if len(head) < room else room // 2
        records = self._records(lambda own: own.read(renamed(io.BytesIO(head), name), 0, end), format, file)
        taken = self._take(records, quota, min_records)
        return _FileSample(taken.encoded, taken.is_complete and end == len(head))

    def _records(
        self, read: Callable[[InputFormat], Iterable[Pair]], format: InputFormat, file: File
    ) -> Iterable[Pair]:
        return self._tables.rows(read, format, file) if self._tables else read(format)

    def _take(self, records: Iterable[Pair], quota: _Quota, min_records: int) -> _FileSample:
        taken: list[bytes] = []
        size = 0
        for record in records:
            if len(taken) >= min_records and (len(taken) + 1 > quota.records or size >= quota.size):
                return _FileSample(taken, False)
            taken.append(encode_value(as_pair(record, "The input format"), self._classes))
            size += len(taken[-1])
        return _FileSample(taken, True)


class _HeadResolver(InputResolver):
    """Copies only the start of a pipe of text, or of pairs in memory. Either may be endless."""

    def __init__(self, directory: Path, sampler: Sampler) -> None:
        super().__init__(directory, sampler.storage, sampler.encoding, sampler.errors)
        self._copies = directory
        self._sampler = sampler

    def resolve(self, input: Input, default: InputFormat, base: Path | None = None) -> ResolvedInput:
        path, format = input.path, input.format or default
        if not isinstance(path, str | os.PathLike | Result) and not is_frame(path):
            pairs = islice(path.items() if isinstance(path, Mapping) else path, 50 * self._sampler.records)
            return super().resolve(Input(pairs, name=input.name), default)
        is_text = isinstance(format, TextFormat)
        if not (is_text and isinstance(path, str) and is_stream(path) and not compression(path)):
            return super().resolve(input, default, base)
        copy = self._copies / os.urandom(6).hex()
        copy.write_bytes(self._head(path))
        resolved = super().resolve(Input(copy, format, input.name), default)
        return resolved._replace(files=[structs.replace(file, name=path) for file in resolved.files])

    def _head(self, name: str) -> bytes:
        streams = self._sampler.streams
        if name not in streams:
            try:
                with open(os.dup(0) if name == "-" else name, "rb") as pipe:
                    head = pipe.read(_HEAD_BYTES + 4 * BYTES_PER_RECORD * self._sampler.records)
                    streams[name] = head + pipe.readline(_HEAD_BYTES)
            except OSError as error:
                raise UsageError(f"Cannot read the input {name}: {error.strerror}.") from None
        return streams[name]


def _would_be_spooled(format: InputFormat, file: File) -> bool:
    """For a user's own format, the engine decompresses the whole file before the first record."""
    is_custom = not type(format).__module__.startswith("aiomr.formats")
    return is_custom and format.splittable and compression(file.name) is not None


def _select_inputs(resolved_inputs: list[ResolvedInput]) -> list[ResolvedInput]:
    """The inputs to sample: all of them, unless a shell has expanded one glob into very many."""
    kinds = defaultdict(list)
    for index, resolved in enumerate(resolved_inputs):
        extensions = frozenset(os.path.splitext(file.name)[1].strip("0123456789") for file in resolved.files)
        kinds[resolved.name, repr(resolved.format), extensions].append(index)
    return [
        resolved_inputs[index]
        for index in sorted(index for kind in kinds.values() for index in _spread(kind))
    ]


def _spread(items: list[T]) -> list[T]:
    if len(items) <= _MAX_FILES:
        return items
    return [items[n * (len(items) - 1) // (_MAX_FILES - 1)] for n in range(_MAX_FILES)]


def _smallest_first(items: Sequence[T], size: Callable[[T], int]) -> list[int]:
    return sorted(range(len(items)), key=lambda index: size(items[index]))


def _size(files: list[File]) -> int:
    return sum(file.size for file in files)


def _describe(parts: list[tuple[File, _FileSample]], unread: int) -> str:
    count = plural(sum(len(part.encoded) for _, part in parts), "record")
    if not parts:
        return count
    if len(parts) > _MAX_FILES_NAMED or unread:
        is_complete = not unread and all(part.is_complete for _, part in parts)
        files = f"{len(parts):,} of {len(parts) + unread:,} files" if unread else plural(len(parts), "file")
        return f"{count} ({'all of' if is_complete else 'from'} {files})"
    files = ", ".join(
        f"all of {file.name}" if part.is_complete else f"{len(part.encoded):,} from {file.name}"
        for file, part in parts
    )
    return f"{count} ({files})"
