"""The plain text formats: Lines and TSV."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

from aiomr.errors import DataError
from aiomr.formats.base import place
from aiomr.formats.encoding import TextFormat, decoding_error
from aiomr.formats.streams import BadRecordHandler, bad_record_handler
from aiomr.job import Pair
from aiomr.twins import compiled

if TYPE_CHECKING or not compiled("aiomr.formats._scan"):
    from aiomr.formats.scan import read_fields, read_lines
else:
    from aiomr.formats._scan import read_fields, read_lines

if TYPE_CHECKING or not compiled("aiomr.formats._rows"):
    from aiomr.formats.rows import write_csv, write_json, write_lines, write_tsv
else:
    from aiomr.formats._rows import write_csv, write_json, write_lines, write_tsv

__all__ = ["TSV", "Lines", "read_good_lines", "read_lines", "write_csv", "write_json"]

_HEAD = 4096
_ESCAPES = {"\\t": "\t", "\\n": "\n", "\\r": "\r", "\\\\": "\\"}


class Lines(TextFormat):
    """Reads (byte offset, line without its ending). Writes each value, as it is, on a line."""

    extension = ".txt"

    def read(self, file: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        skip = bad_record_handler(file)
        file, end, encoding, errors = self._source(file, end)
        return read_good_lines(file, start, end, encoding, errors, skip)

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        file, errors = self._sink(file)
        write_lines(file, pairs, errors)


@dataclass(frozen=True, kw_only=True, repr=False)
class TSV(TextFormat):
    """Reads (first field, rest of the line). Writes the key's fields, then the value's."""

    unescape: bool = False

    extension = ".tsv"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_flags("unescape")

    def read(self, file: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        skip = bad_record_handler(file)
        file, end, encoding, errors = self._source(file, end)
        _refuse_other_delimiter(file)
        if skip:
            lines = read_good_lines(file, start, end, encoding, errors, skip)
            pairs: Iterator[Pair] = (line.partition("\t")[::2] for _, line in lines if line)
        else:
            pairs = read_fields(file, start, end, encoding, errors)
        return ((_unescape(key), _unescape(rest)) for key, rest in pairs) if self.unescape else pairs

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        file, errors = self._sink(file)
        write_tsv(file, pairs, errors)


def read_good_lines(
    file: BinaryIO, start: int, end: int, encoding: str, errors: str, skip: BadRecordHandler | None
) -> Iterator[tuple[int, str]]:
    """Like `read_lines`, but a line that cannot be decoded goes to `skip`, if there is one."""
    if skip is None or errors != "strict":
        return read_lines(file, start, end, encoding, errors)

    def decodable() -> Iterator[tuple[int, str]]:
        for offset, line in read_lines(file, start, end, encoding, "surrogateescape"):
            if line.isascii() or not (error := decoding_error(file, offset, line, encoding)):
                yield offset, line
            else:
                skip(offset, error, line.encode(encoding, "surrogateescape"))

    return decodable()


def _refuse_other_delimiter(file: BinaryIO) -> None:
    """Lines with no tab are one-field rows, unless they are all divided alike by something else."""
    file.seek(0)
    head = file.read(_HEAD)
    if b"\t" in head:
        return
    lines = [line for line in head.splitlines()[: -1 if len(head) == _HEAD else None] if line]
    for delimiter in ";|,":
        counts = {re.sub(rb'"[^"]*"', b"", line).count(delimiter.encode()) for line in lines}
        if len(lines) > 1 and len(counts) == 1 and counts != {0}:
            raise DataError(
                f"{place(file, 0)}: fields are separated by {delimiter!r}, not by tabs: {lines[0]!r:.80}.",
                "Read it with CSV(), or with Lines() if each line is one field.",
            )


def _unescape(text: str) -> str:
    return re.sub(r"\\[tnr\\]", lambda escape: _ESCAPES[escape[0]], text) if "\\" in text else text
