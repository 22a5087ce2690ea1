"""The cluster runner: submits jobs to a coordinator, under a lease that ends them if the client is lost."""

import asyncio
import os
import time
from bisect import bisect_right
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from aiomr.errors import ClusterError, UsageError
from aiomr.net.address import Address
from aiomr.net.background import BackgroundTasks
from aiomr.net.cluster_key import Key
from aiomr.net.connection import Connection, Disconnected, Rejected
from aiomr.net.endpoints import dial
from aiomr.net.pool import ConnectionPool
from aiomr.protocol.messages import (
    Cancel,
    Done,
    EndWorkflow,
    FilesFound,
    Lease,
    ListWorkers,
    Message,
    WaitingJob,
    Workers,
)
from aiomr.protocol.model import Description, JobPlan, JobStatus, Outcome, WorkerInfo
from aiomr.protocol.packages import Environment, ModulesFound
from aiomr.protocol.users import current_user
from aiomr.runners.base import JobListener, MainAttempt, QuietListener, Runner, Submission
from aiomr.runners.coordinator_client import RECONNECT_DELAY, CoordinatorClient
from aiomr.runners.package_check import PackageCheck
from aiomr.storage import StorageContext
from aiomr.submit.plan import Capacity, new_job_id
from aiomr.submit.shared_path_probe import SharedPathProbe
from aiomr.submit.staging import DfsStager
from aiomr.submit.threads import in_thread
from aiomr.tasks.spec import JobSpec, WorkflowStage

if TYPE_CHECKING:
    from aiomr.packages.environments import LocalEnvironment

CANCEL_TIMEOUT = 15.0
MIN_WORKERS_TIMEOUT = 600.0
WORKER_POLL_INTERVAL = 0.1
PROBE_TIMEOUT = 5.0

T = TypeVar("T")


