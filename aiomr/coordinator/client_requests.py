"""The coordinator's handlers for clients' requests, and for workers' requests for a job's bundle."""

import asyncio
import os
import re
import time
from collections import Counter
from contextlib import suppress

from aiomr.coordinator.dispatcher import Dispatcher
from aiomr.coordinator.journal import KEPT_JOBS, LOG_PAGE
from aiomr.coordinator.worker_sessions import require_same_python
from aiomr.filesystem import sync_path
from aiomr.machine import remedy
from aiomr.net.connection import Connection, Rejected
from aiomr.net.file_transfer import receive_file, send_file
from aiomr.protocol.messages import (
    JOB_ID,
    Cancel,
    Done,
    EndWorkflow,
    FetchBundle,
    JobListing,
    Jobs,
    Lease,
    ListJobs,
    ListWorkers,
    Submit,
    Update,
    Watch,
    Workers,
)
from aiomr.scheduler.events import ClientJoined, ClientLost, JobCancelled, WorkflowEnded

ClientRequest = Submit | Watch | Cancel | EndWorkflow | ListJobs | ListWorkers | Lease | FetchBundle

UPDATE_INTERVAL = 0.1
QUIET_INTERVAL = 1.0  # between updates that say nothing new


class ClientRequests:
    def __init__(self, dispatcher: Dispatcher, setting: str, *, sync: bool) -> None:
        """`setting` is what the user changes to move the coordinator's directory."""
        self._setting = setting
        self._dispatcher = dispatcher
        self._sync = sync
        self._leases: Counter[str] = Counter()  # a client that reconnects may have two for a while

    async def answer(self, connection: Connection, request: ClientRequest) -> None:
        match request:
            case Submit():
                await self._submit(connection, request)
            case Watch():
                await self._watch(connection, request)
            case Cancel(job):
                self._dispatcher.tell(JobCancelled(self._job(job).status.id))
                self._dispatcher.settle()
                connection.send(Done())
            case EndWorkflow(workflow, outcome, error):
                self._dispatcher.tell(WorkflowEnded(workflow, outcome, error))
                self._dispatcher.settle()
                connection.send(Done())
            case ListJobs(select, id):
                connection.send(Jobs(self._dispatcher.jobs(select, id)))
            case ListWorkers(waiting):
                self._dispatcher.waiting_jobs(waiting)
                connection.send(Workers(self._dispatcher.scheduler.workers(), len(self._leases)))
            case Lease(client):
                await self._hold_lease(connection, client)
            case FetchBundle(job):
                await self._send_bundle(connection, job)

    async def _submit(self, connection: Connection, submit: Submit) -> None:
        """A client that lost its connection submits again, perhaps while its first upload still runs."""
        dispatcher, plan = self._dispatcher, submit.plan
        if not re.match(JOB_ID, plan.id):
            raise Rejected(f"{plan.id!r} is not a job's id.")
        require_same_python(submit.python, "This submit")
        upload = dispatcher.bundles / f"{plan.id}.{os.urandom(4).hex()}"
        try:
            dispatcher.bundles.mkdir(mode=0o700, parents=True, exist_ok=True)  # a temp cleaner may have come
            await receive_file(connection, upload, submit.bundle_size, sync=self._sync)
            if not dispatcher.jobs("prefix", plan.id):
                if refusal := dispatcher.scheduler.refusal(plan):
                    raise Rejected(refusal)
                upload.rename(dispatcher.bundles / plan.id)
                if self._sync:
                    sync_path(dispatcher.bundles)
                dispatcher.submit(plan)
        except OSError as error:
            raise Rejected(
                f"The coordinator cannot store the job in {dispatcher.bundles}: {error.strerror}.",
                remedy(error, self._setting),
            ) from None
        finally:
            with suppress(OSError):
                upload.unlink()
        connection.send(Done())

    async def _watch(self, connection: Connection, watch: Watch) -> None:
        seen, last_status, last_sent = watch.after, None, 0.0
        while True:
            job = self._job(watch.job)
            lines = self._dispatcher.journal.read_log(job.status.id, seen)
            caught_up = len(lines) < LOG_PAGE
            last = caught_up and (job.ended is not None or not watch.follow)
            if last or lines or job.status != last_status or time.monotonic() - last_sent > QUIET_INTERVAL:
                connection.send(Update(job.status, lines, last))
                seen = lines[-1].number if lines else seen
                last_status, last_sent = job.status, time.monotonic()
            if last:
                return
            end_event = self._dispatcher.end_event(job.status.id) if caught_up else None
            await connection.drain()
            if end_event:
                with suppress(TimeoutError):
                    await asyncio.wait_for(end_event.wait(), UPDATE_INTERVAL)

    async def _hold_lease(self, connection: Connection, client: str) -> None:
        goodbye = False
        self._leases[client] += 1
        self._dispatcher.tell(ClientJoined(client))
        try:
            connection.send(Done())
            # No heartbeats, since the client's own code may block its loop. TCP keep-alive bounds the wait.
            await connection.receive(Done, None)
            goodbye = True
        finally:
            self._leases[client] -= 1
            if goodbye or not self._leases[client]:
                self._dispatcher.tell(ClientLost(client, goodbye))
            if not self._leases[client]:
                del self._leases[client]

    async def _send_bundle(self, connection: Connection, job: str) -> None:
        try:
            await send_file(connection, self._dispatcher.bundles / job)
        except FileNotFoundError:
            raise Rejected(f"The coordinator no longer has the job {job}.") from None

    def _job(self, prefix: str) -> JobListing:
        match self._dispatcher.jobs("prefix", prefix):
            case [job]:
                return job
            case []:
                raise Rejected(f"There is no job {prefix!r}.", f"`aiomr jobs` lists the last {KEPT_JOBS}.")
        raise Rejected(f"Several jobs' ids start with {prefix!r}.", "Give more of the id.")
