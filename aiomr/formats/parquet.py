"""The Parquet format. Its reader and writer import pyarrow, and so are loaded only when they are used."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from aiomr.errors import UsageError
from aiomr.formats.base import InputFormat, OutputFormat, describe_options, require_pyarrow
from aiomr.formats.tables import check_columns
from aiomr.job import Pair

CODECS = "snappy", "gzip", "zstd", "brotli", "lz4", "none"


@dataclass(frozen=True, kw_only=True, repr=False)
class Parquet(InputFormat, OutputFormat):
    """Reads (row number, dict), split by row group. Writes a row a pair.

    `columns` picks the columns to read, or names those of the output's values. `keys=False` writes values
    alone. `types` maps output columns to pyarrow types; the rest get the narrowest that holds their values.
    """

    columns: Sequence[str] | None = None
    keys: bool = True
    types: dict[str, Any] | None = None

    splittable = True
    extension = ".parquet"
    __repr__ = describe_options

    def __post_init__(self) -> None:
        require_pyarrow("Parquet")
        object.__setattr__(self, "columns", check_columns(self.columns))
        if not isinstance(self.keys, bool):
            raise UsageError(f"In {self!r}, keys must be True or False.")
        if self.types is not None:
            import pyarrow as pa

            if not isinstance(self.types, dict) or not all(
                isinstance(t, pa.DataType) for t in self.types.values()
            ):
                raise UsageError(
                    f"{self.types!r:.80} cannot be the types.", 'Give {"name": pyarrow.int64()}.'
                )

    def read(self, file: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        from aiomr.formats.parquet_reader import read_rows

        return read_rows(file, start, end, self.columns)

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        from aiomr.formats.parquet_writer import ParquetPartWriter

        ParquetPartWriter(self).write_whole(file, iter(pairs))
