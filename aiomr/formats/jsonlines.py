"""JSON Lines: one JSON value a line."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from aiomr.errors import DataError
from aiomr.formats.base import place
from aiomr.formats.encoding import TextFormat
from aiomr.formats.streams import bad_record_handler, skip_or_raise
from aiomr.formats.text import read_good_lines, write_json
from aiomr.job import Pair


@dataclass(frozen=True, kw_only=True, repr=False)
class JSONLines(TextFormat):
    """Reads (byte offset, parsed value). Writes {"key": …, "value": …}, or with `keys=False` the value."""

    keys: bool = True

    extension = ".jsonl"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_flags("keys")

    def read(self, file: BinaryIO, start: int, end: int) -> Iterator[Pair]:
        import msgspec

        decode, skip = msgspec.json.Decoder().decode, bad_record_handler(file)
        file, end, encoding, errors = self._source(file, end)
        for offset, line in read_good_lines(file, start, end, encoding, errors, skip):
            try:
                value = decode(line)
            except (ValueError, RecursionError, msgspec.DecodeError):
                if not (text := line.lstrip("\ufeff").strip()):  # files joined with cat keep their BOMs
                    continue
                try:
                    value = _parse_leniently(file, offset, text)
                except DataError as error:
                    skip_or_raise(skip, offset, error, line.encode(encoding, errors))
                    continue
            yield offset, value

    def write(self, file: BinaryIO, pairs: Iterable[Pair]) -> None:
        write_json(self._sink(file)[0], pairs, self.keys)


def _parse_leniently(file: BinaryIO, offset: int, line: str) -> Any:
    """Python's own parser also takes NaN, the infinities and lone surrogates."""
    import json

    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        near = line[max(0, error.pos - 40) : error.pos + 40]
        problem = f"{error.msg.removesuffix(' at')} at column {error.pos + 1}, in {near!r}"
        hint = _remedy(line)
    except RecursionError:
        problem, hint = "it is nested too deeply", "Keep nesting under 500 levels."
    except ValueError:
        problem, hint = "an integer has too many digits", "Write integers of over 4,300 digits as strings."
    raise DataError(f"{place(file, offset)}: the line is not one JSON value: {problem}.", hint)


def _remedy(line: str) -> str:
    if line.startswith(("#", "//", "/*", "```")):
        return "JSON has no comments and no Markdown fences. Remove the line."
    if re.search(r",\s*[]}]+$", line):
        return "JSON allows no comma before a closing bracket. Remove it."
    if line in ("{", "[") or line.endswith(("},", "],")) or line.startswith(("}", "]", '"', "[{")):
        return (
            "This looks like pretty-printed JSON or an array, but JSON Lines has one whole value a line, "
            "with no comma after it. Convert the file with `jq -c .` (`jq -c '.[]'` for an array), or read "
            "it with WholeFiles() and json.loads."
        )
    return "Repair the line, which may have been cut short."
