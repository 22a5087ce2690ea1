"""Bytes to records and back, and the splits that map tasks read."""

from aiomr.formats.base import InputFormat, OutputFormat
from aiomr.formats.binary import FixedRecords, WholeFiles
from aiomr.formats.csv import CSV
from aiomr.formats.jsonlines import JSONLines
from aiomr.formats.parquet import Parquet
from aiomr.formats.record_reader import keys_are_offsets, read_records, reads_every_byte, with_encoding
from aiomr.formats.records import Records
from aiomr.formats.splits import Piece, default_reducers, plan_splits
from aiomr.formats.text import TSV, Lines

__all__ = [
    "CSV",
    "TSV",
    "FixedRecords",
    "InputFormat",
    "JSONLines",
    "Lines",
    "OutputFormat",
    "Parquet",
    "Piece",
    "Records",
    "WholeFiles",
    "default_reducers",
    "keys_are_offsets",
    "plan_splits",
    "read_records",
    "reads_every_byte",
    "with_encoding",
]
