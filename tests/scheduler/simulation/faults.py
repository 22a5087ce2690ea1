"""What goes wrong. Each fault arranges its own healing, except those that a job must simply live with."""

from aiomr.protocol import journal_entries, orders
from aiomr.scheduler import commands, events
from aiomr.scheduler.limits import LEASE
from tests.scheduler.simulation.machine import Machine

HIDDEN = [{"even", "odd", "output"}, {"even", "odd"}, {"even"}, {"odd", "output"}, {"output"}]


def crash_worker(world, machine):
    machine.crash(world.random.choice([0.05, 0.5, 3.0]), lose_disk=world.random.random() < 0.5)


def lose_host(world, machine):
    """As in a power cut, no connection closes."""
    _for_a_while(world, machine, "mute", True, False)
    crash_worker(world, machine)


def partition(world, machine):
    for side in world.random.choice([["deaf"], ["mute"], ["deaf", "mute"]]):
        _for_a_while(world, machine, side, True, False)


def drain(world, machine):
    machine.drain()


def cut(world, machine):
    others = [address for address in world.machines if address != machine.address]
    peers = world.random.choice([others, others[:1]])
    inward, outward = {(p, machine.address) for p in peers}, {(machine.address, p) for p in peers}
    fetch_failures = world.random.choice([inward, outward, inward | outward])
    world.cuts |= fetch_failures
    if world.random.random() < 0.5:
        world.after(world.random.uniform(0.1, 5), world.cuts.difference_update, fetch_failures)


def cut_every_link(world, _):
    links = {(one, other) for one in world.machines for other in world.machines if one != other}
    world.cuts |= links
    world.after(world.random.uniform(1, 5), world.cuts.difference_update, links)


def delay(world, machine):
    _for_a_while(world, machine, "latency", 1.0, 0.002)


def duplicate(world, machine):
    machine.repeats = True


def straggle(world, machine):
    _for_a_while(world, machine, "slowdown", 15.0, 1.0)


def sicken(world, machine):
    _for_a_while(world, machine, "sick", True, False)


def fill_disk(world, machine):
    _for_a_while(world, machine, "disk_full", True, False)


def corrupt(world, machine):
    for files in machine.files.values():
        if files.outputs:
            files.outputs[world.random.choice(list(files.outputs))] = None


def wipe_work_dir(world, machine):
    machine.wipe(unnoticed=world.random.choice([0.01, 1.0, 5.0]))


def clone_work_dir(world, machine):
    """The copy may keep the name, and may start just as the original stops."""
    twin = machine.clone(world.random.choice([machine.name, f"twin{next(world.serial)}"]))
    if world.random.random() < 0.5:
        machine.crash(3.0)
    twin.boot()


def join_without_files(world, _):
    for _ in range(world.random.choice([1, 1, 4])):
        late = Machine(world, f"late{next(world.serial)}", slots=world.random.randint(world.least_slots, 2))
        late.hidden = world.random.choice(HIDDEN)
        late.boot()


def unmount(world, machine):
    """The client's files go out of sight, for a moment or for longer than a job waits."""
    if not machine.hidden:
        machine.hidden = world.random.choice(HIDDEN)
        world.after(world.random.choice([0.5, 5.0, 70.0]), setattr, machine, "hidden", set())


def delete_input(world, _):
    program = world.random.choice(list(world.programs.values()))
    if program.plan.split_sizes and program.vanished is None:
        program.vanished = world.random.randrange(len(program.plan.split_sizes))


def crash_coordinator(world, _):
    world.coordinator.crash(world.random.choice([0.05, 1.0]))


def crash_coordinator_mid_batch(world, _):
    moments = [
        lambda command: True,
        lambda command: isinstance(command, commands.JobEnded),
        _starts("publish"),
        lambda command: isinstance(
            getattr(command, "entry", None), journal_entries.EpochEntry | journal_entries.StoppedEntry
        ),
    ]
    world.coordinator.crash_on = (world.random.choice(moments), world.random.choice([0.05, 1.0]))


def pause_coordinator(world, _):
    world.coordinator.pause(world.random.choice([0.5, 3 * world.worker_timeout, 20.0]))


def cancel(world, _):
    program = world.random.choice(list(world.programs.values()))
    program.excuses.add("was cancelled.")
    world.coordinator.handle(events.JobCancelled(program.plan.id))


def lose_client(world, _):
    if not (client := _a_client(world)):
        return
    fate = world.random.choice(["returns", "goodbye", "vanishes"])
    if fate == "returns":
        client.present = False
        world.coordinator.handle(events.ClientLost(client.name))
        world.after(world.random.uniform(0, 5), client.come_back)
    else:
        client.leave(goodbye=fate == "goodbye")


def stop_client(world, machine):
    """As by SIGSTOP: its connection stays open, but it cannot make a new one."""
    if client := _a_client(world):
        client.present = False
        world.after(world.random.uniform(0, LEASE - 0.5), client.come_back)
        if world.random.random() < 0.5:
            crash_coordinator(world, machine)


def block_client(world, machine):
    """Its own code runs for longer than a lease."""
    if client := _a_client(world):
        client.busy_until = world.now + LEASE + 5
        world.after(world.random.uniform(0, 3), crash_coordinator, world, machine)


def _a_client(world):
    present = [client for client in world.clients.values() if client.present]
    return world.random.choice(present) if present else None


def as_reducers_start(world, machine):
    fault = world.random.choice([crash_worker, crash_worker, corrupt, lose_host])
    delay = world.random.choice([0, 0.1, 0.6])
    world.coordinator.triggers.append((_starts("reduce"), lambda: world.after(delay, fault, world, machine)))


def lose_holder_too_late(world, _):
    """The last reducer has just fetched its input, and has not yet said so."""

    def last_reducer(command):
        return _starts("reduce")(command) and command.attempt.index + 1 == _reducers(world, command)

    def inject():
        machines = [m for m in world.machines.values() if all(id.kind != "reduce" for id in m.work)]
        if holders := [m for m in machines if any(files.outputs for files in m.files.values())]:
            holders[0].crash(0.05, lose_disk=True)

    world.coordinator.triggers.append((last_reducer, lambda: world.after(0.03, inject)))


def _reducers(world, start):
    return world.programs[start.attempt.job].plan.reducers


def as_publishing_starts(world, machine):
    fault = world.random.choice([cancel, cancel, crash_coordinator, crash_worker, fill_disk])
    world.coordinator.triggers.append((_starts("publish"), lambda: fault(world, machine)))


def _starts(kind):
    return lambda command: isinstance(command, orders.Start) and command.attempt.kind == kind


def _for_a_while(world, machine, name, value, normal):
    setattr(machine, name, value)
    world.after(world.random.uniform(0.2, 2 * world.worker_timeout), setattr, machine, name, normal)


# A task fails if its workers are lost too often, so a run has few faults that lose a worker.
WORKER_LOSSES = [crash_worker, crash_worker, lose_host, partition, pause_coordinator]
WORKER_LOSSES += [as_reducers_start, lose_holder_too_late, lose_holder_too_late, as_publishing_starts]
WORKER_LOSSES += [wipe_work_dir, clone_work_dir]
OTHERS = [drain, cut, cut, cut_every_link, delay, duplicate, straggle, straggle, sicken, fill_disk, corrupt]
OTHERS += [crash_coordinator, crash_coordinator_mid_batch, crash_coordinator_mid_batch, cancel, lose_client]
OTHERS += [corrupt, stop_client, block_client]
OTHERS += [join_without_files, join_without_files, unmount, unmount, delete_input]
