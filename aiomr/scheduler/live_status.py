"""What a running job's status adds to its journal: counts so far, the time left, and a slow key."""

from operator import attrgetter

from msgspec.structs import replace

from aiomr.protocol.model import JobStatus
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.phase import Phase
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
    done += sum(attempt.done for attempt in _furthest(phase))
    job.rate.add(phase.kind, time, done / max(total, 1))


def with_progress(job: JobState, status: JobStatus, time: float) -> JobStatus:
    running = {}
    if maps := _furthest(job.maps):
        running["input_bytes"] = sum(attempt.done for attempt in maps)
        running["map_input_records"] = sum(attempt.records for attempt in maps)
        running["map_output_records"] = sum(attempt.pairs for attempt in maps)
    if reducers := _furthest(job.reduces):
        running["reduce_input_groups"] = sum(attempt.records for attempt in reducers)
        running["reduce_output_records"] = sum(attempt.pairs for attempt in reducers)
    return replace(
        status,
        maps=replace(status.maps, seconds_left=job.rate.seconds_left("map")),
        reduces=replace(status.reduces, seconds_left=job.rate.seconds_left("reduce")),
        running_stats=running,
        held_up_by=_slow_key(job, time),
    )


def _furthest(phase: Phase) -> list[AttemptState]:
    """One running attempt for each task that has not been counted already."""
    tasks = {attempt.task for attempt in phase.running.values()}
    return [max(task.attempts, key=attrgetter("done")) for task in tasks if not task.accepted]


def _slow_key(job: JobState, time: float) -> str:
    """A key holds the job up only when no other reducer is waiting to start."""
    busy = (attempt for attempt in job.reduces.running.values() if attempt.key)
    slowest = min(busy, key=lambda attempt: attempt.key_since, default=None)
    if slowest is None or job.reduces.waiting or time - slowest.key_since < SLOW_KEY_SECONDS:
        return ""
    seconds = time - slowest.key_since
    return f"Reducer {slowest.task.index} has been on the key {slowest.key} for {seconds:,.0f} s."
