"""A table's schema, which widens to hold all the rows so far, and its columns in the types of that schema."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import types

from aiomr.errors import DataError
from aiomr.formats.arrow.array_shapes import BINARY, FLOATS, TEXT, shape_of_array
from aiomr.formats.arrow.column_types import field_for, type_for
from aiomr.formats.arrow.from_python import from_python
from aiomr.formats.arrow.shapes import NULLS, Misfit, Shape, field_names, inner_hints, merged, shape_of
from aiomr.formats.arrow.to_python import to_python
from aiomr.formats.tables import RowLayout

CATEGORIES = b"aiomr.categories"  # in a field's metadata: the values of an ordered dictionary, as JSON

Column = Any  # an Arrow array, or a list of plain values


class UnfitColumn(DataError):
    """`reason` names the column, and says why no type holds its values."""

    reason = ""


class TableShape(msgspec.Struct, frozen=True):
    """The shapes of a table's columns. With no rows, they are only a guess at the columns."""

    columns: dict[str, Shape] = {}
    fixed: dict[str, Any] = {}  # the types that the format names
    layout: RowLayout = RowLayout()
    has_rows: bool = False
    declared: dict[str, Any] = {}  # the fields of Rows, which columns keep where they can

    def merged(self, other: "TableShape") -> "TableShape":
        if not (self.has_rows and other.has_rows):
            return max(self, other, key=lambda one: (one.has_rows, bool(one.declared), bool(one.columns)))
        columns, layout = {}, self.layout.merged(other.layout)
        with naming_column(None):
            names = field_names([layout.key_names(), self.columns, other.columns])
        for name in names:
            with naming_column(name):
                columns[name] = merged(self.columns.get(name, NULLS), other.columns.get(name, NULLS))
        return TableShape(columns, self.fixed, layout, True, unified(self.declared, other.declared.values()))

    def schema(self, hints: Mapping[str, Any]) -> Any:
        if self.has_rows and not self.columns:
            raise DataError("Parquet cannot write rows that have no columns.", "Yield a key or a value.")
        if unknown := self.fixed.keys() - self.columns.keys():
            raise DataError(
                f"types names {min(unknown)!r}, which is not among the columns {list(self.columns)!r:.200}.",
                "Correct the name. If no row may have that column, list them all in columns=[...].",
            )
        return self.partial_schema(hints)

    def partial_schema(self, hints: Mapping[str, Any]) -> Any:
        """The schema of the rows so far, which later ones may add to."""
        fields = []
        for name, shape in (self.columns or {"value": NULLS}).items():
            with naming_column(name):
                if name in self.fixed:
                    fields.append(pa.field(name, self.fixed[name]))
                else:
                    hint = self.declared.get(name, hints.get(name))
                    fields.append(_in_input_order(field_for(name, shape, hint), shape, hint))
        ints = (field for field in fields if types.is_integer(field.type))
        exact = [field for field in ints if _would_be_rounded(self.columns.get(field.name, NULLS))]
        return pa.schema(fields, _pandas_metadata(exact) if exact else None)


def unified(one: dict[str, Any], added: Iterable[Any]) -> dict[str, Any]:
    """The fields by name. Of two with one name it has the wider or, if neither is, the first."""
    other = {field.name: field for field in added}
    fields = other | one
    for name in one.keys() & other.keys():
        if one[name] != other[name]:
            with suppress(pa.ArrowException):
                schemas = [pa.schema([one[name]]), pa.schema([other[name]])]
                fields[name] = pa.unify_schemas(schemas, promote_options="permissive").field(0)
    return fields


def shape_of_column(column: Column, hint: Any) -> Shape:
    return shape_of(column, hint) if type(column) is list else shape_of_array(column, hint)


def conformed(table: Any, schema: Any) -> Any:
    """The same rows under a wider schema."""
    arrays, present = [], set(table.schema.names)
    for field in schema:
        with naming_column(field.name):
            chunks = table[field.name].chunks if field.name in present else [pa.nulls(table.num_rows)]
            arrays.append(pa.chunked_array([as_field(chunk, field) for chunk in chunks], field.type))
    return pa.Table.from_arrays(arrays, schema=schema)


def as_field(column: Column, field: Any) -> Any:
    """The field's type is known to hold the values."""
    kind = field.type
    if type(column) is not list:
        if column.type == kind and not getattr(kind, "ordered", False):
            return column
        if _casts_exactly(column.type, kind):
            return column.cast(kind)
        if types.is_dictionary(kind) and not kind.ordered and _casts_exactly(column.type, kind.value_type):
            return column.cast(kind.value_type).dictionary_encode().cast(kind)
        column = to_python(column)
    return _from_values(column, field)


