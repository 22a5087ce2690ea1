"""Merges the profiles of many attempts into one."""

from collections.abc import Iterable

from aiomr.protocol.diagnosis import FunctionTime

MAX_FUNCTIONS = 40


def merge(functions: Iterable[FunctionTime]) -> list[FunctionTime]:
    """One row for each function, the costliest first."""
    sums: dict[tuple[str, str, int], tuple[int, float, float]] = {}
    for function in functions:
        place = function.name, function.file, function.line
        calls, own, total = sums.get(place, (0, 0.0, 0.0))
        sums[place] = calls + function.calls, own + function.own, total + function.total
    rows = [FunctionTime(*place, *figures) for place, figures in sums.items()]
    return sorted(rows, key=lambda row: -row.total)[:MAX_FUNCTIONS]
