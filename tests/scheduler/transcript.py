"""Plays a transcript: each `> event` line is followed by the commands that it must cause.

A worker's name stands for its latest connection. An attempt is `map-0.1` of the job `j`, or `k/map-0.1`.
"""

from msgspec.structs import replace

from aiomr.protocol import orders
from aiomr.protocol.model import AttemptId, Declined, Failure, JobPlan, Progress, Report, WorkerInfo
from aiomr.scheduler import commands, events
from aiomr.scheduler.scheduler import Scheduler


def play(lines):
    """The transcript as it should read."""
    player = Player()
    for line in lines:
        if not line.startswith("  "):
            yield line
        if line.startswith("> "):
            verb, *words = line[2:].split()
            options = dict(word.split("=") for word in words if "=" in word)
            getattr(player, verb)(*(word for word in words if "=" not in word), **options)
            yield from (f"  {part}" for reply in player.replies for part in reply.splitlines())
            player.replies.clear()


def parse(text):
    job, _, attempt = text.rpartition("/")
    kind, index, number = attempt.replace("-", ".").split(".")
    return AttemptId(job or "j", kind, int(index), int(number))


def show(attempt):
    return str(attempt) if attempt.job == "j" else f"{attempt.job}/{attempt}"


def describe(command):
    who = getattr(command, "worker", "").rstrip("'")
    match command:
        case orders.Start(_, attempt, _, totals):
            gathered = (
                f" {b' '.join(totals.commit_messages + totals.rewritten).decode()} {totals.counters}"
                if totals
                else ""
            )
            return f"{who}: start {show(attempt)}{gathered}"
        case orders.Kill(_, attempt):
            return f"{who}: kill {show(attempt)}"
        case orders.Announce(_, job, epoch, outputs):
            places = " ".join(f"map-{o.index}.{o.number}@{o.address}" for o in outputs)
            return f"{who}: announce {job} epoch {epoch}: {places or 'nothing'}"
        case orders.Prefetch(_, job, partitions):
            return f"{who}: prefetch {job} {partitions}"
        case orders.Forget(_, job):
            return f"{who}: forget {job}"
        case orders.Dismiss(drained=drained):
            return f"{who}: {'exit' if drained else 'dismiss'}"
        case commands.JobEnded(status):
            stats = " ".join(f"{k}={n}" for k, n in status.stats.items() if n and not k.endswith("_tasks"))
            return f"{status.id} {status.state} {stats}".rstrip() + f"\n{status.error}"
        case commands.LeaseEnded(client):
            return f"the lease of {client} ends"
        case commands.Note(text) if " joined " not in text or "holds" in text:
            return f"({text})"


