"""The dashboard's JSON replies.

The browser keeps a job's history and asks only for what is new, a page at a time. So no request blocks the
coordinator's loop for long, and the coordinator keeps no state for each browser.
"""

import time
from collections.abc import Iterable
from typing import Any

from aiomr.coordinator.daemon import Coordinator
from aiomr.coordinator.dispatcher import Dispatcher
from aiomr.coordinator.journal import LOG_PAGE, Journal
from aiomr.diagnosis.cache_use import cache_use
from aiomr.protocol.diagnosis import read_evidence
from aiomr.protocol.journal_entries import EndedEntry, EpochEntry, JournalEntry, StartedEntry, SubmittedEntry
from aiomr.protocol.messages import JobListing, LogLine, WaitingJob
from aiomr.scheduler.job_state import ATTEMPT_STATS
from aiomr.version import VERSION

View = dict[str, Any]

PAGE = 500  # journal entries in one reply; an entry with long errors or many counters counts as several
LOG_PAGES = 5

_LISTED_STATS = (
    *("steps", "cached_steps", "map_tasks", "reduce_tasks", "cached_maps", "cached_reduces"),
    *ATTEMPT_STATS,
    *("skipped_records", "skipped_files"),
)


def cluster(coordinator: Coordinator) -> View:
    dispatcher = coordinator.dispatcher
    waiting = dispatcher.waiting_jobs()
    return {
        "now": time.time(),
        "version": VERSION,
        "address": str(coordinator.address),
        "worker_command": coordinator.worker_command,
        "jobs": [_listed(job, waiting) for job in reversed(dispatcher.jobs("entries"))],
        "waiting": [{"name": job.name, "since": since} for job, since in waiting.items() if not job.workflow],
        "workers": sorted(dispatcher.scheduler.workers(), key=lambda worker: worker.info.name),
        "store": coordinator.health(),
    }


def job(dispatcher: Dispatcher, listing: JobListing, entry: int, line: int) -> View:
    """A job or a workflow as it stands, with what has followed the numbered journal entry and log line."""
    status, id, waiting = listing.status, listing.status.id, dispatcher.waiting_jobs()
    events, entry, more_events = _events(dispatcher.journal, id, entry)
    lines = _log(dispatcher.journal, id, line)
    workflows = dispatcher.jobs("prefix", status.workflow) if status.workflow else []
    return {
        "now": time.time(),
        "job": _listed(listing, waiting)
        | {
            "output": listing.destination,
            "description": status.description,
            "error": status.error,
            "stats": status.stats_so_far,
            # As text, since JavaScript would round a large one.
            "counters": [(name, f"{count:,}") for name, count in sorted(status.counters.items())],
            "diagnosis": status.diagnosis,
        },
        "workflow": next((_listed(workflow, waiting) for workflow in workflows), None),
        "steps": [_listed(step, waiting) for step in dispatcher.jobs("steps", id)],
        "progress": {str(a.attempt): (a.done, a.total) for a in dispatcher.scheduler.running(id) if a.total},
        "events": events,
        "log": lines,
        "entry": entry,
        "line": lines[-1].number if lines else line,
        "more": more_events or len(lines) == LOG_PAGES * LOG_PAGE,
    }


def _listed(job: JobListing, waiting: Iterable[WaitingJob]) -> View:
    status = job.status
    next_step_waits = status.state == "running" and any(step.workflow == status.id for step in waiting)
    return {
        "id": status.id,
        "name": status.name,
        "state": status.state,
        "owner": status.owner,
        "submitted": job.submitted,
        "ended": job.ended,
        "maps": status.maps,
        "reduces": status.reduces,
        "waiting_for": "a worker" if next_step_waits else status.waiting_for,
        "held_up_by": status.held_up_by,
        "findings": len(status.diagnosis.findings),
        "stats": {name: status.stats[name] for name in _LISTED_STATS if status.stats.get(name)},
        "cache": cache_use(status),
        "is_workflow": status.is_workflow,
        "step": status.step,
        "file": status.description.file,
    }


def _log(journal: Journal, job: str, after: int) -> list[LogLine]:
    lines: list[LogLine] = []
    for _ in range(LOG_PAGES):
        lines += journal.read_log(job, lines[-1].number if lines else after)
    return lines


def _events(journal: Journal, job: str, after: int) -> tuple[list[View], int, bool]:
    """The events, the number of the last entry read, and whether more may follow."""
    events, weight = [], 0
    for number, when, entry in journal.history(job, after):
        after = number
        if event := _event(entry):
            events.append(event | {"time": when})
        weight += _weight(entry)
        if weight >= PAGE:
            return events, after, True
    return events, after, False


def _weight(entry: JournalEntry) -> int:
    if isinstance(entry, EndedEntry) and entry.report:
        return 1 + len(entry.report.counters) // 20 + len(entry.report.details) // 500
    if isinstance(entry, EndedEntry) and entry.failure:
        return 1 + len(entry.failure.message) // 500
    return 1


def _event(entry: JournalEntry) -> View | None:
    match entry:
        case SubmittedEntry(plan):
            return {"type": "submitted", "splits": plan.split_sizes}
        case StartedEntry(attempt, worker, backup):
            task = {"kind": attempt.kind, "index": attempt.index}
            return {"type": "started", "name": str(attempt), "worker": worker, "backup": backup} | task
        case EndedEntry(attempt, verdict, _, failure):
            why = {"cause": failure.cause, "why": failure.message} if failure else {"why": entry.reason}
            return {"type": "ended", "name": str(attempt), "verdict": verdict} | why | _work(entry)
        case EpochEntry():
            return {"type": "epoch"}
    return None


def _work(end: EndedEntry) -> View:
    if end.report is None or end.attempt.kind not in ("map", "reduce"):
        return {}
    kind, stats = end.attempt.kind, end.report.stats
    work: View = {
        "read": stats.get(f"{kind}_input_records", 0),
        "wrote": stats.get(f"{kind}_output_records", 0),
        "cached": end.report.is_cached,
    }
    if kind == "reduce" and (evidence := read_evidence(end.report.details)):
        work |= {"bytes": evidence.size, "topKey": evidence.top_key, "topValues": evidence.top_values}
    return work
