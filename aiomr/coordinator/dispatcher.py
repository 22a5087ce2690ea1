"""Feeds events to the scheduler and executes its commands, always committing the journal first."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from aiomr.coordinator.journal import Journal
from aiomr.diagnosis.rules import diagnose
from aiomr.errors import ClusterError
from aiomr.net.connection import Connection, Disconnected
from aiomr.protocol.messages import JobListing, Selection, WaitingJob
from aiomr.protocol.model import JobPlan, JobStatus, PhaseStatus
from aiomr.protocol.orders import Dismiss, Order
from aiomr.scheduler.commands import AppendEntry, Command, JobEnded, LeaseEnded, Note
from aiomr.scheduler.events import Event, JobSubmitted
from aiomr.scheduler.scheduler import Scheduler

WAITING_TIMEOUT = 2.0

log = logging.getLogger("aiomr.coordinator")


class Dispatcher:
    def __init__(self, journal: Journal, bundles: Path, worker_timeout: float) -> None:
        self.journal = journal
        self.bundles = bundles
        self.scheduler = Scheduler(worker_timeout)
        self.workers: dict[str, Connection] = {}
        self.on_lease_end: Callable[[str], None] = lambda client: None
        self._loop = asyncio.get_running_loop()
        # Set, with the cause, if the journal and the scheduler may disagree. Nothing is done after that.
        self.halted: asyncio.Future[Exception | None] = self._loop.create_future()
        self._end_events: dict[str, asyncio.Event] = {}
        self._waiting: dict[WaitingJob, tuple[float, float]] = {}  # when each first and last asked
        self._pending: list[Command] = self.scheduler.restore(list(journal.live_entries()), time.monotonic())
        self.flush()
        bundles.mkdir(exist_ok=True)
        for bundle in bundles.iterdir():
            if self.scheduler.status(bundle.name) is None:
                bundle.unlink()

    def tell(self, event: Event) -> None:
        """Events that arrive together share one commit."""
        if self.halted.done():
            return
        with self._halt_on_error():
            commands = self.scheduler.handle(event, time.monotonic())
            if commands and not self._pending:
                self._loop.call_soon(self.flush)
            self._pending += commands

    def submit(self, plan: JobPlan) -> None:
        """Start a job. It is durable on return."""
        maps, reduces = PhaseStatus(len(plan.split_sizes), 0, 0, 0), PhaseStatus(plan.reducers, 0, 0, 0)
        status = JobStatus(
            plan.id,
            plan.name,
            "running",
            maps,
            reduces,
            {},
            {},
            is_workflow=plan.is_workflow,
            workflow=plan.workflow,
            owner=plan.owner.name if plan.owner else "",
        )
        with self._halt_on_error():
            self.journal.add_job(status, plan.output)
        self.tell(JobSubmitted(plan))
        self.settle()

    def log(self, job: str, source: str, text: str) -> None:
        with self._halt_on_error():
            self.journal.log(job, source, text)

    def settle(self) -> None:
        """Commit all pending changes, or raise Disconnected: clients see nothing that a restart undoes."""
        self.flush()
        if self.halted.done():
            raise Disconnected("The coordinator is stopping.")

    def flush(self) -> None:
        if self.halted.done():
            return
        commands, self._pending = self._pending, []
        with self._halt_on_error():
            for command in commands:
                self._write(command)
            self.journal.commit()
            for command in commands:
                self._execute(command)

    def halt(self, cause: Exception | None = None) -> None:
        if not self.halted.done():
            self.halted.set_result(cause)

    def jobs(self, select: Selection, id: str = "") -> list[JobListing]:
        self.settle()
        return [
            msgspec.structs.replace(job, status=self.scheduler.status(job.status.id) or job.status)
            for job in self.journal.jobs(select, id)
        ]

    def waiting_jobs(self, asking: WaitingJob | None = None) -> dict[WaitingJob, float]:
        """Since when each has waited for a worker. One counts for as long as its client keeps `asking`."""
        now = time.time()
        self._waiting = {
            job: times for job, times in self._waiting.items() if now - times[1] < WAITING_TIMEOUT
        }
        if self.scheduler.workers():
            self._waiting.clear()
        elif asking:
            self._waiting[asking] = self._waiting.get(asking, (now,))[0], now
        return {job: since for job, (since, _) in self._waiting.items()}

    def end_event(self, job: str) -> asyncio.Event:
        """Set when this live job's end is durable."""
        return self._end_events.setdefault(job, asyncio.Event())

    def _write(self, command: Command) -> None:
        match command:
            case AppendEntry(job, entry):
                self.journal.append(job, entry)
            case Note(text, job) if job:
                self.journal.log(job, "", text + "\n")
            case JobEnded(status, maps, reduces, slots):
                try:
                    status = msgspec.structs.replace(status, diagnosis=diagnose(maps, reduces, slots))
                except Exception:  # advice is not worth a job, or the coordinator
                    log.exception("Cannot diagnose the job %s.", status.id)
                self.journal.end_job(status)

    def _execute(self, command: Command) -> None:
        match command:
            case Order(worker) if connection := self.workers.get(worker):
                try:
                    connection.send(command)
                except ClusterError as error:  # too large; the worker's loss has the job retried or failed
                    log.error("Cannot send %s to a worker. %s", type(command).__name__, error.message)
                    connection.close()
                if isinstance(command, Dismiss) and not command.drained:
                    connection.close()
            case LeaseEnded(client):
                self.on_lease_end(client)
            case Note(text):
                log.info("%s", text)
            case JobEnded(status):
                with suppress(OSError):  # the next start removes it
                    (self.bundles / status.id).unlink()
                if end_event := self._end_events.pop(status.id, None):
                    end_event.set()

    @contextmanager
    def _halt_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.halt(error)
