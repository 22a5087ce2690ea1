"""`Result`: a finished job's output pairs, counters and stats."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from time import perf_counter
from typing import Any

from aiomr.errors import AiomrError
from aiomr.formats.base import is_built_in
from aiomr.formats.parts import file_format
from aiomr.job import Pair
from aiomr.protocol.model import Counters, Stats
from aiomr.submit.result_location import BaseResult, ResultLocation
from aiomr.submit.validate import require_count
from aiomr.tasks.failures import brief
from aiomr.tasks.file_records import read_files
from aiomr.tasks.inputs import FilePairs, arrow_export
from aiomr.units import plural

# `async for` reads ahead in a thread for this many seconds at a time. That bounds a batch's size in bytes
# whatever the format and however its values nest, since decoding fills only a few megabytes in that time.
_READ_AHEAD = 0.002
_MAX_COLUMNS_SHOWN = 30


class Result(BaseResult):
    """Iterates as pairs, in part order, any number of times, and can be another job's input or side data.

    A job that ran with an `output` is read back in its output format; any other keeps its pairs' types.
    """

    def __init__(self, stored: ResultLocation, counters: Counters, stats: Stats) -> None:
        self.counters: Counter[str] = Counter(counters)
        self.stats = stats
        super().__init__(stored)

    def __iter__(self) -> Iterator[Pair]:
        location = self._location
        # A generator, so that an iterator keeps its result alive.
        yield from read_files(location.files(), location.reader(), location.output.storage)

    async def __aiter__(self) -> AsyncIterator[Pair]:
        pairs = iter(self)
        while batch := await asyncio.to_thread(_read_ahead, pairs):
            for pair in batch:
                yield pair

    def __len__(self) -> int:
        """How many pairs the job wrote. Nothing is read to find out."""
        return self._location.records

    def __bool__(self) -> bool:
        """Always true, even when it is empty."""
        return True

    def head(self, n: int = 10) -> list[Pair]:
        """The first `n` pairs."""
        require_count(n, "The number of pairs", least=0)
        return list(islice(self, n))

    def side(self, name: str) -> "Result":
        """One of the job's side outputs, or `skipped`. It has the job's counters and stats."""
        return Result(self._location.side(name), dict(self.counters), self.stats)

    def to_arrow(self) -> Any:
        """All of it as a `pyarrow.Table`, with columns named as Parquet output names them."""
        location, export = self._location, arrow_export()
        if location.is_typed or (not len(self) and is_built_in(location.reader(), "CSV", "JSONLines")):
            return export.pairs_table(
                location.pairs_and_rows(), file_format(location.job_format), location.input_types
            )
        format = location.reader()
        if is_built_in(format, "Parquet"):  # its `columns` name only the values
            format = type(format)()
        return FilePairs(location.files(), format, location.output.storage).to_arrow()

    def to_pandas(self) -> Any:
        """All of it as a `pandas.DataFrame`, with the columns of `to_arrow`."""
        return arrow_export().to_pandas(self.to_arrow())

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __deepcopy__(self, memo: object) -> "Result":
        return self

    def __repr__(self) -> str:
        return f"<Result of {self._location.job_name}: {len(self):,} pairs>"

    def _repr_html_(self) -> str | None:
        """For a notebook. One that cannot be read any more is shown by its `repr`."""
        try:
            pairs = self.head()
        except (AiomrError, OSError):
            return None
        caption = f"Result of {self._location.job_name}: {plural(len(self), 'pair')}"
        if len(pairs) < len(self):
            caption += f", of which these are the first {len(pairs)}"
        return _html_table(caption, pairs)


def _read_ahead(pairs: Iterator[Pair]) -> list[Pair]:
    batch, deadline = [], perf_counter() + _READ_AHEAD
    for pair in pairs:
        batch.append(pair)
        if perf_counter() > deadline:
            break
    return batch


def _html_table(caption: str, pairs: list[Pair]) -> str:
    import html

    def row(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    values = [value for _, value in pairs]
    if not (values and all(type(value) is dict for value in values)):
        values = [{"value": value} for value in values]
    names = list(dict.fromkeys(name for value in values for name in value))[:_MAX_COLUMNS_SHOWN]
    has_keys = any(key is not None for key, _ in pairs)
    rows = [row("th", ["key"] * has_keys + list(map(str, names)))]
    for (key, _), value in zip(pairs, values, strict=True):
        rows.append(
            row("td", [brief(key)] * has_keys + [brief(value[n]) if n in value else "" for n in names])
        )
    # The classes keep a notebook from taking text between dollar signs for mathematics.
    start = f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(caption)}</caption>'
    return f"{start}{''.join(rows)}</table>"
