"""Selects the data path's implementation: the compiled modules if all are built, else their Python twins."""

from typing import TYPE_CHECKING

from aiomr.twins import compiled

_MODULES = "_cells _keys _values _totals _columns _records _table _drain _buffer _groups".split()  # noqa: SIM905

if TYPE_CHECKING or not all(compiled(f"aiomr.runs.{name}") for name in _MODULES):
    from aiomr.runs.buffer import Buffer
    from aiomr.runs.cells import TAKES_ARROW, numbered_dicts, to_objects
    from aiomr.runs.columns import Columns
    from aiomr.runs.groups import Groups
    from aiomr.runs.keys import decode_key, encode_key, route
    from aiomr.runs.records import merge_into
    from aiomr.runs.values import decode_value, encode_value
else:
    from aiomr.runs._buffer import Buffer
    from aiomr.runs._cells import TAKES_ARROW, numbered_dicts, to_objects
    from aiomr.runs._columns import Columns
    from aiomr.runs._groups import Groups
    from aiomr.runs._keys import decode_key, encode_key, route
    from aiomr.runs._records import merge_into
    from aiomr.runs._values import decode_value, encode_value

__all__ = [
    "TAKES_ARROW",
    "Buffer",
    "Columns",
    "Groups",
    "decode_key",
    "decode_value",
    "encode_key",
    "encode_value",
    "merge_into",
    "numbered_dicts",
    "route",
    "to_objects",
]