class ClusterRunner(Runner):
    """`open` takes the lease. Without a lease, a job does not end when its client goes away."""

    outlives_client = True

    def __init__(
        self, address: Address, key: Key, min_workers: int = 1, environment: "LocalEnvironment | None" = None
    ) -> None:
        self.packages = environment.packages if environment else ()
        self.uploaded: Environment | None = None  # whose wheels the coordinator has
        self._environment = environment
        self._uploading = asyncio.Lock()
        self._min_workers = min_workers
        self._package_check = PackageCheck(lambda worker, request: self._ask(worker, ModulesFound, request))
        self.description = f"on the cluster at {address}"
        self.coordinator = CoordinatorClient(address, key)
        self._client_id = os.urandom(8).hex()
        self._lease: Connection | None = None
        self._workers: list[WorkerInfo] = []
        self._probe = SharedPathProbe()
        self._probe_connections = ConnectionPool(key, relay=address)  # this host may reach no other
        storage = StorageContext(str(address), key.path)
        self.stager = self._stager = DfsStager(storage, self._probe, self._client_id)
        self._background = BackgroundTasks()

    async def open(self) -> None:
        try:
            if self.workflow:  # a detached one, whose coordinator may be restarting
                self._lease = await self.coordinator.retry(lambda _: self._take_lease(), QuietListener())
            else:
                self._lease = await self._take_lease()
        except Disconnected as error:
            raise ClusterError(
                error.message, "Start `aiomr coordinator` there, check the address, or run with --local."
            ) from None
        self._background.start(self._keep_lease())

    async def close(self) -> None:
        self._stager.close()
        await self._background.stop()
        if self._lease:
            self._lease.send(Done())
            self._lease.close()
        self.coordinator.close()
        self._probe_connections.close()

    async def capacity(self, job_name: str, listener: JobListener) -> Capacity:
        """Only the first job waits for more than one worker, so that losing one does not halt a workflow."""
        waiting = WaitingJob(job_name, self._client_id, self.workflow and self.workflow.workflow)
        deadline, notified = time.monotonic() + MIN_WORKERS_TIMEOUT, None
        while True:
            reply: Workers = await self.coordinator.retry(
                lambda _: self.coordinator.ask(ListWorkers(waiting), Workers), listener
            )
            workers = [worker.info for worker in reply.workers if worker.state != "draining"]
            if len(workers) >= (wanted := self._min_workers):
                break
            if wanted > 1 and time.monotonic() > deadline:
                raise ClusterError(
                    f"After {MIN_WORKERS_TIMEOUT:g} s there are {len(workers):,} of {wanted:,} workers.",
                    "Start more, or lower --min-workers.",
                )
            if notified != len(workers):
                notified = len(workers)
                whom = "a worker" if wanted == 1 else f"{wanted:,} workers, with {len(workers):,} so far"
                command = f"aiomr worker --connect {self.coordinator.address}"
                listener.notice(f"Waiting for {whom}. Start one with: {command}")
            await asyncio.sleep(WORKER_POLL_INTERVAL)
        self._workers, self._min_workers = workers, 1
        self._probe.targets = {info.id: partial(self._ask, info, FilesFound) for info in workers}
        sizes = [(info.slots, info.gpus) for info in workers]
        return Capacity(sum(info.slots for info in workers), min(info.memory for info in workers), sizes)

    async def check_packages(
        self, name: str, modules: Iterable[str], required: Collection[str], listener: JobListener
    ) -> None:
        await self._package_check.run(name, modules, required, self.packages, self._workers, listener.notice)

    async def begin_workflow(self, name: str, description: Description, listener: JobListener) -> None:
        plan = JobPlan(
            new_job_id(),
            name,
            [],
            0,
            description.destination,
            self._client_id,
            description=description,
            is_workflow=True,
            owner=current_user(),
        )
        await self.coordinator.retry(lambda _: self.coordinator.submit(plan, None), listener)
        self.workflow = MainAttempt(plan.id)

    async def end_workflow(self, outcome: Outcome, error: str) -> None:
        """If the coordinator is unreachable, it cancels the workflow itself when the lease expires."""
        assert self.workflow
        request = EndWorkflow(self.workflow.workflow, outcome, error)
        with suppress(ClusterError, TimeoutError):
            async with asyncio.timeout(CANCEL_TIMEOUT):
                await self.coordinator.retry(lambda _: self.coordinator.ask(request, Done), QuietListener())

    async def run(self, submission: Submission, listener: JobListener) -> JobStatus:
        plan = self._plan(submission)
        await self._upload_environment(listener)
        bundle = await in_thread(partial(submission.write_bundle, self.uploaded))
        try:
            try:
                await self.coordinator.retry(lambda _: self.coordinator.submit(plan, bundle), listener)
            except Rejected as error:
                raise UsageError(error.message, error.hint) from None
            return await self.coordinator.watch(plan.id, listener, follow=not submission.detach)
        except (UsageError, ClusterError):
            raise
        except BaseException:
            await self._cancel(plan.id, listener)
            raise

    async def _upload_environment(self, listener: JobListener) -> None:
        platforms = {info.platform for info in self._workers}
        async with self._uploading:
            if self._environment and not (self.uploaded and platforms <= self.uploaded.wheels.keys()):
                from aiomr.runners.wheel_upload import upload_environment

                self.uploaded = await upload_environment(
                    self._environment, platforms, self.coordinator, listener
                )

    async def _ask(self, worker: WorkerInfo, expected: type[T], request: Message) -> T:
        async with self._probe_connections.borrow(Address.parse(worker.address), PROBE_TIMEOUT) as connection:
            reply: T = await connection.ask(request, expected, PROBE_TIMEOUT)
            return reply

    def _plan(self, submission: Submission) -> JobPlan:
        spec = submission.spec
        checked = [info.name for info in self._workers if not self._probe.ignored(info.id)]
        return JobPlan(
            spec.id,
            spec.name,
            [spec.split_size(index) for index in range(len(spec.splits))],
            spec.reducers,
            spec.output_url.encode(errors="backslashreplace").decode(),
            client=self._client_id if self._lease and not submission.detach else None,
            split_places=_preferred_hosts(spec, self._workers),
            speculation=submission.speculation,
            task_timeout=submission.task_timeout,
            skip_bad_records=spec.skip_bad_records,
            checked_workers=checked if self._workers else None,
            task_cpus=spec.task_cpus,
            task_gpus=spec.task_gpus,
            description=submission.description,
            is_workflow=isinstance(spec.stage, WorkflowStage),
            workflow=self.workflow and self.workflow.workflow,
            main_attempt=self.workflow.number if self.workflow else 0,
            owner=current_user(),
        )

    async def _cancel(self, job: str, listener: JobListener) -> None:
        """If the coordinator is unreachable, it cancels the job itself when the lease expires."""
        with suppress(ClusterError, TimeoutError):
            async with asyncio.timeout(CANCEL_TIMEOUT):
                await self.coordinator.ask(Cancel(job), Done)
                listener.progress(await self.coordinator.watch(job, QuietListener()))

    async def _take_lease(self) -> Connection:
        connection = await dial(self.coordinator.address, self.coordinator.key)
        await connection.ask(Lease(self._client_id), Done)
        return connection

    async def _keep_lease(self) -> None:
        assert self._lease
        while True:
            with suppress(ClusterError):
                await self._lease.receive(Done, None)
            await asyncio.sleep(RECONNECT_DELAY)
            with suppress(ClusterError):
                self._lease = await self._take_lease()


def _preferred_hosts(spec: JobSpec, workers: list[WorkerInfo]) -> list[list[str]]:
    """For each split, the hosts that hold the middle of its largest piece."""
    if not any(file.file.blocks for file in spec.files) or not all(spec.splits):
        return []
    # HDFS may know a worker's host by its address, or with a domain that the worker's host name lacks.
    aliases = {Address.parse(worker.address).host: worker.host for worker in workers}
    aliases |= {worker.host.partition(".")[0]: worker.host for worker in workers}
    aliases |= {name: name for worker in workers for name in (worker.host, worker.name)}
    preferred = []
    for split in spec.splits:
        piece = max(split, key=lambda piece: piece.end - piece.start)
        blocks = spec.files[piece.file].file.blocks
        position = bisect_right(blocks, (piece.start + piece.end) // 2, key=lambda block: block.offset)
        hosts = blocks[position - 1].hosts if position else ()
        preferred.append([aliases.get(host) or aliases.get(host.partition(".")[0], host) for host in hosts])
    return preferred
