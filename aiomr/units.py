"""Parsing and formatting of human-readable sizes, times and counts."""

import re

from aiomr.errors import UsageError

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30

_SIZE = re.compile(r"(\d{1,19}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?) *(s|min|m|h|d|w)", re.IGNORECASE)
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_size(size: str | int) -> int:
    """Bytes in `64MB`, `1GiB` or `4096`. Anything else is refused, and so is zero."""
    if match := _SIZE.fullmatch(str(size).strip()):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if count := round(float(number) * (1024 if binary else 1000) ** power):
            return int(count)
    raise UsageError(f"{size!r:.80} is not a size.", "Write it like 64MB, 1GiB or 4096.")


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `15m`, `12h`, `30d` or `2w`."""
    if match := _DURATION.fullmatch(text.strip()):
        return float(match[1]) * _SECONDS[match[2].lower()]
    raise UsageError(f"{text!r:.80} is not a length of time.", "Write it like 90s, 15m, 12h, 30d or 2w.")


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some_of(items: list[str], named: int = 3) -> str:
    return ", ".join(items[:named]) + (f" and {len(items) - named:,} more" if len(items) > named else "")
