"""Write pairs as rows of UTF-8 text. The twin of `_rows.pyx`. Each write holds whole rows."""

from collections.abc import Iterable
from typing import BinaryIO

from aiomr.formats.fields import line, tsv_field
from aiomr.formats.values import flatten
from aiomr.job import Pair


def write_tsv(file: BinaryIO, pairs: Iterable[Pair], errors: str) -> None:
    for key, value in pairs:
        file.write(b"\t".join(tsv_field(field, errors) for field in flatten(key) + flatten(value)) + b"\n")


def write_lines(file: BinaryIO, pairs: Iterable[Pair], errors: str) -> None:
    for _, value in pairs:
        file.write(line(value, errors) + b"\n")
