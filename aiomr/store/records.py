"""The namespace as it is stored, in the journal and in backups: at most one record for each id.

A file's id is first an `Upload`, then a `File`, and at last `Condemned`.
"""

from typing import Annotated

from msgspec import Meta, Struct

from aiomr.store.names import ClusterId, FileId

ROOT = ""  # the id of the top directory, which has no record


class _Record(Struct, frozen=True, tag=str.lower, gc=False):
    id: str


class Cluster(_Record, frozen=True):
    """Workers keep each cluster's chunks apart, so a coordinator can touch only its own."""

    id: ClusterId


class Directory(_Record, frozen=True):
    parent: str
    name: str


class Upload(_Record, frozen=True):
    id: FileId


class File(_Record, frozen=True):
    id: FileId
    parent: str
    name: str
    size: Annotated[int, Meta(ge=0)]
    chunk_size: Annotated[int, Meta(gt=0)]
    written: float  # seconds since 1970, by the writer's clock

    @property
    def chunks(self) -> int:
        return -(-self.size // self.chunk_size)


class Condemned(_Record, frozen=True):
    """Deleted or abandoned. Only this record lets the last copy of a chunk be deleted."""

    id: FileId


class Answered(_Record, frozen=True):
    """A request that has been carried out. Its client may not have heard so."""


class Member(_Record, frozen=True):
    """A worker to wait for after a restart."""


Record = Cluster | Directory | Upload | File | Condemned | Answered | Member


class Save(Struct, frozen=True):
    record: Record


class Erase(Struct, frozen=True):
    id: str
