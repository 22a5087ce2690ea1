"""Reads whole files as pairs."""

from collections.abc import Iterable, Iterator

from aiomr.formats import InputFormat, read_records
from aiomr.job import Pair
from aiomr.storage import File, open_file
from aiomr.storage.context import DEFAULT_STORAGE, StorageContext


def read_files(
    files: Iterable[File], format: InputFormat, storage: StorageContext = DEFAULT_STORAGE
) -> Iterator[Pair]:
    for file in files:
        with open_file(file, storage) as raw:
            yield from read_records(format, raw, file.name, file.size, 0, file.size, file.folder_columns)
