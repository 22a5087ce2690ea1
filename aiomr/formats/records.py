"""The Records format, which stores any pairs with their types, like Hadoop's SequenceFile."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO

from aiomr.formats.base import InputFormat, OutputFormat
from aiomr.job import Pair


@dataclass(frozen=True)
class Records(InputFormat, OutputFormat):
    """Reads and writes any pairs with their types. Reading may unpickle, so read only files you trust."""

    splittable = True
    extension = ".records"

    def read(self, file: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        from aiomr.formats.records_file import read_blocks

        return chain.from_iterable(read_blocks(file, start, end))

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        from aiomr.formats.records_file import write_blocks

        # The chain keeps an iterator that has ended from being asked again.
        write_blocks(file, chain(pairs))


def keeping_rows(format: InputFormat) -> InputFormat:
    """If it is Records, a copy that reads what was written as Rows as `(ROWS, part)`."""
    if getattr(format.read, "__func__", None) is not Records.read:
        return format
    from aiomr.formats.records_file import read_blocks

    changed = copy.copy(format)
    vars(changed)["read"] = lambda *piece: chain.from_iterable(read_blocks(*piece, keeps_rows=True))  # type: ignore[misc]
    return changed
