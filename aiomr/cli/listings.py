"""The output of `aiomr jobs`, `workers` and `status`, as text and as JSON."""

import time
from collections.abc import Iterator
from typing import Any

import msgspec

from aiomr.cli.progress import describe_progress
from aiomr.cli.summary import diagnosis_lines, duration, indented, stat_rows
from aiomr.cli.tables import print_json, print_table
from aiomr.diagnosis.cache_use import cache_use
from aiomr.protocol.messages import JobListing
from aiomr.protocol.model import WorkerStatus
from aiomr.units import format_size


def print_workers(workers: list[WorkerStatus], as_json: bool) -> None:
    workers = sorted(workers, key=lambda worker: worker.info.name)
    if as_json:
        print_json([msgspec.to_builtins(w.info) | {"state": w.state, "running": w.running} for w in workers])
        return
    has_gpus = any(worker.info.gpus for worker in workers)
    rows = [
        [
            w.info.name,
            w.info.host,
            w.info.address,
            f"{w.running}/{w.info.slots}",
            format_size(w.info.memory),
            *[str(w.info.gpus)] * has_gpus,
            w.state,
        ]
        for w in workers
    ]
    print_table(["NAME", "HOST", "ADDRESS", "BUSY", "MEMORY", *["GPUS"] * has_gpus, "STATE"], rows)


def print_jobs(jobs: list[JobListing], as_json: bool) -> None:
    if as_json:
        print_json(list(map(_job_as_json, jobs)))
        return
    rows = [
        [
            job.status.id,
            job.status.name,
            job.status.state,
            _submitted_at(job),
            _elapsed(job),
            job.status.owner or "-",
            describe_progress(job.status),
        ]
        for job in jobs
    ]
    print_table(["ID", "NAME", "STATE", "SUBMITTED", "TIME", "OWNER", "PROGRESS"], rows)


def print_status(job: JobListing, steps: list[JobListing], as_json: bool) -> None:
    status = job.status
    if as_json:
        print_json(
            _job_as_json(job) | ({"steps": list(map(_job_as_json, steps))} if status.is_workflow else {})
        )
        return
    rows = [("progress", describe_progress(status))]
    if status.is_workflow:
        rows += [("file", status.description.file), *_step_rows(steps)]
    else:
        rows += stat_rows(status.stats_so_far, status.counters)
    rows += ("held up", status.held_up_by), ("cache", cache_use(status)), ("output", job.destination)
    rows.append(("owner", status.owner))
    rows = [(label, text) for label, text in rows if text]
    if status.waiting_for:
        rows.insert(0, ("waiting", f"for {status.waiting_for}"))
    print(
        f"{status.name} ({status.id}): {status.state} after {_elapsed(job)}, submitted {_submitted_at(job)}"
    )
    print(*indented(rows), *diagnosis_lines(status.diagnosis), *filter(None, [status.error]), sep="\n")


def _step_rows(steps: list[JobListing]) -> Iterator[tuple[str, str]]:
    for position, step in enumerate(steps):
        facts = f"{step.status.id} {step.status.name}: {step.status.state} after {_elapsed(step)}"
        yield "" if position else "steps", "; ".join(filter(None, [facts, cache_use(step.status)]))


def _job_as_json(job: JobListing) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(job)
    return {**fields.pop("status"), **fields}


def _submitted_at(job: JobListing) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(job.submitted))


def _elapsed(job: JobListing) -> str:
    return duration(max(0, (job.ended or time.time()) - job.submitted))
