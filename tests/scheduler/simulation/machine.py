"""A model worker. It keeps the real one's promises, and checks the scheduler's. Its data are labels."""

from copy import deepcopy
from dataclasses import dataclass, field

from aiomr.protocol import orders
from aiomr.protocol.model import AttemptId, Declined, Failure, Progress, Report, WorkerInfo
from aiomr.scheduler import events
from tests.scheduler.simulation.world import Pipe

ACK, CLOSED = "ack", "closed"
TRACEBACK = "Traceback: the user's own"
VANISHED = "The input has vanished"


@dataclass
class Files:
    """What a worker has of one job."""

    outputs: dict = field(default_factory=dict)  # by attempt, the version of the data; None if corrupt
    epoch: int = -1
    log: dict = field(default_factory=dict)
    prefetch: list = field(default_factory=list)
    prefetches: dict = field(default_factory=dict)  # by partition and map, the version


@dataclass(eq=False)
class Work:
    start: orders.Start
    began: float = 0.0
    seconds: float = 0.0
    size: int = 0  # 0 until it has its input
    input: tuple = ()


class Machine:
    def __init__(self, world, name, slots, host=None, address=None):
        self.address = address or name
        self.world, self.name, self.slots, self.host = world, name, slots, host or f"host-{name}"
        self.gpus = max(1, slots - 1)
        self.files = {}
        self.work = {}
        self.alive = self.retired = False
        self.id = self._outbox = None
        self.draining = False
        self.slowdown = 1.0
        self.shows_progress = True
        self.start_up = 0.02  # the longest that an attempt takes to begin
        self.latency = 0.002
        self.deaf = self.mute = False  # towards the coordinator
        self.sick = self.disk_full = self.repeats = False
        self.hidden = set()  # which of the client's files it cannot see: "even", "odd" inputs or "output"
        self._heard = 0.0
        world.machines[self.address] = self
        world.after(world.random.random() * world.heartbeat, self._send_heartbeat)

    def boot(self):
        self.alive = not self.retired
        self._dial()

    def retire(self):
        self.retired = True
        self.crash(0)

    def clone(self, name):
        """Another machine, with a copy of this one's work directory."""
        twin = Machine(self.world, name, self.slots, address=f"{self.name}-copy{next(self.world.serial)}")
        twin.files = {job: Files(deepcopy(files.outputs)) for job, files in self.files.items()}
        return twin

    def wipe(self, unnoticed):
        """The work directory is emptied under the daemon, which in the end notices and registers afresh."""
        for files in self.files.values():
            files.outputs, files.prefetches = {}, {}
        id = self.id
        self.world.after(unnoticed, lambda: self.id == id and self._hang_up())

    @property
    def refused(self):
        """Whether a connected worker has its name, and a copy of its work directory."""
        return not self.id and any(m.id and m.name == self.name for m in self.world.machines.values())

    def cannot_run(self, job, kind, index):
        """Its answer to this task, if that is to decline it."""
        program = self.world.programs[job]
        writers = "reduce" if program.plan.reducers else "map"
        if "output" in self.hidden and kind in (kinds := [writers, "rewrite", "publish", "discard"]):
            scope = Declined("cannot write the output", kinds=kinds)
            return Failure("declined", "The staging directory has gone", declined=scope)
        if kind != "map" or not (self.hidden or program.vanished is not None):
            return None
        maps = range(len(program.plan.split_sizes))
        unseen = [n for n in maps if ("even", "odd")[n % 2] in self.hidden or n == program.vanished]
        scope = Declined("cannot see the input", maps=[(n, n + 1) for n in unseen])
        return Failure("declined", VANISHED, declined=scope) if index in unseen else None

    def crash(self, downtime, lose_disk=False):
        if self.alive:
            self._hang_up()
            self.alive = self.draining = False
            if lose_disk:
                self.files = {}
            self.world.after(downtime, self.boot)

    def drain(self):
        if self.id:
            self.draining = True
            self._outbox.send(events.WorkerDraining(self.id))

    def _dial(self):
        world, coordinator = self.world, self.world.coordinator
        if self.id or not self.alive or self.deaf or self.mute or not coordinator.scheduler:
            return
        if self.refused:
            world.seen["a clone is refused"] += 1
            return
        world.seen["a clone joins"] += self.address != self.name
        id = self.id = f"{self.name}#{next(world.serial)}"
        self._heard = world.now
        inbox = Pipe(world, lambda m: self.id == id and self._receive(m), lambda: self.deaf, self._delay)
        self._outbox = Pipe(world, coordinator.accept(id, inbox), lambda: self.mute, self._delay)
        holds = [attempt for files in self.files.values() for attempt in files.outputs]
        info = WorkerInfo(id, self.name, self.host, self.address, self.slots, 0, self.gpus)
        self._outbox.send(events.WorkerJoined(info, holds, list(self.files)))

    def _delay(self):
        return self.latency * self.world.random.random()

    def _hang_up(self):
        if self.id:
            self._outbox.send(events.WorkerLost(self.id))
        self.id, self.draining = None, False
        self.work.clear()

    def _send_heartbeat(self):
        world = self.world
        world.after(world.heartbeat, self._send_heartbeat)
        if self.id and world.now - self._heard > world.worker_timeout:
            self._hang_up()
        if not self.id:
            self._dial()
            return
        self._outbox.send(
            events.WorkerHeartbeat(self.id, [self._progress(work) for work in self.work.values()])
        )

    def _progress(self, work):
        share = (self.world.now - work.began) / work.seconds if work.size and self.shows_progress else 0
        return Progress(work.start.attempt, int(work.size * min(share, 1)), work.size)

    def _receive(self, message):
        self._heard = self.world.now
        if message is ACK:
            return
        match message:
            case orders.Start(attempt=attempt):
                self.files.setdefault(attempt.job, Files())
                work = self.work[attempt] = Work(message)
                started = [work.start for id, work in self.work.items() if id.kind in ("map", "reduce")]
                assert sum(start.cpus for start in started) <= self.slots, "too few slots"
                assert sum(start.gpus or 0 for start in started) <= self.gpus, "too few GPUs"
                self.world.after(self.start_up * self.world.random.random(), self._begin, work)
            case orders.Kill(attempt=attempt) if attempt in self.work:
                self._answer(attempt, Failure("killed"))
            case orders.Announce(job=job):
                files = self.files.setdefault(job, Files())
                assert message.epoch >= files.epoch, "the epoch fell"
                if message.epoch > files.epoch:
                    files.epoch, files.log, files.prefetches = message.epoch, {}, {}
                files.log.update((output.index, output) for output in message.outputs)
                self._prefetch(job)
            case orders.Prefetch(job=job):
                assert len(message.partitions) <= self.slots, "more than one spool a slot"
                self.files.setdefault(job, Files()).prefetch = message.partitions
                self._prefetch(job)
            case orders.Forget(job=job):
                self.files.pop(job, None)
                for attempt in [attempt for attempt in self.work if attempt.job == job]:
                    self._answer(attempt, Failure("killed"))
            case orders.Dismiss(drained=True):
                self.crash(1.0, lose_disk=True)
            case orders.Dismiss() | "closed":
                self._hang_up()

    def _prefetch(self, job):
        for partition in self.files[job].prefetch:
            self._fetch(job, partition)

    def _fetch(self, job, partition):
        """Complete a spool as far as possible, and return the failure if that is not far enough."""
        files, missed = self.files[job], {"bad-run": [], "unreachable": []}
        spool = files.prefetches.setdefault(partition, {})
        for index, output in files.log.items():
            if index not in spool:
                holder = self.world.machines[output.address]
                source = AttemptId(job, "map", index, output.number)
                if not holder.alive or (self.address, holder.address) in self.world.cuts:
                    missed["unreachable"].append(source)
                elif job not in holder.files or holder.files[job].outputs.get(source) is None:
                    missed["bad-run"].append(source)
                else:
                    spool[index] = holder.files[job].outputs[source]
        return next((Failure(cause, cause, sources) for cause, sources in missed.items() if sources), None)

    def _begin(self, work):
        world, attempt = self.world, work.start.attempt
        if self.work.get(attempt) is not work:
            return
        program = world.programs[attempt.job]
        if failure := self.cannot_run(attempt.job, attempt.kind, attempt.index):
            self._answer(attempt, failure)
            return
        size = 500 if attempt.kind == "rewrite" else 10
        if attempt.kind == "map":
            size = program.plan.split_sizes[attempt.index]
        elif attempt.kind == "reduce":
            files, maps = self.files[attempt.job], range(len(program.plan.split_sizes))
            assert len(files.log) == len(maps), f"{attempt} started before every map was announced"
            if len(files.prefetches.get(attempt.index, ())) == len(maps):
                world.seen["a reducer finds its spool complete"] += 1
            if failure := self._fetch(attempt.job, attempt.index):
                if world.cuts and all(machine.hidden for machine in world.machines.values()):
                    # Those that can map may be cut off from those that can reduce.
                    program.excuses.add("unreachable\n")
                self._answer(attempt, failure)
                return
            work.input = tuple(files.prefetches[attempt.index][index] for index in maps)
            size = program.reduce_sizes[attempt.index]
        flaw = program.flaw if program.flawed == (attempt.kind, attempt.index) else None
        if flaw == "hangs-once" and attempt.number == 0:
            world.after(work.start.timeout, self._end, work, Failure("timeout", "no progress"))
            return
        work.began, work.size = world.now, size
        work.seconds = size / 1000 * self.slowdown * world.random.uniform(0.95, 1.05)
        if flaw == "kills-worker":
            world.after(0.05, lambda: self.work.get(attempt) is work and self.crash(0.1))
        elif failure := self._failure(attempt, flaw):
            world.after(0.01, self._end, work, failure)
        else:
            world.after(work.seconds, self._end, work, None)

    def _failure(self, attempt, flaw):
        if self.disk_full:
            return Failure("worker", f"No space left in /scratch on {self.host}")
        if self.sick and attempt.kind in ("map", "reduce"):
            return Failure("error", f"ImportError on {self.host}")
        if flaw in ("error", "fatal", "crash"):
            return Failure(flaw, TRACEBACK)
        return Failure("error", "flaky") if flaw == "flaky" and attempt.number == 0 else None

    def _end(self, work, failure):
        if self.work.get(work.start.attempt) is work:
            self._answer(work.start.attempt, failure or self._result(work))

    def _result(self, work):
        world, attempt = self.world, work.start.attempt
        program, commit_message = world.programs[attempt.job], f"{attempt.job}/{attempt}".encode()
        if attempt.kind == "map":
            version = 1 if program.deterministic else world.random.randint(1, 3)
            if program.plan.reducers:
                self.files[attempt.job].outputs[attempt] = version
            world.parts[commit_message] = (attempt.index, version)
            counters = {"maps": 1, "versions": version, "tenths": attempt.index / 10}
            return Report(counters, {"map_input_records": work.size}, f"v{version}", commit_message)
        if attempt.kind == "reduce":
            world.parts[commit_message] = (attempt.index, work.input)
            return Report({"reducers": 1}, {"reduce_input_records": work.size}, commit_message=commit_message)
        if attempt.kind == "rewrite":
            world.parts[commit_message] = work.start.rewrite
            return Report(commit_message=commit_message)
        if attempt.kind == "publish" and program.rewrites and not work.start.totals.rewritten:
            return Report(rewrites=[b"%d" % index for index in range(program.rewrites)])
        if attempt.kind == "publish":
            first = world.published.setdefault(attempt.job, work.start.totals)
            totals = work.start.totals
            assert (first.commit_messages, first.rewritten) == (totals.commit_messages, totals.rewritten), (
                "published twice, with different parts"
            )
            world.seen["publish is repeated"] += first is not work.start.totals
        return Report()

    def _answer(self, attempt, outcome):
        del self.work[attempt]
        message = events.AttemptEnded(self.id, attempt, outcome)
        self._outbox.send(message)
        if self.repeats:
            self.world.seen["a report is duplicated"] += 1
            self.world.after(self.world.random.random(), self._outbox.send, message)
