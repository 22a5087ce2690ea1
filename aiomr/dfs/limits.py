"""The store's defaults, limits and timeouts. Times are in seconds."""

from aiomr.units import GiB, KiB, MiB

REPLICAS = 3
MAX_REPLICAS = 16
CHUNK_SIZE = 64 * MiB
MIN_CHUNK_SIZE, MAX_CHUNK_SIZE = 4 * KiB, 1 * GiB

MAX_NAME = 255  # bytes
MAX_PATH = 4096  # bytes
MAX_DEPTH = 256
MAX_CHUNKS = 1_000_000  # in one put or append
MAX_EXTENTS = 500_000  # in one file: the appends that have not been merged, and the merged ones
MAX_UPLOAD = 200_000  # files and directories that appear together
KEPT_TOMBSTONES = 250_000  # deleted extents whose chunks are still recognised when a worker comes back
KEPT_REQUESTS = 10_000  # changes that are recognised when a client asks for them again
PAGE = 5000  # items in one message of a long list

RESERVE = 64 * MiB  # of a worker's disk, kept free of chunks
MAX_LOAD = 128 * MiB  # that replication may be reading or writing on one worker at a time
MIN_WEIGHT = 16 * MiB  # what a small chunk counts for in that load
TOLERANCE = 0.05  # how far, as a share of the mean, a worker's use may stray before chunks move
REVIEWS_PER_TICK = 5000  # chunks whose replicas are checked in one tick
LOOKAHEAD = 200  # chunks considered in one search for something to copy
SHORT_LOOKAHEAD = 4  # the same, between ticks, when one copy has ended

MAX_MERGED = 64 * MiB  # or the chunk size, if that is less. A worker holds this much in memory to merge it.
MERGED_EXTENTS = 8, 1000  # the fewest and the most that one merge joins
MERGE_INTERVAL = 0.5

MAX_STEP = 1.0  # a longer gap between events is the coordinator's own pause, and does not count
REJOIN_WAIT = (3.0, 60.0)  # the bounds on how long a worker is waited for; between them, the worker timeout
RESTART_UPLOAD_WAIT = 3600.0  # for a writer to notice that the coordinator has restarted
REPLICATION_TIMEOUT = 600.0  # for a worker to copy or verify a chunk
REPLICATION_RETRY = 1.0
BALANCE_INTERVAL = 1.0  # while there is nothing to move

RETRY_TIMEOUT = 90.0  # for a client to keep retrying an unreachable coordinator or worker
ROOM_WAIT = 3.0  # of a writer, for heartbeats to report space that has just been freed
READ_TIMEOUT = 10.0  # of silence, before a reader turns to another replica
WRITE_TIMEOUT = 30.0  # of silence, for each worker further down a pipeline
