"""The store's protocol: the messages between clients, workers and the coordinator."""

from typing import Annotated

from msgspec import Meta, Struct

from aiomr.dfs.access import Access, ModeChange
from aiomr.dfs.limits import MAX_CHUNK_SIZE
from aiomr.dfs.paths import ChunkId, FileId, StorePath
from aiomr.protocol.users import User

Count = Annotated[int, Meta(ge=0)]
ChunkSize = Annotated[int, Meta(gt=0, le=MAX_CHUNK_SIZE)]


class DfsMessage(Struct, frozen=True, tag=lambda name: f"store.{name}"):
    pass


class Peer(Struct, frozen=True, array_like=True):
    """A worker's identity and address, as readers and writers need them."""

    id: str  # of its work directory and host, so it outlasts the process
    name: str
    host: str
    address: str
    directory: str  # where its own tasks find its chunks


class Ok(DfsMessage, frozen=True):
    pass


class Error(DfsMessage, frozen=True):
    """May come in place of any reply. The code is a name from `errno`, whose numbers differ by system."""

    code: str
    text: str
    url: str = ""


class RetryLater(DfsMessage, frozen=True):
    """May come in place of any reply: ask again."""

    reason: str


# A client's requests to the coordinator. One with a `token` takes effect once, however often it is sent.


class Stat(DfsMessage, frozen=True):
    """Answered with a Listing of one entry, or none."""

    path: StorePath


class List(DfsMessage, frozen=True):
    """Answered with a Listing in order of path, which is a snapshot of one instant."""

    path: StorePath
    recursive: bool = False


class FileStatus(Struct, frozen=True, array_like=True):
    path: StorePath  # relative to the path in the request
    id: str
    is_directory: bool
    access: Access
    size: int = 0
    written: float = 0.0


class Listing(DfsMessage, frozen=True):
    entries: list[FileStatus]
    refusals: list[Error] = []  # for the directories below whose entries are left out
    more: bool = False


class MakeDirectories(DfsMessage, frozen=True):
    token: str
    path: StorePath
    like: StorePath | None = None  # a directory whose mode they take, if it exists, and not their parent's


class Rename(DfsMessage, frozen=True):
    """With `replace`, a file replaces a file and a directory an empty one."""

    token: str
    source: StorePath
    target: StorePath
    replace: bool
    parents: bool = False


class Remove(DfsMessage, frozen=True):
    token: str
    path: StorePath


class CheckRemoval(DfsMessage, frozen=True):
    """Answered with Ok if the user may remove what lies there or, with `replace`, overwrite it."""

    path: StorePath
    replace: bool


class SetAccess(DfsMessage, frozen=True):
    """An empty owner or group stays as it is."""

    token: str
    path: StorePath
    recursive: bool
    mode: ModeChange | None = None
    owner: str = ""
    group: str = ""


class InheritAccess(DfsMessage, frozen=True):
    """The user's tree at `path` takes its modes and groups from the one that it is about to replace."""

    token: str
    path: StorePath
    replaced: StorePath


class Destination(Struct, frozen=True):
    path: StorePath
    is_directory: bool
    parents: bool  # whether missing parent directories are made
    replace: bool
    append: bool = False  # to the file, if there is one


class Begin(DfsMessage, frozen=True):
    """Answered with Begun. The uploads last while this connection does, and a little longer."""

    files: list[FileId]
    destination: Destination


class Begun(DfsMessage, frozen=True):
    chunk_size: int


class Resume(DfsMessage, frozen=True):
    """These uploads now belong to this connection."""

    files: list[FileId]


class Place(DfsMessage, frozen=True):
    """Answered with a WritePipeline: the workers that should still get a replica of this chunk."""

    chunk: ChunkId
    size: ChunkSize
    near: str | None = None  # the name of the writer's own worker
    stored: list[str] = []
    failed: list[str] = []


class WritePipeline(DfsMessage, frozen=True):
    peers: list[Peer]


class Item(Struct, frozen=True, array_like=True):
    path: StorePath  # relative to the destination
    file: FileId | None = None  # None for a directory
    size: Count = 0


class Commit(DfsMessage, frozen=True):
    """Make all the items appear atomically. A directory comes before what it holds."""

    token: str
    destination: Destination
    items: list[Item]
    chunk_size: ChunkSize
    written: float


class Abandon(DfsMessage, frozen=True):
    files: list[FileId]


class Locate(DfsMessage, frozen=True):
    """Answered with Located, for `count` chunks of each file, from the one that holds the byte `offset`."""

    files: list[str]
    offset: Count
    count: Count


class Extent(Struct, frozen=True, array_like=True):
    """Its chunks hold the file's bytes from `start` to `end`, of which those before `valid_end` count."""

    id: str
    start: int
    end: int
    valid_end: int
    chunk_size: int
    first: int  # the index of the first chunk in `holders`
    holders: list[list[int]]  # for each chunk, positions in `peers`


class Located(DfsMessage, frozen=True):
    peers: list[Peer]
    layouts: list[list[Extent] | None]  # None for a file that is gone
    chunk_size: int  # of new files
    generation: str  # within which a file's bytes never change
    awaiting: bool  # whether workers are away that may soon be back


