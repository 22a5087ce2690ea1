"""How a job's pairs are partitioned and grouped."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aiomr.errors import DataError


@dataclass(frozen=True)
class Partitioning:
    """A key's *route* is the part that picks its reducer: by `partition`, else by `cuts`, else by hash."""

    reducers: int
    partition_by: int | None = None
    group_by: int | None = None
    sort_values: bool = False
    cuts: list[bytes] | None = None
    partition: Callable[[Any, int], Any] | None = None

    def __post_init__(self) -> None:
        if self.reducers < 1 or len(self.cuts or ()) >= self.reducers:
            raise ValueError("a shuffle needs a reducer for each range, and at least one")
        if self.group_by and self.route_fields > self.group_by:
            raise ValueError("partition_by would split the groups of group_by")

    @property
    def route_fields(self) -> int:
        """How many leading fields make the route; 0 for the whole key."""
        return self.partition_by or self.group_by or 0

    @property
    def least_fields(self) -> int:
        """How many fields every key must have; 0 if it need not be a tuple."""
        return self.group_by or self.partition_by or 0

    @property
    def needs_claims(self) -> bool:
        """Whether `partition` could split a key (see `claims.py`). Those of aiomr's own jobs cannot."""
        is_ours = (getattr(self.partition, "__module__", None) or "").startswith("aiomr.")
        return self.partition is not None and self.reducers > 1 and not is_ours

    def too_few_fields(self, key: Any) -> DataError:
        setting, n = "group_by" if self.group_by else "partition_by", self.least_fields
        return DataError(
            f"{setting} = {n} needs keys that are tuples of {n} or more fields, but one key is {key!r:.80}.",
            f"Yield such a tuple for every key (None can fill a field), or change {setting}.",
        )

    def ask_partition(self, key: Any) -> int:
        """Call the job's partitioner, and check its answer."""
        assert self.partition is not None
        answer = self.partition(key, self.reducers)
        if not hasattr(answer, "__index__") or not 0 <= operator.index(answer) < self.reducers:
            raise DataError(
                f"partition returned {answer!r:.80} for the key {key!r:.80}.",
                f"Return an int from 0 to reducers - 1, which is {self.reducers - 1} here.",
            )
        return operator.index(answer)
