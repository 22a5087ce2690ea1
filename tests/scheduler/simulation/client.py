"""A model client. It runs a chain of jobs, each of which reads the temporary result of the one before."""

from aiomr.scheduler import events


class Client:
    def __init__(self, world, name, programs, between_steps):
        self.world, self.name = world, name
        self.present = True  # it keeps its lease, and renews it after a restart of the coordinator
        self.gone = False
        self.busy_until = 0.0  # its own code runs until then, which holds up its next job but not its lease
        self.programs = programs
        self.step = -1
        self.done = False
        self._between_steps = between_steps
        self._lease_ended = False
        world.clients[name] = self
        self.connect()

    @property
    def has_results(self):
        return self.step > 0 and not self._lease_ended

    def connect(self):
        if self.present:
            self.world.coordinator.handle(events.ClientJoined(self.name))

    def come_back(self):
        self.present = not self.gone
        self.connect()

    def leave(self, goodbye):
        self.present, self.gone = False, True
        self.world.coordinator.handle(events.ClientLost(self.name, goodbye))
        for program in self.programs:
            program.excuses.add("its client has gone")

    def lease_ended(self):
        assert self.gone, "a client loses its lease, and so its temporary results"
        self._lease_ended = True

    def proceed(self):
        """Submit the next job once the last has succeeded."""
        world, coordinator = self.world, self.world.coordinator
        last = coordinator.ended.get(self.programs[self.step].plan.id) if self.step >= 0 else None
        stopped = last and last[0].state != "succeeded"
        if self.step + 1 == len(self.programs) or stopped or (self.gone and self.step >= 0):
            self.done = True
            return
        if self.step < 0 or (last and self.present and world.now >= self.busy_until):
            self.step += 1
            program = self.programs[self.step]
            world.programs[program.plan.id] = program
            coordinator.submit(program.plan)
            if self.step:
                world.seen["a workflow takes its next step"] += 1
                self._between_steps()
        world.after(0.25, self.proceed)
