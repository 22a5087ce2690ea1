"""Sends runs in blocks through Spark's shuffle, which is unordered and holds each record whole in memory."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from aiomr.errors import ClusterError
from aiomr.protocol.model import combined_digest
from aiomr.runs import read_index
from aiomr.tasks.assignment import RunLocation
from aiomr.units import KiB

SHUFFLE_BLOCK_SIZE = 128 * KiB  # PySpark gathers up to 1,000 records before it checks its memory use


class ShuffleBlock(NamedTuple):
    """Some bytes of one map's run. Even an empty run has a block, since its digest matters."""

    map: int
    digest: str
    length: int  # of the whole run
    records: int
    offset: int
    data: bytes


def shuffle_blocks(runs_file: Path, map: int, digest: str) -> Iterator[tuple[int, ShuffleBlock]]:
    """Cut a map's runs into blocks, and yield each as (partition, block)."""
    with runs_file.open("rb") as file:
        for partition, run in enumerate(read_index(runs_file)):
            file.seek(run.offset)
            for offset in range(0, max(run.length, 1), SHUFFLE_BLOCK_SIZE):
                data = file.read(min(SHUFFLE_BLOCK_SIZE, run.length - offset))
                yield partition, ShuffleBlock(map, digest, run.length, run.records, offset, data)


class RunAssembler:
    """Reassembles one partition's runs in a file, whatever order their blocks come in."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._path = str(path)
        self._size = 0
        self._extents: dict[int, tuple[int, int, int]] = {}
        self._digests: dict[int, str] = {}
        self._received: Counter[int] = Counter()

    def add(self, block: ShuffleBlock) -> None:
        if block.map not in self._extents:
            self._extents[block.map] = self._size, block.length, block.records
            self._size += block.length
        if self._digests.setdefault(block.map, block.digest) != block.digest:
            raise ClusterError(f"Spark delivered parts of two different attempts of map {block.map}.")
        self._file.seek(self._extents[block.map][0] + block.offset)
        self._received[block.map] += self._file.write(block.data)

    def sources(self, maps: int) -> list[RunLocation]:
        """The location of each map's run, in map order."""
        for index in range(maps):
            if index not in self._extents or self._received[index] != self._extents[index][1]:
                raise ClusterError(f"Spark did not deliver the run of map {index} exactly once.")
        return [RunLocation(index, 0, self._path, self._extents[index]) for index in range(maps)]

    def map_digest(self) -> str:
        """Reducers that differ in this have read different outputs of the same map."""
        return combined_digest(self._digests[index] for index in sorted(self._digests))

    def close(self) -> None:
        self._file.close()
