"""The scheduler's whole state, and the basic transitions that its policies share."""

from aiomr.protocol.journal_entries import EndedEntry, JournalEntry, StartedEntry, Verdict
from aiomr.protocol.model import AttemptId, Totals
from aiomr.protocol.orders import Kill, Start
from aiomr.scheduler.commands import AppendEntry, Command, Note
from aiomr.scheduler.job_state import JobState
from aiomr.scheduler.task_state import AttemptState, TaskState, WorkerState
from aiomr.scheduler.worker_pool import WorkerPool

SLOT_KINDS = ("map", "reduce", "rewrite")  # publish, discard and main tasks take no slot


class ClusterState:
    def __init__(self, worker_timeout: float) -> None:
        self.worker_timeout = worker_timeout
        self.now = 0.0  # the caller's clock
        self.time = 0.0  # the scheduler's clock, which stands still while the coordinator is paused
        self.pool = WorkerPool()
        self.jobs: dict[str, JobState] = {}
        self.commands: list[Command] = []
        self.turn = 0  # counts attempt starts, to order jobs by when they last got a slot
        self.rejoin_deadline = 0.0  # until then, a worker that was just lost may still reconnect
        self.excused_until = 0.0  # until then, a lost worker is put down to a coordinator pause
        self.offer_all = False  # there is new work, which any idle worker might take

    def job_of(self, attempt: AttemptState) -> JobState:
        """Only for a live attempt: a killed one may still hold its slot after its job has ended."""
        return self.jobs[attempt.id.job]

    def record(self, job: JobState, entry: JournalEntry) -> None:
        job.apply(entry)
        self.commands.append(AppendEntry(job.id, entry))

    def note(self, text: str, job: JobState | None = None) -> None:
        self.commands.append(Note(text, job.id if job else None))

    def enqueue(self, job: JobState, task: TaskState, first: bool = False) -> None:
        job.phases[task.kind].enqueue(task, self.time, first)
        job.declines.requeued(task)
        self.offer_all = True

    def start(self, job: JobState, task: TaskState, worker: WorkerState, backup: bool = False) -> None:
        id = job.attempt_id(task, task.started)
        places = job.phases[task.kind].places(task)
        self.record(
            job, StartedEntry(id, worker.name, backup, worker.name in places or worker.info.host in places)
        )
        attempt = self.occupy(job, id, worker, backup)
        totals: Totals | None = None
        if task.kind == "reduce":
            job.prefetches.release(task)
            self.commands.extend(job.outputs.announce([worker]))
        elif task.kind == "publish":
            totals = job.totals()
        output = job.plan.output if task.kind == "discard" else ""
        rewrite = job.rewrite_work[task.index] if task.kind == "rewrite" else b""
        cpus, gpus = job.plan.task_cpus, attempt.holds.gpus if job.plan.task_gpus else None
        digest = job.map_digest() if task.kind == "reduce" else ""
        timeout, owner = job.plan.task_timeout, job.plan.owner
        self.commands.append(
            Start(worker.info.id, id, timeout, totals, output, rewrite, cpus, gpus, digest, owner)
        )

    def occupy(self, job: JobState, id: AttemptId, worker: WorkerState, backup: bool = False) -> AttemptState:
        """Count an attempt whose start is in the journal as running on this worker."""
        task, phase = job.task(id), job.phases[id.kind]
        attempt = AttemptState(id, task, worker, backup, self.time, self.time, job.needs(task.kind))
        phase.dequeue(task)
        phase.running[id] = worker.attempts[id] = attempt
        task.attempts += (attempt,)
        phase.update_progress(task)
        job.workers[worker] = None
        self.turn = job.served = self.turn + 1
        self._adjust_slots(attempt, 1)
        return attempt

    def end(self, attempt: AttemptState, entry: EndedEntry) -> None:
        """End a live attempt, and journal its verdict."""
        job, task = self.job_of(attempt), attempt.task
        self.record(job, entry)
        attempt.live = False
        phase = job.phases[task.kind]
        del phase.running[attempt.id]
        task.attempts = tuple(other for other in task.attempts if other.live)
        phase.update_progress(task)
        if task.kind == "reduce":
            job.update_awaiting_input(task)

    def kill(self, attempt: AttemptState, reason: str, verdict: Verdict = "killed") -> None:
        self.end(attempt, EndedEntry(attempt.id, verdict, reason=reason))
        if attempt.id in attempt.worker.attempts:
            self.commands.append(Kill(attempt.worker.info.id, attempt.id))

    def release_slot(self, attempt: AttemptState) -> None:
        """Remove the attempt from its worker, which frees its slot."""
        del attempt.worker.attempts[attempt.id]
        self._adjust_slots(attempt, -1)

    def _adjust_slots(self, attempt: AttemptState, sign: int) -> None:
        slots, gpus = attempt.holds
        if job := self.jobs.get(attempt.id.job):
            job.slots += sign * slots
        attempt.worker.free -= sign * slots
        attempt.worker.free_gpus -= sign * gpus
        self.pool.reindex(attempt.worker)

    def lose_output(self, job: JobState, task: TaskState) -> None:
        """Requeue a map whose output is lost. It runs only if a reducer still awaits input by then."""
        job.outputs.remove(task)
        job.last_output_loss = self.time
        job.maps.done -= 1
        self.enqueue(job, task)

    def lose_outputs(self, job: JobState, worker: WorkerState) -> int:
        tasks = list(job.outputs.held.get(worker, ()))
        for task in tasks:
            self.lose_output(job, task)
        return len(tasks)

    def finish(self, job: JobState, task: TaskState, worker: WorkerState) -> None:
        """Mark an accepted task as done. For a map, record that `worker` holds its output."""
        assert task.accepted
        phase = job.phases[task.kind]
        phase.dequeue(task)
        phase.done += 1
        job.unschedulable_since = None
        if task.kind == "map" and job.plan.reducers:
            job.outputs.add(task, task.accepted.number, worker)
            self.offer_all |= phase.complete
