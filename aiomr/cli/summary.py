"""The summary printed after a job: its stats, counters, diagnosis and profile."""

import math
import os
from collections.abc import Mapping

from aiomr.protocol.diagnosis import Diagnosis
from aiomr.protocol.model import PhaseStatus
from aiomr.storage.manifest import side_folder
from aiomr.units import format_size, plural

_INCIDENTS = {
    "failed_attempts": "failed attempt",
    "backup_attempts": "backup attempt",
    "rerun_maps": "rerun map",
    "skipped_records": "skipped record",
    "skipped_files": "skipped file",
}
_PROFILE_ROWS = 15


def summary(
    name: str,
    stats: Mapping[str, int],
    counters: Mapping[str, float],
    seconds: float,
    output: str | None,
    sides: Mapping[str, int] = {},
) -> str:
    """`sides` has the number of records in each side output."""
    rows = [*stat_rows(stats, counters), *([("output", output)] if output else [])]
    for position, (side, records) in enumerate(sides.items()):
        where = (
            f"in {output.rstrip('/')}/{side_folder(side)}"
            if output
            else f"of {side}, which only -o DIR would keep"
        )
        rows.append(("" if position else "side", f"{plural(records, 'record')} {where}"))
    return "\n".join([f"{name} finished in {duration(seconds)}.", *indented(rows)])


def stat_rows(stats: Mapping[str, int], counters: Mapping[str, float]) -> list[tuple[str, str]]:
    def count(stat: str, noun: str) -> str:
        return plural(stats.get(stat, 0), noun)

    def size(stat: str) -> str:
        return format_size(stats.get(stat, 0))

    read = f"{count('map_input_records', 'record')} in ({size('input_bytes')})"
    rows = [("map", f"{count('map_tasks', 'task')}, {read}, {count('map_output_records', 'pair')} out")]
    if stats.get("reduce_tasks"):
        spills = f", {count('spills', 'spill')}" if stats.get("spills") else ""
        keys, written = count("reduce_input_groups", "key"), count("reduce_output_records", "pair")
        rows.append(("shuffle", f"{count('shuffle_records', 'pair')} ({size('shuffle_bytes')}){spills}"))
        rows.append(("reduce", f"{count('reduce_tasks', 'task')}, {keys} in, {written} out"))
    if incidents := [count(stat, noun) for stat, noun in _INCIDENTS.items() if stats.get(stat)]:
        rows.append(("mishaps", ", ".join(incidents)))
    for position, (counter, value) in enumerate(sorted(counters.items())):
        rows.append(("" if position else "counters", f"{counter}: {value:,}"))
    return rows


def diagnosis_lines(diagnosis: Diagnosis) -> list[str]:
    """The lines that follow a summary. For most jobs there are none."""
    lines = ["Diagnosis:"] if diagnosis.findings else []
    for finding in diagnosis.findings:
        lines += f"  - {finding.message}", f"    {finding.hint}"
    if diagnosis.task_seconds:
        lines.append(f"Profile, of the {duration(diagnosis.task_seconds)} that the accepted attempts took:")
        lines += _profile(diagnosis) if diagnosis.profile else ["  None of the job's own functions ran."]
    return lines


def _profile(diagnosis: Diagnosis) -> list[str]:
    return [f"  {'share':>5} {'total s':>9} {'own s':>9} {'calls':>14}  function"] + [
        f"  {row.total / diagnosis.task_seconds:5.0%} {row.total:9,.2f} {row.own:9,.2f} {row.calls:14,}"
        f"  {row.name} ({os.path.basename(row.file)}:{row.line})"
        for row in diagnosis.profile[:_PROFILE_ROWS]
    ]


def indented(rows: list[tuple[str, str]]) -> list[str]:
    return [f"  {label:9}{text}" for label, text in rows]


def duration(seconds: float) -> str:
    if seconds < 59.9:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def time_left(phase: PhaseStatus, prefix: str) -> str:
    """Empty while it is not known."""
    if phase.seconds_left is None:
        return ""
    seconds = math.ceil(phase.seconds_left)
    return f"{prefix}about {f'{seconds} s' if seconds < 60 else duration(round(seconds, -1))} left"
