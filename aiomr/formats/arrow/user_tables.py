"""The Arrow tables in what a user gives as a table: a frame, any Arrow stream, or a dict of columns."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import pyarrow as pa

from aiomr.errors import DataError
from aiomr.formats.arrow.builder import array_of
from aiomr.formats.arrow.input_types import fields_of
from aiomr.formats.arrow.named_rows import NamedTable
from aiomr.formats.arrow.tables import naming_column, rewording
from aiomr.formats.tables import repeated
from aiomr.runs import ColumnNames

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # of a pandas frame that has been filtered or sorted
_ARRAY_HINT = "Give it values of one type, or yield them as plain pairs."


def tables_in(data: Any) -> tuple[Any, Iterable[Any]]:
    """The schema and the tables, for `Rows`. A stream is read only as they are taken."""
    if isinstance(data, Mapping):
        data = _table_of_columns(data)
    if isinstance(data, pa.Table):
        schema, tables = data.schema, [data]
    elif hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        try:
            reader = open_stream(data)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            problem = "; ".join(map(str, error.args))
            raise DataError(f"Rows cannot take this {type(data).__name__}: {problem}.", _ARRAY_HINT) from None
        schema, tables = reader.schema, (pa.Table.from_batches([batch]) for batch in reader)  # type: ignore[assignment]
    else:
        raise DataError(
            f"Rows cannot take the {type(data).__name__} {data!r:.80}.",
            'Give an Arrow table, a frame, or a dict of columns such as {"word": words, "n": 1}.',
        )
    if (twice := repeated(schema.names)) is not None:
        raise DataError(f"Rows cannot take two columns named {twice!r}.", "Rename one.")
    return pa.schema(own_fields(schema)), tables


def named_tables(names: ColumnNames, declared: Any, tables: Iterable[Any]) -> Iterator[NamedTable]:
    """At least one, so that even a stream with no rows gives its columns."""
    declared = pa.schema([declared.field(name) for name in names.columns])
    schema, is_empty = pa.schema(map(without_views, declared)), True
    has_order = any(getattr(kind, "ordered", False) for kind in declared.types)
    for table in tables:
        table, is_empty = table.select(names.columns), False
        if table.schema.metadata and table.num_columns:
            table = table.replace_schema_metadata()
        if table.schema != schema:
            batches = (as_schema(batch, schema) for batch in table.to_batches())
            table = pa.Table.from_batches(batches, schema)
        yield NamedTable(names, table, pa.schema(fields_of(table)) if has_order else declared)
    if is_empty:
        yield NamedTable(names, pa.Table.from_batches([], schema), declared)


def _table_of_columns(columns: Mapping[Any, Any]) -> Any:
    arrays, scalars = {}, {}
    with rewording("Rows cannot take", _ARRAY_HINT):
        for name, column in columns.items():
            if not isinstance(name, str):
                raise DataError(f"{name!r:.80} cannot name a column of Rows.", "Use a str.")
            with naming_column(name):
                if (array := _array(name, column)) is not None:
                    arrays[name] = array
                else:
                    scalars[name] = column if isinstance(column, pa.Scalar) else array_of(name, [column])[0]
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns of Rows differ in length: {lengths!r:.400}.", "Give them one length.")
    rows = next(iter(lengths.values()), 1)
    ordered = [arrays[name] if name in arrays else pa.repeat(scalars[name], rows) for name in columns]
    return pa.Table.from_arrays(ordered, list(columns))


def _array(name: str, column: Any) -> Any:
    """None for a scalar."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "__arrow_c_stream__"):
        return pa.chunked_array(column)
    is_of_pandas = type(column).__module__.startswith("pandas") and hasattr(column, "dtype")
    if hasattr(column, "__arrow_c_array__") or (is_of_pandas and isinstance(column, Iterable)):
        return pa.array(column)
    if (numpy := sys.modules.get("numpy")) and isinstance(column, numpy.ndarray | numpy.generic):
        return _numpy_array(name, column) if column.ndim else None
    if isinstance(column, str | bytes | bytearray | Mapping | pa.Scalar) or not isinstance(column, Iterable):
        return None
    if isinstance(column, Set) and not hasattr(column, "mapping"):
        raise TypeError("a set has no order")
    return array_of(name, column)


def _numpy_array(name: str, column: Any) -> Any:
    """Each further dimension makes lists of a fixed size, as for embeddings."""
    if column.ndim == 1:
        return array_of(name, column) if column.dtype.kind in "OS" else pa.array(column)
    if not column.shape[1]:
        return array_of(name, [[]] * len(column))
    items = _numpy_array(name, column.reshape(len(column) * column.shape[1], *column.shape[2:]))
    return pa.FixedSizeListArray.from_arrays(items, column.shape[1])


def open_stream(frame: Any) -> Any:
    """pandas leaves out an index of evenly spaced ints, even if it has a name."""
    index: Any = getattr(frame, "index", None)
    if type(index).__name__ == "RangeIndex" and index.name is not None:
        frame = pa.Table.from_pandas(frame, preserve_index=True)
    return pa.RecordBatchReader.from_stream(frame)


def own_fields(schema: Any) -> list[Any]:
    return [field for field in schema if not _UNNAMED_INDEX.fullmatch(field.name)]


def as_schema(batch: Any, schema: Any) -> Any:
    """`schema` has the fields that `without_views` made of the batch's."""
    if batch.schema == schema:
        return batch
    return pa.record_batch(list(map(_as_type, batch.columns, schema.types)), schema=schema)


def _as_type(column: Any, kind: Any) -> Any:
    if pa.types.is_dictionary(column.type) and not pa.types.is_dictionary(kind):
        return column.dictionary_decode()
    return column if column.type == kind else column.cast(kind)


def without_views(field: Any) -> Any:
    """A slice of a view would be copied with all of the buffers behind it."""
    kind = field.type
    if kind in (pa.string_view(), pa.binary_view()):
        kind = pa.large_string() if kind == pa.string_view() else pa.large_binary()
    elif pa.types.is_dictionary(kind) and isinstance(kind.value_type, pa.BaseExtensionType):
        kind = kind.value_type  # as from pandas.cut, which Arrow could not read back
    elif pa.types.is_dictionary(kind):
        kind = pa.dictionary(kind.index_type, without_views(pa.field("", kind.value_type)).type, kind.ordered)
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(without_views, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(without_views(kind.key_field), without_views(kind.item_field))
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(without_views(kind.value_field))
    elif pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = pa.list_(without_views(kind.value_field), getattr(kind, "list_size", -1))
    return field.with_type(kind)
