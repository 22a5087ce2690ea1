"""Simulated time, and the connections over which messages cross it."""

import heapq
import itertools
import random
from collections import Counter, deque
from dataclasses import dataclass, field

from aiomr.protocol.model import JobPlan
from aiomr.scheduler.events import TICK_INTERVAL


@dataclass
class Program:
    """A job, and how its code behaves. A task takes a second for each thousand of its size."""

    plan: JobPlan
    reduce_sizes: list[int]
    deterministic: bool = True
    flaw: str | None = None  # of one task: flaky, hangs-once, error, fatal, crash or kills-worker
    flawed: tuple[str, int] = ("map", 0)
    rewrites: int = 0  # tasks that the first publish task asks for
    vanished: int | None = None  # the map whose input no longer exists
    excuses: set[str] = field(default_factory=set)  # what has happened that may rightly stop it


class World:
    def __init__(self, seed, worker_timeout=10.0, heartbeat=1.0, tick=TICK_INTERVAL, trace=None):
        self.random = random.Random(seed)
        self.worker_timeout, self.heartbeat, self.tick = worker_timeout, heartbeat, tick
        self.trace = trace
        self.now = 0.0
        self.least_slots = 1  # of any machine, and so the most that a task may take
        self.coordinator = None
        self.machines = {}  # by address
        self.clients = {}
        self.programs = {}
        self.cuts = set()  # (fetcher, holder), by address
        self.parts = {}  # shared storage: what each attempt wrote, by commit_message
        self.published = {}
        self.seen = Counter()  # the branches that ran
        self.serial = itertools.count()
        self._agenda = []

    def after(self, delay, action, *args):
        heapq.heappush(self._agenda, (self.now + delay, next(self.serial), action, args))

    def run(self, until, limit):
        """Whether the condition came true in time."""
        while self._agenda and self.now < limit:
            if until():
                return True
            self.now, _, action, args = heapq.heappop(self._agenda)
            action(*args)
        return False


class Pipe:
    """One direction of a connection. Like TCP it keeps order, and while it is blocked it loses nothing."""

    def __init__(self, world, receive, blocked, delay):
        self._world, self._receive, self._blocked, self._delay = world, receive, blocked, delay
        self._messages = deque()

    def send(self, message):
        self._messages.append(message)
        if len(self._messages) == 1:
            self._world.after(self._delay(), self._deliver)

    def _deliver(self):
        if self._blocked():
            self._world.after(0.25, self._deliver)
            return
        while self._messages:
            self._receive(self._messages[0])
            self._messages.popleft()
