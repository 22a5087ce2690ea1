"""Whole inputs and results as Arrow tables."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from aiomr.errors import DataError
from aiomr.formats import InputFormat, OutputFormat
from aiomr.formats.arrow.builder import TableBuilder, whole_table
from aiomr.formats.arrow.input_types import encode_types, fields_of, hints_of
from aiomr.formats.base import derives_from, is_built_in
from aiomr.formats.compression import compression
from aiomr.formats.parquet_reader import first_rows, whole_file
from aiomr.formats.record_reader import is_plain_parquet
from aiomr.formats.records import keeping_rows
from aiomr.formats.streams import renamed
from aiomr.formats.table_reader import FOLDER_TYPES, builder_for, with_folder
from aiomr.job import Pair
from aiomr.storage import File, StorageContext, open_file
from aiomr.tasks.file_records import read_files

_FILES_FOR_TYPES = 4  # of each input


def input_types(files: Sequence[File], format: InputFormat, storage: StorageContext) -> bytes:
    """The types of an input's columns, if it has any, judged by a few files from across it."""
    if not derives_from(format, "Parquet"):
        return bytes(getattr(format, "input_types", b"")) if derives_from(format, "FrameCopy") else b""
    fields = []
    for file in files[:: max(1, -(-len(files) // _FILES_FOR_TYPES))]:
        with suppress(DataError), open_file(file, storage) as raw:  # whoever reads its rows reports it
            stream = renamed(raw, file.name)
            if not compression(file.name) or is_plain_parquet(format, stream):
                fields += fields_of(first_rows(stream))
        fields += [
            pa.field(c.name, FOLDER_TYPES[c.type]) for c in file.folder_columns if c.type in FOLDER_TYPES
        ]
    wanted = getattr(format, "columns", None)
    return encode_types(field for field in fields if not wanted or field.name in wanted)


def pairs_table(pairs: Iterable[Pair], format: OutputFormat | None = None, types: bytes = b"") -> Any:
    """Columns are named and typed as Parquet output with the options of `format` would have them."""
    options = vars(format) if derives_from(format, "Parquet", "CSV", "JSONLines") else {}
    hints = hints_of(types)
    builder = TableBuilder(options.get("keys", True), options.get("columns"), options.get("types"), hints)
    return whole_table(pairs, builder, hints)


def files_table(files: Sequence[File], format: InputFormat, storage: StorageContext) -> Any:
    """With the columns that `map_table` would see."""
    if is_built_in(format, "Parquet") and (table := _parquet_table(files, format, storage)) is not None:
        return table
    types = input_types(files, format, storage)
    pairs = read_files(files, keeping_rows(format), storage)
    return whole_table(pairs, builder_for(format, types), hints_of(types))


def to_pandas(table: Any) -> Any:
    """Ints with nulls stay ints, where pandas would make floats of them and round the large ones."""
    import pandas

    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and pa.types.is_integer(column.type):
            dtype = pandas.api.types.pandas_dtype(str(column.type).replace("u", "U").replace("int", "Int"))
            frame[name] = column.to_pandas(types_mapper={column.type: dtype}.get)
    return frame


def _parquet_table(files: Sequence[File], format: Any, storage: StorageContext) -> Any:
    """The files as pyarrow reads them, with no Python object for a row. None unless that is exact."""
    tables: list[Any] = []
    for file in files:
        with open_file(file, storage) as raw:
            table = None if compression(file.name) else whole_file(renamed(raw, file.name), format.columns)
        if table is None:
            return None
        table = with_folder(table, [] if format.columns else file.folder_columns)
        if tables and table.schema != tables[0].schema:
            return None
        tables.append(table)
    return pa.concat_tables(tables) if tables else None
