"""How well the policies do, in simulated seconds, with the real heartbeat and tick."""

from aiomr.protocol.model import JobPlan
from tests.scheduler.simulation.coordinator import Coordinator
from tests.scheduler.simulation.machine import Machine
from tests.scheduler.simulation.world import Program, World


def cluster(seed, workers, slots=1):
    world = World(seed)
    Coordinator(world)
    for number in range(workers):
        Machine(world, f"w{number}", slots).boot()
    world.run(lambda: False, 0.1)
    return world


def run_job(world, maps, reducers, **settings):
    """Takes the tasks' sizes. Returns the job's time and stats."""
    plan, began = JobPlan("job", "job", maps, len(reducers), "/out", **settings), world.now
    world.programs[plan.id] = Program(plan, reducers)
    world.coordinator.submit(plan)
    assert world.run(lambda: world.coordinator.ended, 10_000)
    status, ended = world.coordinator.ended[plan.id]
    assert status.state == "succeeded", status.error
    return ended - began, status.stats


def straggler(seed, maps, reducers, speculation=True, shows_progress=True):
    """Eight workers, one of them 30 times slower, against the other seven alone."""
    world = cluster(seed, 8)
    world.machines["w0"].slowdown = 30
    world.machines["w0"].shows_progress = shows_progress
    seconds, _ = run_job(world, maps, reducers, speculation=speculation)
    return seconds / run_job(cluster(seed, 7), maps, reducers)[0]


def restart(seed, maps, reducers, lose_disk):
    """One of eight workers killed halfway and back a second later, against the calm run."""
    calm, _ = run_job(cluster(seed, 8), maps, reducers)
    world = cluster(seed, 8)
    world.after(calm / 2, world.machines["w0"].crash, 1.0, lose_disk)
    return run_job(world, maps, reducers)[0] / calm


def locality(seed, maps, size, slots=1):
    """The share of maps that are local, on six workers with two replicas placed at random."""
    world = cluster(seed, 6, slots)
    places = [world.random.sample(list(world.machines), 2) for _ in range(maps)]
    return run_job(world, [size] * maps, [100], split_places=places)[1]["local_maps"] / maps
