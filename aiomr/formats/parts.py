"""What the engine knows of the part files that each output format writes."""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO, cast

from aiomr.errors import UsageError
from aiomr.formats.base import InputFormat, OutputFormat, is_built_in
from aiomr.job import Pair

if TYPE_CHECKING:
    from aiomr.formats.csv import CSV


def write_part(format: OutputFormat, file: BinaryIO, pairs: Iterator[Pair]) -> dict[str, int]:
    """Write one part, and return the stats that reading it back depends on."""
    stats = {}
    if is_built_in(format, "CSV") and (first := next(pairs, None)):
        stats["headless_parts"] = int(cast("CSV", format)._lacks_header(first[1]))
        pairs = chain([first], pairs)
    format.write(file, pairs)
    return stats


def reader_for(format: OutputFormat, headless: bool, job_name: str) -> InputFormat:
    """The format that reads back what `format` wrote. `headless` says that a part has no header."""
    if is_built_in(format, "CSV") and not headless:
        return cast("CSV", format)._reading_back()
    if not isinstance(format, InputFormat):
        raise UsageError(
            f"The result of {job_name} cannot be read back, since {format!r} only writes.",
            "Run the job without output=, and write its result with client.save().",
        )
    if headless:
        raise UsageError(
            f"The result of {job_name} cannot be read back, since it is CSV with no header.",
            "Give its output format columns=[...], or run the job without output= and use client.save().",
        )
    return format


def can_concatenate(format: OutputFormat | None) -> bool:
    """Whether parts in this format, end to end, make one valid file. With a header or a BOM they do not."""
    plain = is_built_in(format, "TSV", "Lines", "JSONLines", "FixedRecords")
    return format is None or (plain and getattr(format, "encoding", "utf-8") == "utf-8")
