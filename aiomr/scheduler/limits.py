"""The scheduler's limits and timeouts. Times are in seconds."""

MAX_MAPS = 1_000_000
MAX_REDUCERS = 100_000
MAX_COMMIT_BYTES = 56 << 20  # bytes for all of a job's parts, since one message carries them to be published

# How often one task may fail, in each way, before its job fails.
MAX_ATTEMPTS = 4  # errors, crashes and timeouts
MAX_DEATHS = 8  # workers lost while they ran it
MAX_FREE_RETRIES = 30  # failed fetches, corrupt outputs and workers' own faults
MAX_DISCARDS = 2  # tries at cleaning up after a job
SUSPECT_DEATHS = 2  # after this many, a task shares no worker with another such task

MAX_WORKER_FAILURES = 3  # tasks in a row that fail on one worker and succeed on another
MAX_FETCH_FAILURES = 2  # from one worker to another, before the second counts as unreachable from it
SET_ASIDE_SECONDS = 60.0  # how long a bad worker is not used, and fetch failures are remembered

DECLINE_SECONDS = 30.0  # before a worker is offered the tasks that it declined again
UNSCHEDULABLE_WAIT = 60.0  # for a worker that can run a task which all the others have declined

MAX_STEP = 0.3  # a longer gap between events is the coordinator's own pause, and does not count
LEASE = 15.0  # how long a client may be disconnected
REJOIN_WAIT = 5.0  # after a restart, for the workers that hold map outputs
LOCALITY_WAIT = 3.0  # before a worker takes splits that others hold
RETRY_WAIT = 1.0  # for a worker where the task has not failed; a last attempt waits up to task_timeout
KILL_WAIT = 1.0  # for killed attempts to end, before a job's last task
DISCARD_WAIT = 10.0  # for the whole clean-up after a job fails or is cancelled
DRAIN_ATTEMPTS_WAIT = 300.0  # for a draining worker's attempts
DRAIN_OUTPUTS_WAIT = 30.0  # and then for its map outputs to be fetched

ANNOUNCE_RATE = 1000  # Announces a second for one job, so batches grow with the cluster
ANNOUNCE_BATCH = 10_000  # map outputs in one Announce
LOOKAHEAD = 8  # waiting tasks considered for one slot

MAX_BACKUPS = 2  # for one task, one at a time
PACE_SAMPLES = 15  # the latest finished attempts, which give a phase's expected task time
SLOW_FACTOR = 3.0  # how many times its expected time a straggler takes
RATE_SPAN = 0.75  # the least time over which an attempt's rate is measured
EARLY_SLOW_FACTOR = 10.0  # in place of SLOW_FACTOR, for a rate that may include the task's set-up
SLOW_MARK_SECONDS = 60.0  # how long a worker that lost to a backup is the last choice, unless it speeds up
MIN_LATE_AGE = 1.0  # on such a worker, an attempt this old may be judged by a single progress report
# (seconds, factor): an attempt has stalled when it has made no progress for that many seconds, and for
# that factor times its expected time.
STALL_WORKING = (2.0, 2.0)
STALL_STARTING = (3.0, 2.0)  # it has reported nothing yet
STALL_UNMEASURED = (5.0, 4.0)  # it is fetching its input, or has read it all