def _casts_exactly(source: Any, target: Any) -> bool:
    if isinstance(source, pa.BaseExtensionType) or isinstance(target, pa.BaseExtensionType):
        return False
    if types.is_null(source):
        return bool(types.is_primitive(target) or target in TEXT)
    if types.is_integer(source):
        return bool(types.is_integer(target) or target in FLOATS)
    if types.is_timestamp(source):
        return bool(types.is_timestamp(target) and bool(source.tz) == bool(target.tz))
    return any(source in family and target in family for family in (TEXT, BINARY, FLOATS))


@contextmanager
def naming_column(name: str | None) -> Iterator[None]:
    what = "these rows" if name is None else f"the column {name!r}"
    try:
        yield
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise _unfit(
            f"{what}: its text {near!r} has a lone surrogate, which UTF-8 cannot hold",
            'Replace it, with text.encode(errors="replace").decode(), or yield the text as bytes.',
        ) from None
    except MemoryError:
        raise
    except (Misfit, pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        problem, *hint = error.args if isinstance(error, Misfit) else [str(error).rstrip(".")]
        default = (
            f"Keep a column to one type, give it one with Parquet(types={{{name!r}: ...}}), "
            "or set output_format = Records()."
        )
        raise _unfit(f"{what}: {problem}", hint[0] if hint else default) from None


def _unfit(reason: str, hint: str) -> UnfitColumn:
    error = UnfitColumn(f"Parquet cannot write {reason}.", hint)
    error.reason = reason
    return error


@contextmanager
def rewording(start: str, hint: str) -> Iterator[None]:
    """For a table that is not on its way to a Parquet file."""
    try:
        yield
    except UnfitColumn as error:
        raise DataError(f"{start} {error.reason}.", hint) from None


def _would_be_rounded(shape: Shape) -> bool:
    """Unless it is told otherwise, pandas turns a column of ints with nulls into floats."""
    return shape.has_nulls and max(map(abs, shape.range or [0])) > 2**53


def _pandas_metadata(fields: list[Any]) -> dict[str, str]:
    """Asks for pandas' nullable integers."""
    columns = [
        {
            "name": field.name,
            "field_name": field.name,
            "pandas_type": str(field.type),
            "numpy_type": "UInt64" if types.is_unsigned_integer(field.type) else "Int64",
            "metadata": None,
        }
        for field in fields
    ]
    return {"pandas": json.dumps({"columns": columns, "index_columns": [], "column_indexes": []})}


def _in_input_order(field: Any, shape: Shape, hint: Any) -> Any:
    """An ordered dictionary stays ordered while it gains no new value."""
    listed = (hint.metadata or {}).get(CATEGORIES) if hint is not None else None
    if not listed or not types.is_dictionary(field.type):
        return field
    if shape.categories is None or not shape.categories <= set(json.loads(listed)):
        return field
    return field.with_type(hint.type).with_metadata({CATEGORIES: listed})


def _from_values(values: list[Any], field: Any) -> Any:
    if not (listed := (field.metadata or {}).get(CATEGORIES)):
        return from_python(values, field.type)
    places = {category: place for place, category in enumerate(json.loads(listed))}
    indices = pa.array(map(places.get, values), field.type.index_type)
    return pa.DictionaryArray.from_arrays(
        indices, pa.array(list(places), field.type.value_type), ordered=True
    )


def as_fixed(column: Column, kind: Any) -> Any:
    """Values that the type does not hold go through Arrow's safe cast, which may round a float."""
    shape = shape_of_column(column, kind)
    if (nearest := type_for(shape, kind)) == kind:
        return as_field(column, pa.field("", kind))
    values = column if type(column) is list else to_python(column)
    if shape.kind == "number" and not shape.float_bits and not shape.decimal:
        return pa.array(values, kind)
    array = from_python(values, nearest)
    if lost := _lost_field(nearest, kind):
        raise Misfit(f"its type {kind} has no field {lost!r}", "Add the field to the column's type.")
    cast = array.cast(kind)
    if types.is_timestamp(nearest) and types.is_date(kind) and cast.cast(nearest) != array:
        raise Misfit(
            f"its type {kind} would lose the time of day", "Yield a date, or give it a timestamp type."
        )
    return cast


def _lost_field(source: Any, target: Any) -> str | None:
    """Arrow's cast drops the fields of a struct that the target lacks."""
    kept = inner_hints(target)
    for name, field in inner_hints(source).items() if kept else ():
        if lost := _lost_field(field.type, kept[name].type) if name in kept else name:
            return lost
    return None