class GetHealth(DfsMessage, frozen=True):
    pass


class WorkerUse(Struct, frozen=True):
    peer: Peer
    chunks: int
    bytes: int
    free: int  # on its disk
    capacity: int
    foreign_bytes: int  # in chunks of other clusters
    leaving: bool


class Health(DfsMessage, frozen=True, tag="store.Health"):  # the dashboard's JSON shows its tag and fields
    files: int
    chunks: int
    bytes: int  # counting each file once
    missing: int  # chunks with no good replica on a live worker
    short: int  # chunks with some, but fewer than `wanted`
    damaged: int  # replicas that failed their checksums and have not been replaced
    replicas: int
    wanted: int  # `replicas`, or as many workers as there are
    copying: int
    awaited: int  # workers that are away and may soon be back
    workers: list[WorkerUse]


class Fsck(DfsMessage, frozen=True):
    """Answered with FsckReport."""

    delete_unknown: bool = False


class UnhealthyFile(Struct, frozen=True):
    url: str
    chunks: int
    missing: int
    short: int
    damaged: int


class FsckReport(DfsMessage, frozen=True):
    health: Health
    troubles: list[UnhealthyFile]  # the worst PAGE of those that the user may see
    troubled_files: int
    unknown_chunks: int  # of which the journal says nothing
    unknown_bytes: int


class Backup(DfsMessage, frozen=True):
    """Answered with Data: a backup file."""


class Data(DfsMessage, frozen=True):
    """This many bytes follow."""

    size: Count


Change = MakeDirectories | Rename | Remove | SetAccess | InheritAccess | Commit
Query = Stat | List | Locate | CheckRemoval | GetHealth | Fsck | Backup
NamespaceRequest = Change | Query | Begin | Resume | Place | Abandon


class DfsRequest(DfsMessage, frozen=True):
    """Every request to the coordinator is sent inside one of these."""

    user: User
    request: NamespaceRequest


# Requests to a worker.


class WriteChunk(DfsMessage, frozen=True):
    """Followed by the chunk's blocks, which are passed on to the `rest`. Answered with Written."""

    chunk: ChunkId
    size: ChunkSize
    rest: list[Peer]


NO_ROOM = "there is no room"  # the only refusal that does not indicate a fault


class Written(DfsMessage, frozen=True):
    """Each worker's outcome, by id. Workers that follow an unreachable one in the pipeline are left out."""

    stored: list[str]
    refused: dict[str, str]
    unreachable: dict[str, str]


class ReadChunk(DfsMessage, frozen=True):
    """Answered with Data: up to `count` blocks as they are stored, for the reader to verify."""

    chunk: ChunkId
    first: Count
    count: Count


class ReportBadChunk(DfsMessage, frozen=True):
    """A reader found this replica corrupt. Answered with Ok once the worker has verified it too."""

    chunk: ChunkId


class Scrub(DfsMessage, frozen=True):
    """Verify every chunk now. Answered with Scrubbed, again and again while there is `more`."""


class Scrubbed(DfsMessage, frozen=True):
    size: int  # bytes verified since the previous message
    damaged: int
    more: bool


ChunkRequest = WriteChunk | ReadChunk | ReportBadChunk | Scrub


# In a worker's session with the coordinator: its Inventory, and then reports from it and orders to it.


class Space(DfsMessage, frozen=True):
    """Sent once in each heartbeat interval."""

    free: int
    capacity: int
    foreign_bytes: int = 0


class Inventory(DfsMessage, frozen=True):
    peer: Peer
    space: Space
    chunks: dict[ChunkId, int]  # with their sizes
    damaged: list[ChunkId] = []
    leaving: bool = False
    more: bool = False


class ChunkStored(DfsMessage, frozen=True):
    """The worker has just written or read the whole chunk, and its checksums matched."""

    chunk: ChunkId
    size: int


class Damaged(DfsMessage, frozen=True):
    chunk: ChunkId


class Dropped(DfsMessage, frozen=True):
    """The worker has no replica of these chunks, good or damaged."""

    chunks: list[ChunkId]


class CopyFailed(DfsMessage, frozen=True):
    chunk: ChunkId
    reason: str


class Leave(DfsMessage, frozen=True):
    """The worker is draining: it takes no more chunks, and waits for Release."""


ChunkReport = Space | ChunkStored | Damaged | Dropped | CopyFailed | Leave


class Copy(DfsMessage, frozen=True):
    """Fetch a chunk from the first source that has it. Answered with ChunkStored or CopyFailed."""

    chunk: ChunkId
    size: int
    sources: list[Peer]


class Merge(DfsMessage, frozen=True):
    """Store the parts, joined, as a new chunk. Answered as a Copy is."""

    chunk: ChunkId
    parts: list[Copy]


class Verify(DfsMessage, frozen=True):
    """Answered with ChunkStored, Damaged, Dropped or CopyFailed."""

    chunk: ChunkId


class Delete(DfsMessage, frozen=True):
    """Answered with Dropped."""

    chunks: list[ChunkId]


class Release(DfsMessage, frozen=True):
    stranded: int  # last replicas that the worker keeps, because no other worker is left


ChunkOrder = Copy | Merge | Verify | Delete | Release
ChunkServerMessage = Inventory | ChunkReport
