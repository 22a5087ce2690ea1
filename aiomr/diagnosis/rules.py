"""The rules that find a job's performance problems, such as skew, spills and idle slots.

A rule fires only for a cause in the data or the settings, never for a slow machine alone, and only if the
cost is worth the reader's attention. docs/monitoring.md lists the thresholds.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from aiomr.diagnosis.profiles import merge
from aiomr.protocol.diagnosis import Diagnosis, Evidence, Finding, Routing, read_evidence
from aiomr.protocol.model import Report
from aiomr.units import format_size, plural

MANY_PAIRS = 100_000
MANY_BYTES = 16_000_000
MIN_SAVING_SECONDS = 2.0  # the least that better use of the slots must save
SKEW = 4  # one reducer's input against the mean of the others'
COMBINER_GAIN = 4
USELESS_COMBINER = 0.98  # the share of pairs that it lets through
MANY_SPILLS = 5  # for each map task
UNEVEN = 1.5  # one map's input against a slot's fair share
MANY_ROWS = 1_000_000
LIGHT_ROW_SECONDS = 5e-6  # with more work than this for a row, making its dict hardly counts

_SKEW_HINTS: dict[Routing, str] = {
    "hash": "A few large keys fell together. Try another --reducers, or shrink them with a combiner.",
    "partition_by": "Too many keys share the fields that partition_by takes. Partition on more fields.",
    "group_by": "A few large groups fell together. Try another --reducers, or group on more fields.",
    "partition": "Make the job's partition() spread its keys evenly, or remove it to partition by hash.",
    "total_order": "A range never cuts a key, or a partition_by or group_by prefix. Add a field to it.",
}


class _Task(NamedTuple):
    number: int
    stats: Mapping[str, int]
    evidence: Evidence

    def stat(self, name: str) -> int:
        return self.stats.get(name, 0)


def diagnose(maps: Sequence[Report], reduces: Sequence[Report], slots: int) -> Diagnosis:
    """From the accepted report of every task of a job that succeeded, in task order."""
    mappers, reducers = _tasks(maps), _tasks(reduces)
    if not mappers or len(mappers) < len(maps) or len(reducers) < len(reduces):
        return Diagnosis()
    findings = [_unsplittable(mappers, slots) or _too_few_maps(mappers, slots), _spills(mappers)]
    findings += _slow_setup(mappers, slots), _row_by_row(mappers)
    if reducers:
        findings.append(_no_combiner(mappers, reducers) or _useless_combiner(mappers, reducers))
        findings.append(_skew(mappers, reducers, slots) or _too_few_reducers(reducers, slots))
    tasks = mappers + reducers
    profile = merge(function for task in tasks for function in task.evidence.profile or ())
    seconds = 0.0 if mappers[0].evidence.profile is None else _seconds(tasks)
    return Diagnosis([found for found in findings if found], profile, seconds)


def _tasks(reports: Sequence[Report]) -> list[_Task]:
    return [
        _Task(number, report.stats, evidence)
        for number, report in enumerate(reports)
        if (evidence := read_evidence(report.details))
    ]


def _total(tasks: list[_Task], stat: str) -> int:
    return sum(task.stat(stat) for task in tasks)


def _seconds(tasks: list[_Task]) -> float:
    return sum(task.evidence.seconds for task in tasks)


def _is_bottleneck(task: _Task, phase: list[_Task], slots: int) -> bool:
    """Whether the phase would have been notably shorter with its work spread over all the slots."""
    return task.evidence.seconds - _seconds(phase) / max(slots, 1) >= MIN_SAVING_SECONDS


def _unsplittable(maps: list[_Task], slots: int) -> Finding | None:
    whole = [task for task in maps if task.evidence.whole_file]
    task = max(whole, key=lambda task: task.evidence.seconds, default=None)
    if not task or not _is_bottleneck(task, maps, slots):
        return None
    if task.stat("input_bytes") * slots < UNEVEN * _total(maps, "input_bytes"):
        return None
    evidence = task.evidence
    return Finding(
        "unsplittable",
        f"{evidence.whole_file} cannot be split, so one map task spent {evidence.seconds:,.1f} s on it "
        "while other slots had nothing to do.",
        f"Decompress it, or compress it as {slots} or more files."
        if evidence.compressed
        else f"Cut it into {slots} or more files, or use a format and an encoding that can be split.",
    )


def _too_few_maps(maps: list[_Task], slots: int) -> Finding | None:
    task = max(maps, key=lambda task: task.evidence.seconds)
    if 2 * len(maps) > slots or not _is_bottleneck(task, maps, slots) or task.stat("map_input_records") < 2:
        return None
    size = format_size(-(-_total(maps, "input_bytes") // slots)).replace(" ", "")
    return Finding(
        "idle-slots",
        f"The job had {plural(len(maps), 'map task')} for {slots} slots, "
        f"so {slots - len(maps)} had none for {task.evidence.seconds:,.1f} s.",
        f"Make more tasks, with --split-size {size}.",
    )


def _slow_setup(maps: list[_Task], slots: int) -> Finding | None:
    seconds = sorted(task.evidence.setup_seconds for task in maps)
    if (repeated := sum(seconds[: -max(slots, 1)])) < MIN_SAVING_SECONDS:
        return None
    return Finding(
        "slow-setup",
        f"map_setup ran in each of {len(maps):,} map tasks, for {sum(seconds):,.1f} s in all.",
        "If it loads a model or a table, rename it process_setup, which runs once in each process. "
        f"That would save about {repeated:,.1f} s of it.",
    )


def _row_by_row(maps: list[_Task]) -> Finding | None:
    tasks = [task for task in maps if task.evidence.row_by_row]
    rows = _total(tasks, "map_input_records")
    seconds = _seconds(tasks) - sum(task.evidence.setup_seconds for task in tasks)
    if rows < MANY_ROWS or not 2 * MIN_SAVING_SECONDS <= seconds <= rows * LIGHT_ROW_SECONDS:
        return None
    return Finding(
        "row-by-row",
        f"The map tasks spent {seconds:,.1f} s on {rows:,} rows, making a dict of each from its columns.",
        "Write map_table in place of map, and yield Rows, so that the data stays in columns.",
    )


def _spills(maps: list[_Task]) -> Finding | None:
    spills = _total(maps, "spills")
    if spills < MANY_SPILLS * len(maps):
        return None
    budget = format_size(max(task.evidence.budget for task in maps))
    return Finding(
        "spills",
        f"{plural(len(maps), 'map task')} filled a buffer of {budget} and spilled it {spills:,} times.",
        "Give each slot more --memory, or each task less input with a smaller --split-size.",
    )


def _no_combiner(maps: list[_Task], reduces: list[_Task]) -> Finding | None:
    pairs, keys = _total(maps, "shuffle_records"), _total(reduces, "reduce_input_groups")
    at_most = keys * (len(maps) + _total(maps, "spills"))  # if every buffer held every key
    if maps[0].evidence.combines or pairs < max(MANY_PAIRS, COMBINER_GAIN * at_most):
        return None
    wrote = [task for task in reduces if task.stat("reduce_output_records")]
    if not wrote or not all(task.evidence.totals for task in wrote):
        return None
    if _total(reduces, "reduce_output_records") > keys:
        return None
    return Finding(
        "no-combiner",
        f"The shuffle carried {pairs:,} pairs for {plural(keys, 'key')}. "
        f"A combiner could cut that to {at_most:,} or fewer.",
        "If reduce adds its values or picks one, set combine = Sum, Min or Max. "
        "For a mean, yield (value, 1) and combine with Sum.",
    )


def _useless_combiner(maps: list[_Task], reduces: list[_Task]) -> Finding | None:
    emitted, pairs = _total(maps, "map_output_records"), _total(maps, "shuffle_records")
    if not maps[0].evidence.combines or emitted < MANY_PAIRS or pairs < USELESS_COMBINER * emitted:
        return None
    keys = _total(reduces, "reduce_input_groups")
    if reduces[0].evidence.routing == "group_by" or 2 * keys > emitted:
        hint = "Hardly any key comes twice, so remove it: combine = None."
    elif pairs > keys * (len(maps) + _total(maps, "spills")):
        hint = "Make it yield fewer pairs than it is given, or remove it: combine = None."
    else:
        hint = "It sees only one task's pairs at a time. Use a larger --split-size, or set combine = None."
    return Finding(
        "useless-combiner", f"The combiner did next to nothing: {emitted:,} pairs in, {pairs:,} out.", hint
    )


def _skew(maps: list[_Task], reduces: list[_Task], slots: int) -> Finding | None:
    if task := _overloaded(reduces, slots, lambda task: task.stat("reduce_input_records"), MANY_PAIRS):
        evidence, pairs = task.evidence, _total(reduces, "reduce_input_records")
        got = task.stat("reduce_input_records")
        if 2 * evidence.top_values > got:
            return _hot_key(task, pairs, maps[0].evidence.combines)
        share = f"{got / pairs:.0%} of the {pairs:,} pairs"
        largest = f" Its largest key, {evidence.top_key}, has {plural(evidence.top_values, 'value')}."
        hint = _SKEW_HINTS[evidence.routing]
    elif task := _overloaded(reduces, slots, lambda task: task.evidence.size, MANY_BYTES):
        size = sum(task.evidence.size for task in reduces)
        share, largest = f"{task.evidence.size / size:.0%} of the shuffle's {format_size(size)}", ""
        hint = "Its values are far larger than the rest. Yield only what reduce needs, or use more keys."
    else:
        return None
    if len(reduces) == 1:
        return None
    return Finding("skew", f"Reducer {task.number} of {len(reduces):,} got {share}.{largest}", hint)


def _overloaded(
    reduces: list[_Task], slots: int, load: Callable[[_Task], int], threshold: int
) -> _Task | None:
    """The reducer with far more than the others. A sole reducer counts if it was slow, unless pinned."""
    task = max(reduces, key=load)
    others = sum(map(load, reduces)) - load(task)
    if len(reduces) == 1:
        return (
            task if load(task) and not task.evidence.pinned and _is_bottleneck(task, reduces, slots) else None
        )
    if load(task) * (len(reduces) - 1) <= SKEW * others:
        return None
    return task if load(task) >= threshold or _is_bottleneck(task, reduces, slots) else None


def _hot_key(task: _Task, pairs: int, combines: bool) -> Finding:
    evidence = task.evidence
    hint = (
        "Drop it in map if it is a placeholder. Otherwise spread it as (key, n), and merge in a second job."
    )
    if evidence.totals and not combines:
        hint = "Shrink it with a combiner, or drop it in map if it is a placeholder."
    return Finding(
        "hot-key",
        f"The key {evidence.top_key} has {evidence.top_values / pairs:.0%} of the {pairs:,} pairs, "
        f"and reducer {task.number} had to take them all.",
        hint,
    )


def _too_few_reducers(reduces: list[_Task], slots: int) -> Finding | None:
    task = max(reduces, key=lambda task: task.evidence.seconds)
    if 2 * len(reduces) > slots or task.evidence.pinned or not _is_bottleneck(task, reduces, slots):
        return None
    if task.stat("reduce_input_groups") < 2:
        return None
    return Finding(
        "idle-slots",
        f"The job had {plural(len(reduces), 'reducer')} for {slots} slots, "
        f"so {slots - len(reduces)} had none for {task.evidence.seconds:,.1f} s.",
        f"Run it with --reducers {slots}.",
    )
