"""The namespace as it is stored, in the journal and in backups: at most one record for each id.

A file's id has first an `UploadRecord`, then a `FileRecord`, and finally a `TombstoneRecord`. An
append's has an `ExtentRecord` in the middle. A field that the first release lacked has a default.
"""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct

from aiomr.dfs.access import OPEN_DIRECTORY, OPEN_FILE, Access
from aiomr.dfs.paths import ExtentId, FileId, MergedRange, chunk_id, is_merged
from aiomr.protocol.model import ClusterId

ROOT = ""  # the id of the top directory, which has no record until its access is changed


class _Record(Struct, frozen=True, gc=False):
    id: str


class ClusterRecord(_Record, frozen=True, tag="cluster"):
    """Workers keep each cluster's chunks apart, so a coordinator can touch only its own."""

    id: ClusterId
    # New at each restore, after which a file's next append may take the offset of one that was forgotten.
    generation: str = "0"


class DirectoryRecord(_Record, frozen=True, tag="directory"):
    parent: str
    name: str
    access: Access = OPEN_DIRECTORY


class UploadRecord(_Record, frozen=True, tag="upload"):
    id: FileId


class ExtentRecord(_Record, frozen=True, tag="extent"):
    """The bytes that one append added to a file, or several appends that have been merged."""

    id: ExtentId
    file: FileId
    offset: Annotated[int, Meta(ge=0)]
    size: Annotated[int, Meta(ge=0)]
    chunk_size: Annotated[int, Meta(gt=0)]
    written: float
    generation: str

    @property
    def end(self) -> int:
        return self.offset + self.size

    @property
    def stored(self) -> range:
        """The offsets that its chunks hold. Only a merged chunk may hold more than the extent uses."""
        return range(*MergedRange.of(self.id)[2:]) if is_merged(self.id) else range(self.offset, self.end)

    @property
    def chunk_count(self) -> int:
        return -(-self.size // self.chunk_size)

    def chunks(self) -> Iterator[str]:
        return (chunk_id(self.id, index) for index in range(self.chunk_count))


class FileRecord(_Record, frozen=True, tag="file"):
    id: FileId
    parent: str
    name: str
    size: Annotated[int, Meta(ge=0)]  # before any append
    chunk_size: Annotated[int, Meta(gt=0)]
    written: float  # seconds since 1970, by the writer's clock
    access: Access = OPEN_FILE

    @property
    def first_extent(self) -> ExtentRecord:
        return ExtentRecord(self.id, self.id, 0, self.size, self.chunk_size, self.written, "")


class TombstoneRecord(_Record, frozen=True, tag="condemned"):
    """A deleted, merged or abandoned extent. Only this record lets the last replica of a chunk be deleted."""

    id: ExtentId
    was_committed: bool = False  # tells an append that is sent again whether it landed


class RequestRecord(_Record, frozen=True, tag="answered"):
    """A request that has been carried out. Its client may have missed the reply, and send it again."""


class MemberRecord(_Record, frozen=True, tag="member"):
    """A worker to wait for after a restart."""


NamespaceRecord = (
    ClusterRecord
    | DirectoryRecord
    | UploadRecord
    | FileRecord
    | ExtentRecord
    | TombstoneRecord
    | RequestRecord
    | MemberRecord
)


class SaveRecord(Struct, frozen=True):
    record: NamespaceRecord


class EraseRecord(Struct, frozen=True):
    id: str
