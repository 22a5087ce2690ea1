"""One seed: a small cluster, a few jobs, a spell of faults, and then the demand for the right result."""

from aiomr.protocol.model import JobPlan
from aiomr.scheduler.limits import LEASE
from tests.scheduler.simulation import faults
from tests.scheduler.simulation.audit import BRANCHES
from tests.scheduler.simulation.client import Client
from tests.scheduler.simulation.coordinator import Coordinator
from tests.scheduler.simulation.invariants import kept
from tests.scheduler.simulation.machine import TRACEBACK, VANISHED, Machine
from tests.scheduler.simulation.world import Program, World

FLAWS = [None] * 14 + ["flaky", "hangs-once", "error", "fatal", "crash", "kills-worker"]
DOOMED = {"error": TRACEBACK, "fatal": TRACEBACK, "crash": TRACEBACK, "kills-worker": "seems to kill"}
UNKNOWN_TO_BE_PUBLISHED = "No space", "No worker can run"  # the report was lost, and no worker can repeat it
TIME_LIMIT = 600.0

# A few hundred seeds must reach all of these, or the simulator has lost coverage.
RARE = [
    *BRANCHES,
    *(
        f"{kind} {verdict}"
        for kind in ("map", "reduce")
        for verdict in ("outrun", "lost", "killed", "worker")
    ),
    *(f"{kind} declined" for kind in ("map", "reduce", "rewrite", "publish", "discard")),
    "rewrite lost",
    "a backup is declined",
    "a declined task is offered again",
    "a worker runs the maps that it can",
    "a job waits in vain for a worker",
    "a job fails since its input has vanished",
    "a clone joins",
    "a clone is refused",
    "a workflow takes its next step",
    "the coordinator restarts during a workflow",
    "the coordinator restarts while a client is stopped",
    "reduce unreachable",
    "reduce bad-run",
    "publish lost",
    "publish is repeated",
    "discard accepted",
    "a report is duplicated",
    "a reducer finds its spool complete",
    "the epoch voids an accepted reducer",
    "the coordinator dies before a commit",
    "the coordinator dies after a commit",
    *(
        f"stopped: {why}"
        for why in (TRACEBACK, "seems to kill", "was cancelled.", "its client has gone", "No space")
    ),
]


def simulate(seed, trace=None):
    """Returns how often each branch ran. A violation raises, and names the seed."""
    world = World(seed, worker_timeout=3.0, heartbeat=0.5, tick=0.25, trace=trace)
    try:
        _run(world)
    except Exception as error:
        error.add_note(f"Seed {seed}, at {world.now:.3f} s. To watch it: scripts/simulate trace {seed}")
        raise
    return world.seen


def _run(world):
    random, coordinator = world.random, Coordinator(world)
    world.least_slots = random.choice([1, 1, 2])
    for number in range(random.randint(1, 5)):
        machine = Machine(
            world, f"w{number}", slots=random.randint(world.least_slots, 3), host=f"h{number // 2}"
        )
        world.after(random.choice([0, 0, 0, 2]), machine.boot)
    for number in range(random.choice([1, 1, 2, 3])):
        _start_jobs(world, f"j{number}", random.random() * number)
    _plan_faults(world, random.choice([1.5, 3, 6]), losses=4, others=10)

    def is_over():
        return len(coordinator.ended) == len(world.programs) and all(c.done for c in world.clients.values())

    assert world.run(is_over, TIME_LIMIT), "a job never ends"
    for program in world.programs.values():
        _check_result(world, program, coordinator.ended[program.plan.id][0])
    machines = world.machines.values()
    tidy = world.run(lambda: all(not (m.files or m.work) or m.refused for m in machines), world.now + 60)
    assert tidy, "files are left"
    _check_nothing_is_kept(world)


def _start_jobs(world, id, delay):
    """A detached job, or a client with one job or a workflow of several."""
    steps = world.random.choice([0, 0, 1, 1, 2, 3])
    client = f"client-{id}" if steps else None
    programs = [_program(world, id + "+" * step, client) for step in range(max(steps, 1))]
    world.programs[id] = programs[0]
    if client:
        world.after(delay, Client(world, client, programs, lambda: _plan_faults(world, 1.5, 1, 2)).proceed)
    else:
        world.after(delay, world.coordinator.submit, programs[0].plan)


