"""The check that a job's own `partition` sends each key to only one reducer.

Calling `partition` again in the reducer would prove nothing, since the reducer's process may happen to agree
with the map's. So a map records each answer as a *claim*, the pair `(key, partition)`. Claims are shuffled
by the engine's own hash, inside the map's runs, and so all the claims on one key meet in one reducer.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from aiomr.errors import DataError


def distinct(key: Any, partitions: Iterator[int]) -> list[tuple[Any, int]]:
    """The combiner of claims."""
    return [(key, partition) for partition in sorted(set(partitions))]


def refuse_split_keys(claims: Iterable[tuple[Any, Iterator[int]]]) -> None:
    for key, partitions in claims:
        first = next(partitions)
        for other in partitions:
            if other != first:
                raise DataError(
                    f"partition sent the key {key!r:.80} to more than one reducer ({first} and {other}), "
                    "so each would see only some of its values.",
                    "It must give the same answer for a key in every process. Do not use random numbers, "
                    "id(), state on self, or hash(), which varies for None and NaN. "
                    "zlib.crc32(repr(key).encode()) is stable, and so is partition_by.",
                )
