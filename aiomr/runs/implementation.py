"""Selects the data path's implementation: the compiled modules if all are built, else their Python twins."""

from typing import TYPE_CHECKING

from aiomr.twins import compiled

_MODULES = ("_keys", "_values", "_records", "_table", "_drain", "_buffer", "_groups")

if TYPE_CHECKING or not all(compiled(f"aiomr.runs.{name}") for name in _MODULES):
    from aiomr.runs.buffer import Buffer
    from aiomr.runs.groups import Groups
    from aiomr.runs.keys import decode_key, encode_key, route
    from aiomr.runs.records import merge_into
    from aiomr.runs.values import decode_value, encode_value
else:
    from aiomr.runs._buffer import Buffer
    from aiomr.runs._groups import Groups
    from aiomr.runs._keys import decode_key, encode_key, route
    from aiomr.runs._records import merge_into
    from aiomr.runs._values import decode_value, encode_value

__all__ = [
    "Buffer",
    "Groups",
    "decode_key",
    "decode_value",
    "encode_key",
    "encode_value",
    "merge_into",
    "route",
]