def _plan_faults(world, spell, losses, others):
    random = world.random
    chosen = random.choices(faults.WORKER_LOSSES, k=random.randint(0, losses))
    for fault in chosen + random.choices(faults.OTHERS, k=random.randint(0, others)):
        world.after(random.random() * spell, _inject, world, fault)


def _check_nothing_is_kept(world):
    """Once everyone has left, the scheduler must be as empty as a new one."""
    coordinator = world.coordinator
    for _ in range(4 * int(LEASE)):
        for machine in world.machines.values():
            machine.retire()
        for client in world.clients.values():
            if not client.gone:
                client.leave(goodbye=world.random.random() < 0.8)
        world.run(lambda: False, world.now + 2)
        if coordinator.scheduler and not kept(coordinator.scheduler):
            return
    raise AssertionError(f"the scheduler still keeps {kept(coordinator.scheduler)}")


def _program(world, id, client):
    random = world.random
    maps, reducers = random.choice([0, 1, 2, 3, 5, 8]), random.choice([0, 1, 2, 3, 5])
    sizes = random.choices([100, 400, 400, 1200], k=maps) + random.choices([100, 1200, 2000], k=reducers)
    places = [random.sample(["w0", "w1", "w2", "h1", "elsewhere"], 2) for _ in range(maps)]
    plan = JobPlan(
        id,
        id,
        sizes[:maps],
        reducers,
        f"/out/{id}",
        client=client,
        split_places=random.choice([[], [], places]),
        speculation=random.random() < 0.8,
        task_timeout=30.0,
        task_cpus=random.randint(1, world.least_slots),
        task_gpus=random.choice([0, 0, 1]),
        checked_workers=random.choice([list(world.machines)] * 4 + [["w0"], [], None]),
    )
    tasks = [("map", index) for index in range(maps)] + [("reduce", index) for index in range(reducers)]
    program = Program(plan, sizes[maps:], deterministic=random.random() < 0.5)
    if tasks:
        program.rewrites = random.choice([0, 0, 0, 1, 6])
        program.flaw, program.flawed = random.choice(FLAWS), random.choice(tasks)
    if program.flaw in DOOMED:
        program.excuses.add(DOOMED[program.flaw])
    return program


def _inject(world, fault):
    machine = world.random.choice(list(world.machines.values()))
    if world.trace:
        world.trace(f"{world.now:8.3f} FAULT {fault.__name__} {machine.name}")
    world.seen[fault.__name__] += 1
    fault(world, machine)


def _rewrites(program):
    return [b"%d" % index for index in range(program.rewrites)]


def _check_result(world, program, status):
    plan = program.plan
    if status.state != "succeeded":
        excuse = next((e for e in sorted(program.excuses) if status.error.count(e) == 1), None)
        assert excuse, f"{plan.id} {status.state} for no good reason: {status.error}"
        assert plan.id not in world.published or excuse in UNKNOWN_TO_BE_PUBLISHED, (
            "a stopped job was published"
        )
        if (
            excuse == "No worker can run"
            and program.vanished is not None
            and status.error.startswith(VANISHED)
        ):
            world.seen["a job fails since its input has vanished"] += 1
        world.seen[f"stopped: {excuse}"] += 1
        return
    world.seen["succeeded"] += 1
    assert program.flaw not in DOOMED, "a job succeeds though one of its tasks cannot"
    totals, maps = world.published[plan.id], len(plan.split_sizes)
    assert [world.parts[message] for message in totals.rewritten] == _rewrites(program), (
        "rewrites are missing"
    )
    parts = [world.parts[commit_message] for commit_message in totals.commit_messages]
    if plan.reducers:  # the maps' side outputs come first
        sides, parts = parts[:maps], parts[maps:]
        assert sides == list(enumerate(parts[0][1])), "side outputs are not of the maps that reducers read"
    assert [index for index, _ in parts] == list(range(plan.reducers or maps)), "parts are missing"
    versions = [data for _, data in parts]
    if plan.reducers:
        assert len(set(versions)) == 1, f"reducers read different outputs of one map: {versions}"
        versions = versions[0]
    tenths = 0
    for index in range(maps):
        tenths += index / 10
    expected = {"maps": maps, "versions": sum(versions), "tenths": tenths} if maps else {}
    expected |= {"reducers": plan.reducers} if plan.reducers else {}
    assert totals.counters == status.counters == expected, f"counters {totals.counters} are not {expected}"
    assert status.stats.get("map_input_records", 0) == sum(plan.split_sizes), "stats are wrong"
