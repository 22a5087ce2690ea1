"""Runs on their way through Spark's shuffle, which keeps no order and holds each record whole in memory."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import xxhash

from aiomr.errors import ClusterError
from aiomr.runs import read_index
from aiomr.tasks.assignment import Source
from aiomr.units import KiB

PARCEL_SIZE = 128 * KiB  # PySpark gathers up to 1,000 records before it looks at its memory


class Parcel(NamedTuple):
    """Some bytes of one map's run. Even an empty run has a parcel, since its digest matters."""

    map: int
    digest: str
    length: int  # of the whole run
    records: int
    offset: int
    data: bytes


def parcels(runs_file: Path, map: int, digest: str) -> Iterator[tuple[int, Parcel]]:
    """Each with its partition."""
    with runs_file.open("rb") as file:
        for partition, run in enumerate(read_index(runs_file)):
            file.seek(run.offset)
            for offset in range(0, max(run.length, 1), PARCEL_SIZE):
                data = file.read(min(PARCEL_SIZE, run.length - offset))
                yield partition, Parcel(map, digest, run.length, run.records, offset, data)


class Spool:
    """Puts one partition's runs together again in a file, whatever order their parcels come in."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._path = str(path)
        self._size = 0
        self._extents: dict[int, tuple[int, int, int]] = {}
        self._digests: dict[int, str] = {}
        self._received: Counter[int] = Counter()

    def add(self, parcel: Parcel) -> None:
        if parcel.map not in self._extents:
            self._extents[parcel.map] = self._size, parcel.length, parcel.records
            self._size += parcel.length
        if self._digests.setdefault(parcel.map, parcel.digest) != parcel.digest:
            raise ClusterError(f"Spark delivered parts of two different attempts of map {parcel.map}.")
        self._file.seek(self._extents[parcel.map][0] + parcel.offset)
        self._received[parcel.map] += self._file.write(parcel.data)

    def sources(self, maps: int) -> list[Source]:
        """In map order."""
        for index in range(maps):
            if index not in self._extents or self._received[index] != self._extents[index][1]:
                raise ClusterError(f"Spark did not deliver the run of map {index} exactly once.")
        return [Source(index, 0, self._path, self._extents[index]) for index in range(maps)]

    def digests(self) -> str:
        """Reducers that differ in this have read different outputs of the same map."""
        in_order = (self._digests[index] for index in sorted(self._digests))
        return xxhash.xxh3_128_hexdigest(" ".join(in_order).encode())

    def close(self) -> None:
        self._file.close()
