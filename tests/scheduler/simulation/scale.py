"""The cost of an event in a very large job. The workers here only answer, and hold no data."""

import heapq
import random
import time
from itertools import count

from aiomr.protocol import orders
from aiomr.protocol.model import JobPlan, Progress, Report, WorkerInfo
from aiomr.scheduler import commands, events
from aiomr.scheduler.scheduler import Scheduler

SLOTS = 2
STATS = ("map_input_records", "map_output_records", "shuffle_records", "shuffle_bytes")


def run(maps, reducers, workers):
    """Returns the number of events, and the seconds spent on them inside the scheduler.

    Tasks take about two seconds, splits lie on three workers, and one worker in fifty is lost on the way.
    """
    rng, scheduler, serial = random.Random(0), Scheduler(), count()
    names = [f"w{number}" for number in range(workers)]
    places = [rng.sample(names, 3) for _ in range(maps)]
    plan = JobPlan("job", "job", [1000] * maps, reducers, "/out", split_places=places)
    running = {name: {} for name in names}
    agenda = []

    def at(when, event):
        heapq.heappush(agenda, (when, next(serial), event))

    for name in names:
        at(0, events.WorkerJoined(WorkerInfo(name, name, f"host-{name}", name, SLOTS, 0)))
        at(rng.random(), events.WorkerHeartbeat(name))
    for name in names[49::50]:
        at(rng.uniform(0, 2 * maps / workers / SLOTS), events.WorkerLost(name))
    at(0, events.JobSubmitted(plan))
    at(0, events.Tick())

    handled, exhausted = 0, 0.0
    while True:
        now, _, event = heapq.heappop(agenda)
        match event:
            case events.Tick():
                at(now + events.TICK_INTERVAL, event)
            case events.WorkerHeartbeat(name) if name in running:
                at(now + 1, event)
                progress = [
                    Progress(id, int(400 * (now - since)), 1000) for id, since in running[name].items()
                ]
                event = events.WorkerHeartbeat(name, progress)
            case events.AttemptEnded(name, attempt) if name in running:
                del running[name][attempt]
            case events.WorkerLost(name):
                del running[name]
        before = time.perf_counter()
        batch = scheduler.handle(event, now)
        if type(event) is events.Tick:
            scheduler.status(plan.id)
        exhausted += time.perf_counter() - before
        handled += 1
        for command in batch:
            if type(command) is orders.Start:
                running[command.worker][command.attempt] = now
                report = Report(
                    {"words": 1}, dict.fromkeys(STATS, 1000 + handled), f"{command.attempt.index:032x}"
                )
                at(now + rng.uniform(1.5, 2.5), events.AttemptEnded(command.worker, command.attempt, report))
            elif type(command) is commands.JobEnded:
                assert command.status.counters == {"words": maps + reducers}
                return handled, exhausted
