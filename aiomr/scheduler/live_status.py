"""What a running job's status adds to its journal: counts so far, the time left, and a slow key."""

from collections import Counter

from msgspec.structs import replace

from aiomr.protocol.model import JobStatus
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.task_state import AttemptState

SLOW_KEY_SECONDS = 2.0


def sample_rate(job: JobState, time: float) -> None:
    """Work is weighed in input bytes or in pairs, since tasks differ in size."""
    phase, stats = job.current, job.counters.stats
    if phase.kind not in ("map", "reduce") or not job.rate.is_due(time):
        return
    if phase is job.maps:
        done, total = stats.get("input_bytes", 0), job.input_size
    else:
        done, total = stats.get("reduce_input_records", 0), stats.get("shuffle_records", 0)
    done += sum(attempt.done for attempt in _furthest(job) if attempt.task.kind == phase.kind)
    job.rate.add(phase.kind, time, done / max(total, 1))


def with_progress(job: JobState, status: JobStatus, time: float) -> JobStatus:
    running: Counter[str] = Counter()
    for attempt in _furthest(job):
        if attempt.task.kind == "map":
            running.update(
                input_bytes=attempt.done, map_input_records=attempt.records, map_output_records=attempt.pairs
            )
        else:
            running.update(reduce_input_groups=attempt.records, reduce_output_records=attempt.pairs)
    return replace(
        status,
        maps=replace(status.maps, seconds_left=job.rate.seconds_left("map")),
        reduces=replace(status.reduces, seconds_left=job.rate.seconds_left("reduce")),
        running_stats=dict(running),
        held_up_by=_slow_key(job, time),
    )


def _furthest(job: JobState) -> list[AttemptState]:
    """One running attempt for each task that has not been counted already."""
    tasks = {attempt.task for phase in (job.maps, job.reduces) for attempt in phase.running.values()}
    return [max(task.attempts, key=lambda attempt: attempt.done) for task in tasks if not task.accepted]


def _slow_key(job: JobState, time: float) -> str:
    """A key holds the job up only when no other reducer is waiting to start."""
    busy = (attempt for attempt in job.reduces.running.values() if attempt.key)
    slowest = min(busy, key=lambda attempt: attempt.key_since, default=None)
    if slowest is None or job.reduces.waiting or time - slowest.key_since < SLOW_KEY_SECONDS:
        return ""
    seconds = time - slowest.key_since
    return f"Reducer {slowest.task.index} has been on the key {slowest.key} for {seconds:,.0f} s."