class Player:
    """Each public method is a verb."""

    def __init__(self):
        self.scheduler, self.ticks = Scheduler(), 0
        self.replies, self.journal = [], []
        self.ids, self.heartbeating, self.runs_on, self.rates = {}, {}, {}, {}

    def _tell(self, event, prefix=""):
        self._take(self.scheduler.handle(event, self.ticks / 10), prefix)

    def _take(self, batch, prefix=""):
        for command in batch:
            if isinstance(command, commands.AppendEntry):
                self.journal.append(command)
            elif isinstance(command, commands.JobEnded):
                self.journal = [record for record in self.journal if record.job != command.status.id]
            elif isinstance(command, orders.Start):
                self.runs_on[command.attempt] = command.worker
            if text := describe(command):
                self.replies.append(prefix + text)

    def join(self, *names, slots=1, gpus=0, holds="", jobs="", mains=""):
        for name in names:
            id = self.ids[name] = self.heartbeating[name] = self.ids.get(name, name) + "'"
            info = WorkerInfo(id, name, f"host-{name}", name, int(slots), 0, int(gpus))
            held, running = ([parse(a) for a in text.split(",") if a] for text in (holds, mains))
            self._tell(events.WorkerJoined(info, held, list(jobs), running))

    def lose(self, name):
        self._tell(events.WorkerLost(self.heartbeating.pop(name)))

    def silence(self, name):
        del self.heartbeating[name]

    def drain(self, name):
        self._tell(events.WorkerDraining(self.ids[name]))

    def submit(
        self,
        job="j",
        maps="0",
        reducers=0,
        sizes="",
        places="",
        client=None,
        skip=0,
        checked=None,
        cpus=1,
        gpus=0,
    ):
        sizes = [int(size) for size in sizes.split(",")] if sizes else [100] * int(maps)
        places = [[place] for place in places.split(",") if place]
        plan = JobPlan(job, job, sizes, int(reducers), f"/{job}", client, places, skip_bad_records=int(skip))
        plan = replace(plan, task_cpus=int(cpus), task_gpus=int(gpus))
        self._tell(events.JobSubmitted(replace(plan, checked_workers=checked and checked.split(","))))

    def workflow(self, job, client=None):
        self._tell(events.JobSubmitted(JobPlan(job, job, [], 0, "", client, is_workflow=True)))

    def step(self, job, of, main=0):
        plan = JobPlan(job, job, [100], 0, f"/{job}", workflow=of, main_attempt=int(main))
        if refusal := self.scheduler.refusal(plan):
            self.replies.append(f"refused: {refusal}")
        else:
            self._tell(events.JobSubmitted(plan))

    def returns(self, workflow):
        self._tell(events.WorkflowEnded(workflow, "succeeded", ""))

    def cancel(self, job="j"):
        self._tell(events.JobCancelled(job))

    def done(self, *attempts, digest="", skipped=0, rewrites=0, **counters):
        for attempt in map(parse, attempts):
            counts = {name: int(n) for name, n in counters.items()}
            report = Report(counts, {"skipped_records": int(skipped)}, digest, str(attempt).encode())
            report = replace(report, rewrites=[b"work"] * int(rewrites))
            self._tell(events.AttemptEnded(self.runs_on[attempt], attempt, report))

    def fail(self, attempt, cause, *message, sources=""):
        failure = Failure(cause, " ".join(message), [parse(a) for a in sources.split(",") if a])
        self._tell(events.AttemptEnded(self.runs_on[parse(attempt)], parse(attempt), failure))

    def decline(self, attempt, file, kinds="", maps=""):
        """`maps` are half-open ranges, such as 0:2,5:6."""
        ranges = [tuple(map(int, span.split(":"))) for span in maps.split(",") if span]
        scope = Declined(f"cannot see {file}", [kind for kind in kinds.split(",") if kind], ranges)
        failure = Failure("declined", f"{file} has vanished.", declined=scope)
        self._tell(events.AttemptEnded(self.runs_on[parse(attempt)], parse(attempt), failure))

    def runs(self, attempt, rate, of=100):
        """From now on the attempt reports that it does so much of its total each second."""
        self.rates[parse(attempt)] = (self.ticks, float(rate), int(of))

    def wait(self, seconds):
        """Time passes, with ticks and heartbeats."""
        for tick in range(1, round(float(seconds) * 10) + 1):
            self.ticks += 1
            for id in self.heartbeating.values() if self.ticks % 10 == 0 else ():
                progress = [
                    Progress(attempt, min(int((self.ticks - since) * rate / 10), total), total)
                    for attempt, (since, rate, total) in self.rates.items()
                    if self.runs_on[attempt] == id
                ]
                self._tell(events.WorkerHeartbeat(id, progress))
            self._tell(events.Tick(), f"+{tick / 10} ")

    def pause(self, seconds):
        self.ticks += int(seconds) * 10
        self._tell(events.Tick())

    def restart(self):
        self.scheduler, self.heartbeating = Scheduler(), {}
        self._take(self.scheduler.restore([record.entry for record in self.journal], self.ticks / 10))

    def client(self, name, what):
        self._tell(
            events.ClientJoined(name) if what == "joins" else events.ClientLost(name, what == "leaves")
        )

    def status(self):
        for job in self.scheduler.jobs():
            phases = (f"{p.done}+{p.running} of {p.tasks}" for p in (job.maps, job.reduces))
            waiting = f", waiting for {job.waiting_for}" if job.waiting_for else ""
            self.replies.append("{}: maps {}, reducers {}{}".format(job.id, *phases, waiting))
        self.replies += [f"{worker.info.name} is {worker.state}" for worker in self.scheduler.workers()]
