"""The Arrow types of a job's input columns, which output columns of the same names keep where they can."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from aiomr.formats.arrow.shapes import MAX_CATEGORIES
from aiomr.formats.arrow.tables import CATEGORIES


def hints_of(input_types: bytes) -> dict[str, Any]:
    """The fields by name."""
    schema = pa.ipc.read_schema(pa.py_buffer(input_types)) if input_types else []
    return {field.name: field for field in schema}


def encode_types(fields: Iterable[Any]) -> bytes:
    """Of several fields with one name, the first counts that is not all nulls."""
    chosen: dict[str, Any] = {}
    for field in fields:
        if field.name not in chosen or pa.types.is_null(chosen[field.name].type):
            chosen[field.name] = field
    return bytes(pa.schema(chosen.values()).serialize()) if chosen else b""


def fields_of(table: Any) -> list[Any]:
    """The table's fields, with the order of the categories of those that have one."""
    fields = []
    for field, column in zip(table.schema, table.columns, strict=True):
        if getattr(field.type, "ordered", False) and column.num_chunks:
            categories = column.chunk(0).dictionary.to_pylist()
            if len(categories) <= MAX_CATEGORIES and {str}.issuperset(map(type, categories)):
                field = field.with_metadata({CATEGORIES: json.dumps(categories)})
        fields.append(field)
    return fields
