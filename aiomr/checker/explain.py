"""Explains why a job's result differs between two configurations, and what to change in the job."""

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import replace
from numbers import Number
from typing import Any, NamedTuple

from aiomr.checker.compare import Comparer
from aiomr.checker.configurations import CombinerMode
from aiomr.checker.run import RunResult, SampleRunner
from aiomr.folds import Fold
from aiomr.job import Job
from aiomr.tasks.failures import brief
from aiomr.tasks.hooks import hooks_of

_CONTRACT = "A combiner may run zero, one or many times, on any stretch of a key's values."
_MEAN_HINT = "For a mean, have map and combine both yield (sum, count), and divide only in reduce."
_MAX_PREFIX_FIELDS = 4  # tried as partition_by


class Explanation(NamedTuple):
    explanation: str
    remedy: str


NOT_DETERMINISTIC = Explanation(
    "The job is non-deterministic: run twice in the same way, it gives two results. It may use random "
    "numbers or the clock, or keep state in a global, which outlives a task.",
    "Seed random numbers from the record, as in random.Random(line), pass the time in as a parameter, and "
    "create state on self in map_setup or reduce_setup.",
)

DEPENDS_ON_PROCESS = Explanation(
    "The job depends on something of this process that a worker's does not have. That may be what a call "
    "has changed inside an imported module, a seed for random numbers, or the order of a set.",
    "Make such calls in map_setup or reduce_setup, and sort sets.",
)

UNWRITABLE = Explanation(
    "The job's pairs are right, but its output format cannot write them.",
    "Yield values that the format can hold, or set another output_format. Records() holds any value.",
)

REORDERED = Explanation(
    "The two lists hold the same items, in an order that depends on how the work was divided.",
    "Sort the list before yielding it.",
)


def explain(runner: SampleRunner, comparer: Comparer, baseline: RunResult, other: RunResult) -> Explanation:
    if scattered := scattered_keys(other):
        return Explanation(
            f"The partitioner sends the key {brief(scattered[0])} to more than one reducer, so none of them "
            "sees all its values.",
            "Compute the reducer from the key alone, or remove partition.",
        )
    if other.configuration.combiner_mode is not baseline.configuration.combiner_mode:
        return _explain_combiner(runner, baseline, other)
    if other.configuration.reducers != baseline.configuration.reducers:
        return _explain_reducers(runner, comparer, baseline, other)
    return _explain_splits(runner.job, baseline)


def scattered_keys(result: RunResult) -> list[Any]:
    """The keys that were sent to more than one reducer."""
    return [key for key, calls in Counter(result.keys).items() if calls > 1]


def _explain_combiner(runner: SampleRunner, baseline: RunResult, other: RunResult) -> Explanation:
    job = runner.job
    before = runner.shuffled(replace(baseline.configuration, combiner_mode=CombinerMode.NEVER))
    after = runner.shuffled(replace(other.configuration, combiner_mode=CombinerMode.ONCE))
    if _is_reducer(job):
        return Explanation(
            f"The reducer is used as the combiner. {_CONTRACT} So reduce is given its own results in place "
            "of the map's values. That is safe for a sum or a maximum, but a mean of means is not the mean, "
            "and a count of counts is not the count.",
            f"Remove the combiner, or write one whose results can be combined again. {_MEAN_HINT}",
        )
    if changed := _changed_type(before, after):
        return Explanation(
            f"The combiner's output type differs from the mapper's: {changed}. {_CONTRACT} So reduce, and "
            "combine itself, can be given either.",
            f"Have map yield values of the form that combine yields. {_MEAN_HINT}",
        )
    if other.failure and other.failure.startswith("combine"):
        return Explanation(
            f"The combiner fails. {_CONTRACT} It must keep the key and accept its own output, and it runs "
            "in the map task, where nothing that reduce_setup or reduce has set exists.",
            "Mend the combiner, or remove it: the job works without one.",
        )
    if other.dropped:
        return Explanation(
            f"The combiner drops values, such as those of the key {brief(other.dropped[0])}. It sees only "
            "some of a key's values, so it cannot tell what the rest will add up to.",
            "Filter in reduce, which sees them all.",
        )
    ran_once = other.configuration.combiner_mode is CombinerMode.ONCE and other.configuration.splits == 1
    if isinstance(job.combine, Fold) or ran_once:
        return Explanation(
            "The combiner loses something that reduce needs, such as how many values there were. "
            f"{_CONTRACT} So reduce must give the same result for combined values as for the map's own.",
            f"Count with sum(values), not by the number of values. {_MEAN_HINT}",
        )
    return Explanation(
        f"Combining in stages does not give what combining at once gives. {_CONTRACT} So it must treat its "
        "own output like the map's: adding up values is safe, but counting or averaging them is not.",
        f"Count with sum(values), not by the number of values. {_MEAN_HINT}",
    )


