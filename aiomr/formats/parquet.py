"""Parquet, through pyarrow, a batch of rows at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, BinaryIO

from aiomr.errors import DataError, UsageError
from aiomr.formats.base import InputFormat, OutputFormat, describe_options, name_of
from aiomr.formats.tables import Table, check_columns, repeated
from aiomr.formats.values import MAX_NESTING, normalize, too_deep
from aiomr.job import Pair
from aiomr.units import MiB

_READ_BATCH = MiB
_ROW_GROUP = 32 * MiB  # as Python objects
_OBJECT_SIZE = 48
_FIXED_SIZE = {type(None), bool, int, float}


@dataclass(frozen=True, kw_only=True, repr=False)
class Parquet(InputFormat, OutputFormat):
    """Reads (row number, dict), split by row group. Writes a row a pair.

    `columns` picks the columns to read, or names those of the output's values. `keys=False` writes values
    alone. `types` maps output columns to pyarrow types; the rest take theirs from the first row group.
    """

    columns: Sequence[str] | None = None
    keys: bool = True
    types: dict[str, Any] | None = None

    splittable = True
    __repr__ = describe_options

    def __post_init__(self) -> None:
        if find_spec("pyarrow") is None:
            raise UsageError("Parquet needs pyarrow.", "Install it with: pip install 'aiomr[parquet]'")
        object.__setattr__(self, "columns", check_columns(self.columns))
        if not isinstance(self.keys, bool):
            raise UsageError(f"In {self!r}, keys must be True or False.")
        if self.types is not None:
            import pyarrow as pa

            if not isinstance(self.types, dict) or not all(
                isinstance(t, pa.DataType) for t in self.types.values()
            ):
                raise UsageError(
                    f"{self.types!r:.80} cannot be the types.", 'Give {"name": pyarrow.int64()}.'
                )

    def read(self, file: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        import pyarrow as pa

        try:
            yield from self._read(file, start, end)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise  # the file's own: pyarrow reports bad content as a bare OSError
            raise DataError(
                f"{name_of(file)}, bytes {start} to {end}: cannot be read as Parquet ({str(error).strip()}).",
                "Copy the file again if it is damaged or cut short, or choose the format that it is in.",
            ) from None

    def _read(self, file: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        from pyarrow.parquet import ParquetFile

        size = file.seek(0, 2)
        source = ParquetFile(
            file, buffer_size=_READ_BATCH // 4, pre_buffer=False, page_checksum_verification=True
        )
        self._check_names(file, source.schema_arrow.names)
        first = 0
        for index in range(source.num_row_groups):
            group = source.metadata.row_group(index)
            # A row group belongs to the split in which its middle would lie if all rows were of one size.
            if (
                group.num_rows
                and start <= size * (first + group.num_rows // 2) // source.metadata.num_rows < end
            ):
                batch_size = min(1 + _READ_BATCH * group.num_rows // (group.total_byte_size + 1), 4096)
                number = first
                for batch in source.iter_batches(batch_size, [index], self.columns, use_threads=False):
                    yield from enumerate(batch.to_pylist(), number)
                    number += batch.num_rows
            first += group.num_rows

    def _check_names(self, file: BinaryIO, names: list[str]) -> None:
        for name in self.columns or ():
            if name not in names:
                raise DataError(f"{name_of(file)} has no column {name!r}.", f"It has {names!r:.400}.")
        if (twice := repeated(name for name in names if name in (self.columns or names))) is not None:
            raise DataError(
                f"{name_of(file)} has two columns named {twice!r}.",
                "Pick others with Parquet(columns=[...]).",
            )

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter

        table = Table(pairs, self.keys, self.columns)
        types = self.types or {}
        groups = _row_groups(table)
        rows = next(groups, [])
        if rows and not table.names:
            raise DataError("Parquet cannot write rows that have no columns.", "Yield a key or a value.")
        if rows and (unknown := types.keys() - table.names):
            raise DataError(
                f"types names {min(unknown)!r}, which is not among the columns {table.names!r:.200}."
            )
        names = table.names if rows else list(dict.fromkeys([*types, *table.names]))
        group = _arrow_table(names, rows, types, {})
        found = dict(zip(names, group.schema.types, strict=True))
        try:
            with ParquetWriter(file, group.schema, write_page_checksum=True) as writer:
                writer.write_table(group)
                for rows in groups:
                    writer.write_table(_arrow_table(names, rows, types, found))
        except pa.ArrowNotImplementedError as error:
            raise DataError(f"Parquet cannot write these columns: {error}", "Give them types=...") from None


def _row_groups(table: Table) -> Iterator[list[list[Any]]]:
    """Rows are copied as they come, since the job may change its lists and dicts afterwards."""
    rows: list[list[Any]] = []
    size = 0

    def capture(value: Any, depth: int = 0) -> Any:
        nonlocal size
        size += _OBJECT_SIZE
        if depth > MAX_NESTING:
            raise too_deep()
        if isinstance(value, str | bytes):
            size += len(value)
        elif isinstance(value, dict):
            return {key: capture(normalize(item), depth + 1) for key, item in value.items()}
        elif isinstance(value, list | tuple | set | frozenset):
            return [capture(normalize(item), depth + 1) for item in value]
        return value

    for row in table:
        for at, value in enumerate(row):
            if type(value) is str:
                size += len(value)
            elif type(value) not in _FIXED_SIZE:
                row[at] = capture(value)
        rows.append(row)
        size += _OBJECT_SIZE * (len(row) + 1)
        if size >= _ROW_GROUP:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _arrow_table(
    names: list[str], rows: list[list[Any]], given: dict[str, Any], found: dict[str, Any]
) -> Any:
    import pyarrow as pa

    columns = {}
    for at, name in enumerate(names):
        try:
            columns[name] = _column([row[at] for row in rows], given.get(name), found.get(name))
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise DataError(
                f"Parquet cannot write the column {name!r}: {str(error).rstrip('.')}.",
                f"Keep a column to one type, name it as in Parquet(types={{{name!r}: pyarrow.float64()}}), "
                "or set output_format = Records().",
            ) from None
    return pa.table(columns)


def _column(values: list[Any], given: Any, found: Any) -> Any:
    """Infer and then cast, because pyarrow would cut 1.5 to 1, or a datetime to a date, silently."""
    import pyarrow as pa

    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 and kinds != {int, float}:
        raise TypeError(f"it mixes {' and '.join(sorted(kind.__name__ for kind in kinds))}")
    if given is not None and (pa.types.is_map(given) or kinds == {int}):
        return pa.array(values, given)
    column = pa.array(values)
    if given is not None:
        return column.cast(given)
    if found is None or found == column.type:
        return column
    both = pa.unify_schemas(
        [pa.schema({"": found}), pa.schema({"": column.type})], promote_options="permissive"
    )
    if both.types != [found]:
        raise TypeError(f"its first rows were {found} and later ones are {column.type}")
    return column.cast(found)
