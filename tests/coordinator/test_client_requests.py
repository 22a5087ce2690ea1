"""A real coordinator, asked by hand what its own clients and workers ask only at awkward moments."""

from contextlib import AsyncExitStack, closing

import pytest

from aiomr.net.address import Address
from aiomr.net.connection import Rejected
from aiomr.net.endpoints import Listener, dial
from aiomr.protocol.messages import Done, Identify, Register, Submit, Welcome
from aiomr.protocol.model import JobPlan, WorkerInfo
from aiomr.version import PYTHON

PLAN = JobPlan("0123456789ab", "Job", [1], 0, "/nowhere")


@pytest.fixture
async def connect(cluster, private_home):
    cluster.start_coordinator("--worker-timeout", 60)
    async with AsyncExitStack() as stack:

        async def connect():
            return stack.enter_context(closing(await dial(Address.parse(cluster.address), private_home)))

        yield connect


async def submit(connection, plan=PLAN, python=PYTHON):
    connection.send(Submit(plan, python, 6))
    await connection.send_data(b"bundle")
    await connection.receive(Done)


async def test_a_submit_that_is_repeated_beside_its_broken_first_try_makes_one_job(cluster, connect):
    first = await connect()
    first.send(Submit(PLAN, PYTHON, 6))
    await first.send_data(b"bun")
    await submit(await connect())
    await submit(await connect())
    await first.send_data(b"gle, and more")
    with pytest.raises(Rejected):
        await first.receive(Done)
    assert [job["id"] for job in cluster.json("jobs")] == [PLAN.id]
    assert [file.read_bytes() for file in (cluster.directory / "state/bundles").iterdir()] == [b"bundle"]


async def test_an_id_is_not_a_path(cluster, connect):
    with pytest.raises(Rejected, match="is not a job's id"):
        await submit(await connect(), JobPlan("../journal.db", "Job", [1], 0, "/nowhere"))
    assert cluster.json("jobs") == []


async def test_another_python_is_refused_by_name(connect):
    with pytest.raises(Rejected, match=f"cpython 2.7, but this cluster runs {PYTHON}"):
        await submit(await connect(), python="cpython 2.7")
    register = Register(WorkerInfo("id", "old", "host", "127.0.0.1:1", 1, 1), "cpython 2.7", "home", [], [])
    with pytest.raises(Rejected, match=r"The worker old runs cpython 2\.7"):
        await (await connect()).ask(register, Welcome)


async def test_a_returning_worker_replaces_itself_but_a_clone_of_its_disk_does_not(
    cluster, connect, private_home
):
    async def identify(connection):
        if (await connection.receive(Identify)).worker == live[-1]:
            connection.send(Done())

    async def register(id, host):
        live.append(id)
        info = WorkerInfo(id, "node", host, str(listener.address), 1, 1)
        await (await connect()).ask(Register(info, PYTHON, "the same home", [], []), Welcome)
        return [(worker["name"], worker["id"]) for worker in cluster.json("workers")]

    live = []
    listener = Listener(Address("127.0.0.1", 0), private_home, identify)
    await register("first", "a")
    assert await register("again", "a") == [("node", "again")]
    assert await register("clone", "b") == [("node", "again"), ("node-2", "clone")]
    await listener.close()
