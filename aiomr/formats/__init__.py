"""Bytes to records and back, and the splits that map tasks read."""

from importlib import import_module
from typing import TYPE_CHECKING

from aiomr.formats.base import InputFormat, OutputFormat
from aiomr.formats.record_reader import keys_are_offsets, read_records, reads_every_byte, with_encoding
from aiomr.formats.records import Records
from aiomr.formats.splits import Piece, default_reducers, plan_splits
from aiomr.formats.text import TSV, Lines

if TYPE_CHECKING:
    from aiomr.formats.arrow.rows import Rows
    from aiomr.formats.binary import FixedRecords, WholeFiles
    from aiomr.formats.csv import CSV
    from aiomr.formats.dataset import Dataset
    from aiomr.formats.jsonlines import JSONLines
    from aiomr.formats.parquet import Parquet
else:
    # Imported on first use, to keep start-up fast.
    _LAZY_MODULES = {
        "CSV": "csv",
        "Dataset": "dataset",
        "FixedRecords": "binary",
        "JSONLines": "jsonlines",
        "Parquet": "parquet",
        "Rows": "arrow.rows",
        "WholeFiles": "binary",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


__all__ = [
    "CSV",
    "TSV",
    "Dataset",
    "FixedRecords",
    "InputFormat",
    "JSONLines",
    "Lines",
    "OutputFormat",
    "Parquet",
    "Piece",
    "Records",
    "Rows",
    "WholeFiles",
    "default_reducers",
    "keys_are_offsets",
    "plan_splits",
    "read_records",
    "reads_every_byte",
    "with_encoding",
]
