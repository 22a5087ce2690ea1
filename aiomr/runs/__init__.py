"""The data path: keys, values, the map-side collector, the run file and the merge.

docs/file-formats.md describes the bytes.
"""

from aiomr.runs.blocks import BLOCK_SIZE, BlockWriter, DataBlock, read_block
from aiomr.runs.claims import refuse_split_keys
from aiomr.runs.classes import ClassTable
from aiomr.runs.collector import Collected, Collector
from aiomr.runs.implementation import Groups, decode_key, decode_value, encode_key, encode_value, route
from aiomr.runs.limits import MAX_KEY_DEPTH, MAX_KEY_SIZE, MAX_VALUE_SIZE, VALUE_FORMAT, Corrupt, CorruptRun
from aiomr.runs.partitioning import Partitioning
from aiomr.runs.runfile import Run, claims_in, locate, read_index

__all__ = [
    "BLOCK_SIZE",
    "MAX_KEY_DEPTH",
    "MAX_KEY_SIZE",
    "MAX_VALUE_SIZE",
    "VALUE_FORMAT",
    "BlockWriter",
    "ClassTable",
    "Collected",
    "Collector",
    "Corrupt",
    "CorruptRun",
    "DataBlock",
    "Groups",
    "Partitioning",
    "Run",
    "claims_in",
    "decode_key",
    "decode_value",
    "encode_key",
    "encode_value",
    "locate",
    "read_block",
    "read_index",
    "refuse_split_keys",
    "route",
]
