"""The data path: keys, values, the map-side collector, the run file and the merge.

docs/file-formats.md describes the bytes.
"""

from aiomr.runs.blocks import BLOCK_SIZE, BlockWriter, DataBlock, read_block
from aiomr.runs.claims import refuse_split_keys
from aiomr.runs.classes import ClassTable
from aiomr.runs.collector import Collector
from aiomr.runs.column_names import ROWS, ColumnNames, NamedPair, NamedRows
from aiomr.runs.columns import Buffers
from aiomr.runs.implementation import (
    TAKES_ARROW,
    Columns,
    Groups,
    decode_key,
    decode_value,
    encode_key,
    encode_value,
    numbered_dicts,
    route,
    to_objects,
)
from aiomr.runs.limits import MAX_KEY_DEPTH, MAX_KEY_SIZE, VALUE_FORMAT, Corrupt, CorruptRun
from aiomr.runs.partitioning import Partitioning
from aiomr.runs.runfile import Run, claims_in, locate, read_index, schemas_in

__all__ = [
    "BLOCK_SIZE",
    "MAX_KEY_DEPTH",
    "MAX_KEY_SIZE",
    "ROWS",
    "TAKES_ARROW",
    "VALUE_FORMAT",
    "BlockWriter",
    "Buffers",
    "ClassTable",
    "Collector",
    "ColumnNames",
    "Columns",
    "Corrupt",
    "CorruptRun",
    "DataBlock",
    "Groups",
    "NamedPair",
    "NamedRows",
    "Partitioning",
    "Run",
    "claims_in",
    "decode_key",
    "decode_value",
    "encode_key",
    "encode_value",
    "locate",
    "numbered_dicts",
    "read_block",
    "read_index",
    "refuse_split_keys",
    "route",
    "schemas_in",
    "to_objects",
]
