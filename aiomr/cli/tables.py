"""Printing a listing as an aligned table or as JSON."""

from typing import Any

from aiomr import strict_json


def print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in header, *rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_json(value: Any) -> None:
    print(strict_json.dumps(value))
