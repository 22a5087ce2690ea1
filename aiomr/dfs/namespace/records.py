"""The namespace as it is stored, in the journal and in backups: at most one record for each id.

A file's id has first an `UploadRecord`, then a `FileRecord`, and finally a `TombstoneRecord`.
"""

from typing import Annotated

from msgspec import Meta, Struct

from aiomr.dfs.paths import FileId
from aiomr.protocol.model import ClusterId

ROOT = ""  # the id of the top directory, which has no record


class _Record(Struct, frozen=True, gc=False):
    id: str


class ClusterRecord(_Record, frozen=True, tag="cluster"):
    """Workers keep each cluster's chunks apart, so a coordinator can touch only its own."""

    id: ClusterId


class DirectoryRecord(_Record, frozen=True, tag="directory"):
    parent: str
    name: str


class UploadRecord(_Record, frozen=True, tag="upload"):
    id: FileId


class FileRecord(_Record, frozen=True, tag="file"):
    id: FileId
    parent: str
    name: str
    size: Annotated[int, Meta(ge=0)]
    chunk_size: Annotated[int, Meta(gt=0)]
    written: float  # seconds since 1970, by the writer's clock

    @property
    def chunks(self) -> int:
        return -(-self.size // self.chunk_size)


class TombstoneRecord(_Record, frozen=True, tag="condemned"):
    """A deleted or abandoned file. Only this record lets the last replica of a chunk be deleted."""

    id: FileId


class RequestRecord(_Record, frozen=True, tag="answered"):
    """A request that has been carried out. Its client may have missed the reply, and send it again."""


class MemberRecord(_Record, frozen=True, tag="member"):
    """A worker to wait for after a restart."""


NamespaceRecord = (
    ClusterRecord
    | DirectoryRecord
    | UploadRecord
    | FileRecord
    | TombstoneRecord
    | RequestRecord
    | MemberRecord
)


class SaveRecord(Struct, frozen=True):
    record: NamespaceRecord


class EraseRecord(Struct, frozen=True):
    id: str