def _is_reducer(job: Job) -> bool:
    combine, reduce = (getattr(hook, "__func__", hook) for hook in (job.combine, job.reduce))
    return combine is reduce


def _changed_type(before: dict[Any, list[Any]], after: dict[Any, list[Any]]) -> str | None:
    mapped = {_describe_type(value) for values in before.values() for value in values}
    for key, values in after.items():
        for value in values:
            if key in before and _describe_type(value) not in mapped:
                given = before[key][0]
                return (
                    f"for the key {brief(key)}, map yields {_describe_type(given)} ({brief(given)}) "
                    f"and combine yields {_describe_type(value)}, {brief(value)}"
                )
    return None


def _describe_type(value: Any) -> str:
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    for kind, name in (Number, "a number"), (Mapping, "a dict"), (Set, "a set"), (type(None), "nothing"):
        if isinstance(value, kind):
            return name
    return f"a {type(value).__name__}"


def _explain_reducers(
    runner: SampleRunner, comparer: Comparer, baseline: RunResult, other: RunResult
) -> Explanation:
    job = runner.job
    if fields := _partition_by_that_fixes(runner, comparer, baseline, other):
        prefix = "first field" if fields == 1 else f"first {fields} fields"
        remedy = f"Set partition_by = {fields}" + (" in place of partition" if job.partition else "")
        return Explanation(
            f"The partitioner separates keys that share their {prefix}, and reduce needs them together: it "
            "carries state on self from one key to the next, as in order inversion, and each reducer has a "
            "self of its own.",
            f"{remedy}. With that, this run gives the right result.",
        )
    if hooks := baseline.hooks_that_yield & {"reduce_setup", "reduce_cleanup"}:
        return Explanation(
            f"Every reducer runs {max(hooks)}, and knows only its own share of the keys. So a total or a top "
            "ten comes out once for each reducer.",
            "Set reducers = 1, or merge the reducers' results in a second job.",
        )
    if hooks_of(job).reduce == "reduce_table":
        return Explanation(
            "The result depends on which groups reduce_table is given together. A table holds many keys, and "
            "which ones follows from the reducers and from batch_size.",
            "Treat each key by itself, as with table.group_by(...) or a join on the key's columns.",
        )
    return Explanation(
        "The result depends on which keys the partitioner sends to the same reducer. Probably reduce carries "
        "state on self from one key to the next, or reads self.task.index.",
        "Keep the keys that belong together on one reducer with partition_by, or set reducers = 1.",
    )


def _partition_by_that_fixes(
    runner: SampleRunner, comparer: Comparer, baseline: RunResult, other: RunResult
) -> int | None:
    """The longest prefix of the keys on which partitioning gives the baseline result."""
    shortest = min((len(key) if isinstance(key, tuple) else 0 for key in baseline.keys), default=0)
    for fields in range(min(shortest, _MAX_PREFIX_FIELDS), 0, -1):
        if len({key[:fields] for key in baseline.keys}) == 1 and baseline.hooks_that_yield != {"reduce"}:
            break  # every key would go to one reducer, which proves nothing
        fixed = runner.with_settings(partition_by=fields, partition=None)
        configurations = other.configuration, replace(other.configuration, reducers=31)
        if all(comparer.agree(baseline, fixed.run(configuration)) for configuration in configurations):
            return fields
    return None


def _explain_splits(job: Job, baseline: RunResult) -> Explanation:
    if hooks := baseline.hooks_that_yield & {"map_setup", "map_cleanup"}:
        merge = "Add a reduce that merges" if not baseline.configuration.reducers else "Have reduce merge"
        return Explanation(
            f"Every map task runs {max(hooks)}, and knows only its own split. So what it yields is a partial "
            "result, and there is one for each split.",
            f"{merge} the partial results. They must be of a kind that can be merged: sums and counts, not "
            "means, and nothing filtered out too early.",
        )
    if (hook := hooks_of(job).map) != "map":
        return Explanation(
            f"The result depends on which records {hook} is given together, and that follows from the splits "
            "and from batch_size. A total, a mean or a top ten of one batch is only a partial result.",
            "Let each record stand alone, or yield partial results that reduce merges exactly.",
        )
    return Explanation(
        "The result depends on where the input is cut into splits. Probably map carries state on self from "
        "one record to the next (a header, a line number, what it has seen), reads self.task.index, or "
        "keeps pairs that map_cleanup never yields. Each split has a self of its own.",
        "Let each record stand alone, and bring related records together under one key in reduce.",
    )
