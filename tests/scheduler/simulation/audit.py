"""What must hold of the scheduler's commands, judged from outside and across its restarts."""

import re
from collections import Counter, defaultdict

from aiomr.protocol import journal_entries, orders
from aiomr.scheduler import commands, events
from aiomr.scheduler.limits import LEASE, MAX_ATTEMPTS, MAX_STEP

# Branches that show only in a note, or in the reason for a verdict.
BRANCHES = [
    "still holds",
    "came back with the output",
    "did not come back",
    "no reducer needs it any more",
    "every reducer has finished",
    "a map's output changed",
    "several workers cannot reach it",
    "cannot reach it",
    "failed there and succeeded elsewhere",
    "gets another chance",
    "it has connected again",
    "it was silent",
    "it has drained",
    "too late to cancel",
    "Could not clean up",
    "where others take",
    "has made no progress",
    "the coordinator restarted",
]
find_branch = re.compile("|".join(BRANCHES)).search


class Audit:
    def __init__(self, world):
        self.world = world
        self.started = {}  # every attempt ever
        self.open = {}
        self.winners = {}  # by job, kind and index
        self.publishing = set()
        self.over = set()
        self.failures = Counter()  # by job, kind and index
        self.failed_on = defaultdict(set)
        self.booted()

    def booted(self):
        self._heard = {}  # by connected worker
        self._draining = set()
        self._away = dict.fromkeys((p.plan.client for p in self.world.programs.values()), self.world.now)

    def paused(self, seconds):
        for clock in (self._heard, self._away):
            for who in clock:
                clock[who] += seconds - MAX_STEP

    def event(self, event):
        if type(event) is events.Tick and self._heard:
            silence = self.world.now - min(self._heard.values())
            assert silence <= self.world.worker_timeout + 1, "a silent worker is kept"
        elif type(event) is events.WorkerJoined:
            self._heard[event.info.id] = self.world.now
        elif type(event) is events.ClientJoined:
            self._away.pop(event.client, None)
        elif type(event) is events.ClientLost:
            self._away[event.client] = self.world.now - LEASE * event.goodbye
        elif getattr(event, "worker", None) in self._heard:
            self._heard[event.worker] = self.world.now
            if type(event) is events.WorkerDraining:
                self._draining.add(event.worker)
            elif type(event) is events.WorkerLost:
                del self._heard[event.worker]

    def batch(self, batch, scheduler):
        now = self.world.now + 1e-6
        for command in batch:
            assert not isinstance(command, orders.Order) or command.worker in self._heard, "no such worker"
            match command:
                case commands.AppendEntry(job, entry):
                    assert job not in self.over, "an entry for a job that has ended"
                    self._entry(job, entry, scheduler)
                case orders.Start(worker, attempt):
                    assert attempt in self.started, "an attempt starts that is not in the journal"
                    assert worker not in self._draining, "a draining worker gets an attempt"
                case orders.Dismiss(worker, reason):
                    silence = now - self._heard.pop(worker)
                    assert "silent" not in reason or silence >= self.world.worker_timeout, "evicted early"
                case commands.LeaseEnded(client):
                    assert now - self._away.get(client, now) >= LEASE, "a lease ends early"
                case orders.Forget(job=job):
                    assert job in self.over, "a live job is forgotten"
                case commands.JobEnded(status):
                    assert not any(attempt.job == status.id for attempt in self.open), "an attempt has no end"
                    self.over.add(status.id)
                case commands.Note(text):
                    self._saw(text)

    def _saw(self, text):
        if branch := find_branch(text):
            self.world.seen[branch[0]] += 1

    def _entry(self, job, entry, scheduler):
        seen = self.world.seen
        match entry:
            case journal_entries.StartedEntry(attempt):
                assert attempt not in self.started, f"{attempt} is used twice"
                self._check_start(entry, scheduler)
                self.started[attempt] = self.open[attempt] = entry
                if attempt.kind == "publish":
                    self.publishing.add(job)
            case journal_entries.EndedEntry(attempt, verdict):
                del self.open[attempt]
                seen[f"{attempt.kind} {entry.failure.cause if entry.failure else verdict}"] += 1
                self._saw(entry.reason)
                task = (job, attempt.kind, attempt.index)
                self.failures[task] += entry.charge == "attempt"
                if entry.failure:
                    self.failed_on[task].add(self.started[attempt].worker)
                if verdict == "accepted":
                    rerun = attempt.kind == "map" and self.world.programs[job].plan.reducers
                    assert rerun or task not in self.winners, f"{attempt} is a second winner"
                    self.winners[task] = attempt
            case journal_entries.EpochEntry():
                assert job not in self.publishing, "the epoch rises during publishing"
                assert not self.world.programs[job].deterministic, "the epoch rises for nothing"
                voided = [task for task in self.winners if task[:2] == (job, "reduce")]
                seen["the epoch voids an accepted reducer"] += bool(voided)
                for task in voided:
                    del self.winners[task]
            case journal_entries.StoppedEntry(state=state, error=error):
                assert state == "failed" or job not in self.publishing, "cancelled during publishing"
                if "No space" in error and not any(w.state == "working" for w in scheduler.workers()):
                    self.world.programs[job].excuses.add("No space")

    def _check_start(self, entry, scheduler):
        attempt = entry.attempt
        program = self.world.programs[attempt.job]
        task = (attempt.job, attempt.kind, attempt.index)
        rivals = [e.worker for id, e in self.open.items() if (id.job, id.kind, id.index) == task]
        assert len(rivals) == entry.backup and entry.worker not in rivals, f"{attempt} is no proper backup"
        assert program.plan.speculation or not entry.backup
        assert attempt.kind in ("publish", "discard") or attempt.job not in self.publishing
        assert self.failures[task] < MAX_ATTEMPTS or entry.backup, f"{attempt} is one attempt too many"
        if self.failures[task] >= MAX_ATTEMPTS - 1:
            # A sick worker may fail a job only if the task had no better place for its last attempt.
            tried = self.failed_on[task]
            working = {w.info.name for w in scheduler.workers() if w.state == "working"}
            if entry.worker not in tried or working <= tried or self.world.seen["cut"]:
                program.excuses.add("ImportError")
