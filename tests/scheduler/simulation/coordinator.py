"""A model of the shell around the real scheduler: a journal, connections, and ways to die."""

import msgspec

from aiomr.protocol import orders
from aiomr.protocol.journal_entries import JournalEntry
from aiomr.scheduler import commands, events
from aiomr.scheduler.scheduler import Scheduler
from tests.scheduler.simulation.audit import Audit
from tests.scheduler.simulation.invariants import check_nothing_stale, check_state
from tests.scheduler.simulation.machine import ACK, CLOSED

decode_entry = msgspec.msgpack.Decoder(JournalEntry).decode


class Coordinator:
    def __init__(self, world):
        self.world = world
        self.scheduler = None
        self.audit = Audit(world)
        self.journal = {}  # by unfinished job
        self.ended = {}  # by job, its last status and when
        self.crash_on = None  # a test of a batch's commands, and the downtime
        self.triggers = []  # each a test of commands, and what happens when one first passes it
        self._connections = {}
        self._backlog = None  # a list while paused
        world.coordinator = self
        self._boot()
        world.after(world.tick, self._tick)

    def _boot(self):
        self.scheduler = Scheduler(self.world.worker_timeout)
        self.audit.booted()
        entries = [decode_entry(row) for rows in self.journal.values() for row in rows]
        self._carry_out(self.scheduler.restore(entries, self.world.now))
        for client in self.world.clients.values():
            if client.has_results:
                self.world.seen["the coordinator restarts during a workflow"] += 1
                self.handle(events.ClientExpected(client.name))
            self.world.seen["the coordinator restarts while a client is stopped"] += not (
                client.present or client.gone
            )
            client.connect()

    def crash(self, downtime):
        if self.scheduler:
            for pipe in self._connections.values():
                pipe.send(CLOSED)
            self.scheduler, self._connections, self._backlog = None, {}, None
            self.world.after(downtime, self._boot)

    def pause(self, seconds):
        if self.scheduler and self._backlog is None:
            self._backlog = []
            self.world.after(seconds, self._resume, self._backlog, seconds)

    def _resume(self, backlog, seconds):
        if backlog is self._backlog:
            self._backlog = None
            self.audit.paused(seconds)
            for event in [events.Tick(), *backlog]:
                self.handle(event)

    def accept(self, id, pipe):
        """Returns the receiver for this connection's messages."""
        connections = self._connections
        connections[id] = pipe
        return lambda event: connections is self._connections and self.handle(event)

    def submit(self, plan):
        """As a client does, try until the job is known to have arrived."""
        if plan.id not in self.journal and plan.id not in self.ended:
            if self.scheduler and self._backlog is None:
                assert self.scheduler.refusal(plan) is None
                self.handle(events.JobSubmitted(plan))
            self.world.after(0.3, self.submit, plan)

    def _tick(self):
        self.world.after(self.world.tick, self._tick)
        if self._backlog is None:
            self.handle(events.Tick())

    def handle(self, event):
        if not self.scheduler:
            return
        if self._backlog is not None:
            self._backlog.append(event)
            return
        is_heartbeat = type(event) is events.WorkerHeartbeat
        if is_heartbeat and event.worker in self._connections:
            self._connections[event.worker].send(ACK)
        self.audit.event(event)
        batch = self.scheduler.handle(event, self.world.now)
        if self.world.trace and (batch or not (is_heartbeat or type(event) is events.Tick)):
            self.world.trace(f"{self.world.now:8.3f} {event}", *(f"\n{'':12}{command}" for command in batch))
        if batch:
            self._carry_out(batch)

    def _carry_out(self, batch):
        world = self.world
        check_state(self.scheduler)
        if any(type(c) is commands.JobEnded or " is gone: " in getattr(c, "text", "") for c in batch):
            check_nothing_stale(self.scheduler)
        unsent = [command for command in batch if isinstance(command, orders.Order)]
        for trigger in [trigger for trigger in self.triggers if any(map(trigger[0], unsent))]:
            self.triggers.remove(trigger)
            world.after(world.random.random() * 0.02, trigger[1])
        dies = self.crash_on and any(map(self.crash_on[0], batch))
        if dies and world.random.random() < 0.4:
            world.seen["the coordinator dies before a commit"] += 1
        else:
            self._commit(batch)
            if dies:
                world.seen["the coordinator dies after a commit"] += 1
                unsent = unsent[: world.random.randint(0, len(unsent))]
            for order in unsent:
                self._connections[order.worker].send(order)
        if dies:
            downtime, self.crash_on = self.crash_on[1], None
            self.crash(downtime)

    def _commit(self, batch):
        self.audit.batch(batch, self.scheduler)
        for command in batch:
            if type(command) is commands.AppendEntry:
                self.journal.setdefault(command.job, []).append(msgspec.msgpack.encode(command.entry))
            elif type(command) is commands.JobEnded:
                del self.journal[command.status.id]
                self.ended[command.status.id] = (command.status, self.world.now)
            elif type(command) is commands.LeaseEnded:
                self.world.clients[command.client].lease_ended()
