"""The cluster's state in Prometheus's text format, read afresh for each scrape."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from aiomr.coordinator.daemon import Coordinator
from aiomr.dfs.protocol import Health
from aiomr.protocol.messages import JobListing
from aiomr.protocol.model import JobStateName, JobStatus, WorkerStateName, WorkerStatus
from aiomr.version import VERSION

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ATTEMPT_KINDS = ("failed", "lost", "backup")


def render(coordinator: Coordinator) -> bytes:
    registry = CollectorRegistry()
    registry.register(_ClusterCollector(coordinator))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _ClusterCollector(Collector):
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    def collect(self) -> Iterator[Metric]:
        dispatcher = self._coordinator.dispatcher
        jobs = dispatcher.jobs("jobs")
        yield _gauge("build_info", "The coordinator's version.", ["version"], {(VERSION,): 1})
        yield from _workers(dispatcher.scheduler.workers())
        yield from _store(self._coordinator.health())
        yield from _history(jobs, [job for job in dispatcher.jobs("entries") if job.status.is_workflow])
        yield from _running([job.status for job in jobs if job.ended is None])


def _gauge(name: str, help: str, labels: list[str], samples: Mapping[tuple[str, ...], float]) -> Metric:
    family = GaugeMetricFamily(f"aiomr_{name}", help, labels=labels)
    for values, sample in samples.items():
        family.add_metric(values, sample)
    return family


def _by_state(states: Iterable[str], seen: Iterable[str]) -> dict[tuple[str, ...], float]:
    counts = Counter(seen)
    return {(state,): counts[state] for state in states}


def _workers(workers: list[WorkerStatus]) -> Iterator[Metric]:
    states = _by_state(get_args(WorkerStateName), (worker.state for worker in workers))
    yield _gauge("workers", "Connected workers.", ["state"], states)
    yield _gauge("slots", "Each worker's slots.", ["worker"], {(w.info.name,): w.info.slots for w in workers})
    yield _gauge(
        "busy_slots", "Each worker's slots in use.", ["worker"], {(w.info.name,): w.running for w in workers}
    )


def _store(health: Health) -> Iterator[Metric]:
    for name, help, figure in (
        ("files", "Stored files.", health.files),
        ("bytes", "Their size, counting each once.", health.bytes),
        ("chunks", "Their chunks.", health.chunks),
        ("missing_chunks", "Chunks with no good replica on a live worker.", health.missing),
        ("short_chunks", "Chunks with too few replicas.", health.short),
        ("damaged_replicas", "Replicas that failed their checksums, until replaced.", health.damaged),
    ):
        yield GaugeMetricFamily(f"aiomr_store_{name}", help, figure)
    free: dict[tuple[str, ...], float] = {(use.peer.name,): use.free for use in health.workers}
    yield _gauge("store_free_bytes", "Room on each worker's disk.", ["worker"], free)


def _history(jobs: list[JobListing], workflows: list[JobListing]) -> Iterator[Metric]:
    states = _by_state(get_args(JobStateName), (job.status.state for job in jobs))
    yield _gauge("jobs", "Running jobs, and the ended ones that the journal keeps.", ["state"], states)
    ends: dict[tuple[str, ...], float] = {}
    durations: dict[tuple[str, ...], float] = {}
    for job in sorted(jobs + workflows, key=lambda job: job.ended or 0):
        if job.ended is not None:
            labels = job.status.name, job.status.state
            ends[labels], durations[labels] = job.ended, job.ended - job.submitted
    names = ["name", "state"]
    yield _gauge("last_job_end_timestamp_seconds", "When a job of this name last ended so.", names, ends)
    yield _gauge("last_job_duration_seconds", "How long that job took.", names, durations)


def _running(jobs: list[JobStatus]) -> Iterator[Metric]:
    labels = ["id", "name"]  # Prometheus keeps `job` for itself
    progress = GaugeMetricFamily(
        "aiomr_job_progress_ratio", "How far each running job is.", labels=[*labels, "phase"]
    )
    tasks = GaugeMetricFamily(
        "aiomr_job_tasks", "Each running job's tasks.", labels=[*labels, "phase", "state"]
    )
    mishaps = CounterMetricFamily(
        "aiomr_job_mishaps", "Each running job's failed, lost and backup attempts.", labels=[*labels, "kind"]
    )
    for job in jobs:
        for name, phase in ("map", job.maps), ("reduce", job.reduces):
            progress.add_metric([job.id, job.name, name], phase.fraction)
            waiting = max(0, phase.tasks - phase.done - phase.running)
            for state, count in ("waiting", waiting), ("running", phase.running), ("done", phase.done):
                tasks.add_metric([job.id, job.name, name, state], count)
        for kind in _ATTEMPT_KINDS:
            mishaps.add_metric([job.id, job.name, kind], job.stats.get(f"{kind}_attempts", 0))
    yield from (progress, tasks, mishaps)
